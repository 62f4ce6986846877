"""Ranges of the pre-activations over a domain, by intervals and by backward linear relaxation (CROWN)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lipscope.network.activations.base import Activation
from lipscope.network.arrays import Floats, Ints
from lipscope.network.domains import Ball, Domain
from lipscope.network.layer import Layer, backward
from lipscope.network.maps.diagonal import Diagonal
from lipscope.network.rounding import EPS, up
from lipscope.proof.products import add_bias, enclose
from lipscope.proof.steps import row_bounds
from lipscope.proof.system import Ends, System
from lipscope.runtime.errors import CertificateError

STEPS = 127  # a mix is stored as a whole number from -STEPS to STEPS
CHUNK = 2**22  # entries of one array of coefficients

Mixes = Mapping[int, tuple[Ints, Any]]  # layer -> some of its neurons, and a mix for each bound and neuron


@dataclass(frozen=True)
class Lines:
    """Three pairs of parallel lines around each neuron's graph: with its least slope, its chord's and its largest.

    Any average of two such lines is one too. A mix from -1 to 1 moves from the first over the second to the third.
    """

    slope: Floats
    low: Floats
    high: Floats

    @classmethod
    def around(cls, activation: Activation, lower: Floats, upper: Floats) -> "Lines":
        least, most = activation.slopes(lower, upper)
        slope = np.stack([least, activation.chord(lower, upper, least, most), most])
        low, high = zip(*(activation.band(lower, upper, row) for row in slope))
        return cls(slope, np.stack(low), np.stack(high))

    def best(self, z: Floats, above: Any, neurons: Any = slice(None)) -> Any:
        """The mix -1, 0 or 1 whose line is closest to the graph at z, from above or from below."""
        gaps = [np.where(above, s * z + high, -(s * z + low)) for s, low, high in zip(*self._of(neurons))]
        return np.where(np.minimum(gaps[0], gaps[2]) < gaps[1], np.where(gaps[0] < gaps[2], -1, 1), 0)

    def mixed(self, mix: Any, above: Any, neurons: Any = slice(None)) -> tuple[Floats, Floats]:
        """The slope and offset of the mixed line, above or below the graph."""
        first, third = np.maximum(-mix, 0), np.maximum(mix, 0)
        slope, low, high = (v[1] + first * (v[0] - v[1]) + third * (v[2] - v[1]) for v in self._of(neurons))
        return slope, np.where(above, high, low)

    def _of(self, neurons: Any) -> list[Floats]:
        return [values[:, neurons] for values in (self.slope, self.low, self.high)]


class Ranges:
    """Bounds on every pre-activation, found one layer at a time with `extend`, `tighten` and `settle`."""

    def __init__(self, layers: Sequence[Layer], domain: Domain) -> None:
        self.layers, self.domain = layers, domain
        self.ends = [(domain.lower, domain.upper)]
        self.finite = domain.bounded  # whether every range so far is
        self._middle, self._error = ([part] for part in _as_ball(domain.lower, domain.upper))
        self.lines: dict[int, Lines] = {}
        self._usual: dict[int, list[tuple[Floats, Floats]]] = {}
        self._noise: dict[int, Floats] = {}
        self._underflow = _underflow(domain.lower, domain.upper)

    @classmethod
    def proven(cls, layers: Sequence[Layer], domain: Domain, steps: Sequence[Mapping[str, Any]]) -> "Ranges":
        """Replay a certificate's ranges."""
        ranges = cls(layers, domain)
        for index in range(1, len(layers)):
            ranges.extend()
            for step in (step for step in steps if step["layer"] == index):
                if "axes" in step:
                    ranges.confine(step["axes"])
                else:
                    ranges.tighten(step["bounds"], {m["layer"]: (m["neurons"], m["mix"]) for m in step["mixes"]})
            ranges.settle()
        return ranges

    def extend(self) -> None:
        """Bound the next layer by interval arithmetic."""
        layer = self.layers[len(self.ends)]
        unbounded = [~np.isfinite(error) for error in self._error]
        if self.finite:
            z, error = add_bias(layer, *enclose(layer, self._middle, self._error))
        else:
            known = [np.where(far, 0, error) for far, error in zip(unbounded, self._error)]
            z, error = add_bias(layer, *enclose(layer, self._middle, known))
            error[np.any([linear.touches(unbounded[source]) for source, linear in layer.terms], axis=0)] = math.inf
        self._rounding = add_bias(layer, *enclose(layer, self._sizes(), [0 * m for m in self._middle]))[1]
        known_here = np.isfinite(z) & np.isfinite(error)
        lower, upper = np.nextafter(z - error, -math.inf), np.nextafter(z + error, math.inf)
        self.ends.append((np.where(known_here, lower, -math.inf), np.where(known_here, upper, math.inf)))
        self.finite = self.finite and bool(known_here.all())

    def tighten(self, bounds: Ints, mixes: Mixes) -> None:
        """Improve some of the latest layer's bounds: j is neuron j's upper end, and ~j its lower end."""
        if not self.finite:
            return
        indices = [bounds, *(who for who, _ in mixes.values())]
        if any(i.ndim != 1 or i.dtype.kind != "i" for i in indices) or any(
            mix.shape != (len(bounds), len(who)) or mix.dtype != np.int8 for who, mix in mixes.values()
        ):
            raise CertificateError("The certificate's ranges are malformed.")
        lower, upper = self.ends[-1]
        rows = max(CHUNK // max(layer.size for layer in self.layers), 1)
        for chunk in (slice(start, start + rows) for start in range(0, len(bounds), rows)):
            some = bounds[chunk]
            values = self.relax(some, {index: (who, mix[chunk]) for index, (who, mix) in mixes.items()})[0]
            np.fmin.at(upper, some[some >= 0], values[some >= 0])
            np.fmax.at(lower, ~some[some < 0], -values[some < 0])

    def confine(self, axes: Floats) -> bool:
        """Improve the latest layer's bounds with an ellipsoid, which knows that the gates share one input."""
        if not self.finite:
            return False
        system, p, start = displacements(self.layers, self.domain, self.ends)
        reach, (lower, upper) = row_bounds(axes, system, p), self.ends[-1]
        np.fmax(lower, np.nextafter(start[0] - reach, -math.inf), out=lower)
        np.fmin(upper, np.nextafter(start[1] + reach, math.inf), out=upper)
        return bool(np.isfinite(reach).all())

    def settle(self) -> None:
        """Pass the latest layer's ranges through its activation."""
        index = len(self.ends) - 1
        activation, (lower, upper) = self.layers[index].activation, self.ends[index]
        known = np.isfinite(lower) & np.isfinite(upper)
        lower, upper = np.where(known, lower, 0), np.where(known, upper, 0)
        middle, error = _as_ball(*activation.band(lower, upper, np.zeros_like(lower)))
        self._middle.append(middle)
        self._error.append(np.where(known, error, math.inf))
        if self.finite:
            lines = self.lines[index] = Lines.around(activation, lower, upper)
            self._usual[index] = [lines.mixed(lines.best(lower / 2 + upper / 2, side), side) for side in (True, False)]
            steepest, offset = np.abs(lines.slope).max(0), np.maximum(np.abs(lines.low), np.abs(lines.high)).max(0)
            size = steepest * (np.maximum(-lower, upper) + np.abs(self.layers[index].bias)) + offset
            self._noise[index] = self._summing * size + 2 * steepest * self._rounding
            self._underflow += _underflow(lower, upper, size, self.layers[index].bias)

    def relax(self, bounds: Ints, mixes: Mixes) -> tuple[Floats, Floats, dict[int, tuple[Any, Floats, Floats]]]:
        """Upper bounds on z_j or -z_j, the input coefficients behind them, and the lines used in each layer."""
        last = len(self.ends) - 1
        neurons, signs = np.where(bounds < 0, ~bounds, bounds), np.where(bounds < 0, -1.0, 1.0)
        start = np.zeros((len(bounds), self.layers[last].size))
        start[np.arange(len(bounds)), neurons] = signs
        bias = self.layers[last].bias[neurons]
        total, noise = signs * bias, 2 * self._rounding[neurons] + self._summing * np.abs(bias)
        noise += self._underflow
        used = {}

        def substitute(index: int, a: Floats) -> Floats:
            nonlocal total, noise
            if index == last:
                return a
            above, (upper_line, lower_line) = a > 0, self._usual[index]
            slope, offset = (np.where(above, *pair) for pair in zip(upper_line, lower_line))
            if index in mixes:
                who, mix = mixes[index]
                mix = np.clip(mix / STEPS, -1, 1)
                slope[:, who], offset[:, who] = self.lines[index].mixed(mix, above[:, who], who)
            used[index] = above, slope, offset
            passed = a * slope
            total = total + np.einsum("ij,ij->i", a, offset) + passed @ self.layers[index].bias
            noise = noise + np.abs(a) @ self._noise[index]
            return passed

        rows = backward(self.layers[: last + 1], start, substitute)
        reach = self.domain.support(rows)
        return total + reach + up(2 * noise + 2 * EPS * np.abs(reach)), rows, used

    @property
    def _summing(self) -> float:
        """Covers the longest sum in `relax`, those over the readers of one layer included."""
        return (max(layer.size for layer in self.layers) + 4 * len(self.layers) + 16) * EPS

    def _sizes(self) -> list[Floats]:
        """Bounds on the outputs' sizes, enlarged so that `enclose` also covers the sums at forks."""
        if not self.finite:
            return self._middle
        forks = sum(len(layer.terms) - 1 for layer in self.layers[1:]) + 1
        return [forks * (np.abs(middle) + error) for middle, error in zip(self._middle, self._error)]


def displacements(layers: Sequence[Layer], domain: Domain, ends: Sequence[Ends]) -> tuple[System, float, Ends]:
    """How far the last layer with `ends` moves from its value at the domain's middle, given as the third result.

    The system's matrices take the unit p-ball to those moves. A slope from one known point has a narrow range.
    """
    (origin, axes), p = _as_ball(domain.lower, domain.upper), math.inf
    if isinstance(domain, Ball):
        origin, axes, p = domain.center, np.full(len(axes), up(domain.radius)), domain.p
    layers, middle, error = layers[: len(ends)], [origin], [np.zeros_like(origin)]
    slopes = [(np.ones(len(axes)),) * 2]
    for layer, (lower, upper) in zip(layers[1:], ends[1:]):
        activation, (z, lost) = layer.activation, add_bias(layer, *enclose(layer, middle, error))
        start = np.nextafter(z - lost, -math.inf), np.nextafter(z + lost, math.inf)
        slopes.append(activation.secants(lower, upper, start))
        middle.append(activation.value(z))
        error.append(up(np.abs(activation.slopes(*start)).max(0) * lost + activation.error(z, middle[-1]), 3))
    slopes[-1] = (np.ones(layers[-1].size),) * 2
    return System.with_slopes(layers, Diagonal(axes), slopes).part(0, len(layers) - 1), p, start


def _underflow(*values: Floats) -> float:
    """What is lost if the coefficients of these values underflow, even between the factors of a merged map."""
    return 2.0**-900 * (sum(float(np.abs(part).sum()) for part in values) + 1)


def _as_ball(lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """An interval as a finite middle and a distance, which is infinite if a side is."""
    known = np.isfinite(lower) & np.isfinite(upper)
    middle = np.where(known, np.clip(np.where(known, lower, 0) / 2 + np.where(known, upper, 0) / 2, lower, upper), 0)
    return middle, up(np.maximum(upper - middle, middle - lower))


def everywhere(layers: Sequence[Layer]) -> list[Ends]:
    """The ranges that hold for any input."""
    return [(np.full(layer.size, -math.inf), np.full(layer.size, math.inf)) for layer in layers]

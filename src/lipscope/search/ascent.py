"""LipSDP's primal in low rank, by over-relaxed block coordinate ascent. It yields multipliers, never a bound.

Each neuron carries a forward and a backward vector. Arrays are (rank, ..., neurons), with any batch axes between.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lipscope.network.arrays import Array, Backend, Floats, namespace, to_numpy
from lipscope.network.layer import Layer, Term, backward, forward
from lipscope.network.maps.dense import Dense
from lipscope.network.maps.diagonal import Diagonal, compose
from lipscope.network.norms import dual, norm
from lipscope.network.rounding import power_of_two
from lipscope.proof.system import System

SMALL = 1e-18  # keeps divisions finite; its square is still a float32


@dataclass(frozen=True)
class Balanced:
    """A system's maps on a backend, with each neuron in a unit that keeps its signal near 1."""

    layers: list[Layer]
    units: list[Floats]
    backend: Backend

    @classmethod
    def of(cls, system: System, backend: Backend, rng: np.random.Generator) -> "Balanced":
        layers, units = system.layers, [np.ones(system.inputs)]
        uniform = {len(layers) - 1}  # norms and convolutions need one unit for the whole layer
        for index, layer in enumerate(layers):
            uniform.update(i for source, m in layer.terms if not isinstance(m, Dense) for i in (source, index))

        def probe(index: int, z: Floats) -> Floats:
            size = np.abs(z).max(0)
            top = power_of_two(size.max())
            whole = np.full(len(size), 1.0 if 2.0**-8 < top < 2.0**8 else top)
            units.append(whole if index in uniform else power_of_two(np.where(size > 0, size, top)))
            return z * system.gain[index]

        forward(layers, rng.standard_normal((4, system.inputs)), probe)
        if len(layers) > 24:  # the steepest signal outgrows a random one, beyond float32 in a deep network
            rough = cls._in_units(layers, units, Backend(precision="float64"))
            trial = Ascent(rough, system.center, system.radius, 2, 2, random_state(layers, 2, rng))
            trial.sweep(3, 0.0)
            units = [unit * power_of_two(np.max(trial.lengths[0].get(i, 0.5))) for i, unit in enumerate(units)]
        return cls._in_units(layers, units, backend)

    @classmethod
    def _in_units(cls, layers: Sequence[Layer], units: list[Floats], backend: Backend) -> "Balanced":
        moved = []
        for layer, unit in zip(layers, units):
            terms = []
            for source, linear in layer.terms:
                if isinstance(linear, Dense):
                    weight = linear.weight * units[source]
                    linear = Dense(np.divide(weight, unit[:, None], out=weight))
                elif (ratio := units[source][0] / unit[0]) != 1:
                    linear = compose(Diagonal(np.full(layer.size, ratio)), linear)
                terms.append(Term(source, linear.to(backend)))
            moved.append(replace(layer, terms=tuple(terms)))
        return cls(moved, units, backend)


def random_state(layers: Sequence[Layer], rank: int, rng: np.random.Generator, batch: tuple[int, ...] = ()) -> Any:
    """A cold start: one backward vector for each input and neuron."""
    return rng.random((rank, *batch, sum(layer.size for layer in layers)), np.float32) - 0.5


class Ascent:
    """The search for one system, or for a batch that shares its maps. Needs p >= 2 and q <= 2.

    `inlet` and `outlet` restrict each member to one input or output direction; `aim` fixes the output's vectors.
    """

    def __init__(
        self,
        system: Balanced,
        center: Sequence[Floats],
        radius: Sequence[Floats],
        p: float,
        q: float,
        state: Any,
        *,
        inlet: Floats | None = None,
        outlet: Floats | None = None,
        aim: Floats | None = None,
    ) -> None:
        self.system, self.p, self.q, self.sweeps = system, p, q, 0
        array = system.backend.array
        self.center = [array(values) for values in center]
        self.radius = {index: array(values) for index, values in enumerate(radius) if index and values.any()}
        self.inlet, self.outlet, self.aim = (None if v is None else array(v) for v in (inlet, outlet, aim))
        self.starts = np.cumsum([0, *(layer.size for layer in system.layers)])
        parts = [array(part) for part in np.split(state, self.starts[1:-1], axis=-1)]
        self.entry, self.input_lengths, self.value = _steepest(_along(parts[0], self.inlet), dual(p))
        # Index 0 holds the forward vectors' directions and lengths, index 1 the backward ones'.
        self.directions: tuple[dict[int, Array], ...] = {}, {i: parts[i] / _lengths(parts[i]) for i in self.radius}
        self.lengths: tuple[dict[int, Array], ...] = {}, {}

    def sweep(self, count: int, momentum: float) -> None:
        """Pass forward and backward `count` times. `value` rises towards the SDP's optimum."""
        layers, self.momentum = self.system.layers, momentum
        for _ in range(count):
            self.sweeps += 1
            y = forward(layers, _spread(self.entry, self.inlet), lambda i, z: self._gate(0, i, z))
            aim, self.output_lengths, _ = _steepest(_along(y, self.outlet), self.q)
            aim = _spread(aim, self.outlet) if self.aim is None else self.aim
            g = _along(backward(layers, aim, lambda i, a: self._gate(1, i, a)), self.inlet)
            entry, self.input_lengths, self.value = _steepest(g, dual(self.p))
            self.entry = entry + self.momentum * (entry - self.entry)
            self.entry /= norm(_lengths(self.entry), self.p)[..., None]

    def _gate(self, side: int, index: int, signal: Array) -> Array:
        """Turn each free neuron's share of the signal towards the vector that comes from the other side."""
        passed = signal * self.center[index]
        if index in self.radius:
            length = self.lengths[side][index] = _lengths(signal)
            direction = signal / length
            if self.momentum and index in self.directions[side]:
                direction -= (self.momentum / (1 + self.momentum)) * self.directions[side][index]
                direction /= _lengths(direction)
            self.directions[side][index] = direction
            passed += (self.radius[index] * length) * self.directions[1 - side][index]
        return passed

    def axes(self) -> tuple[list[Floats], Floats]:
        """The roots of the multipliers, in the network's own units: the input's and each layer's, and the output's."""
        value = _host(self.value)[..., None] + SMALL
        axes = [(value / _floored(self.input_lengths)) ** (1 - dual(self.p) / 2)]
        for index, unit in enumerate(self.system.units[1:], 1):
            if index in self.radius:
                ratio = _floored(self.lengths[0][index]) / _floored(self.lengths[1][index])
                axes.append(np.sqrt(value * _host(self.radius[index]) * ratio + SMALL**2) * unit)
            else:
                axes.append(unit * np.ones_like(value))
        return axes, (_floored(self.output_lengths) / value) ** (1 - self.q / 2)

    def shares(self) -> tuple[Any, Any]:
        """For every neuron, how much of the value its uncertain slope accounts for, and which way it leans, -1 to 1."""
        impact, leaning = np.zeros((2, *self.value.shape, self.starts[-1]), np.float32)
        for index, radius in self.radius.items():
            place = slice(self.starts[index], self.starts[index + 1])
            impact[..., place] = radius * self.lengths[0][index] * self.lengths[1][index]
            leaning[..., place] = np.einsum("i...,i...->...", *(side[index] for side in self.directions))
        return impact, leaning

    @property
    def estimate(self) -> Floats:
        """The value in the network's own units."""
        return _host(self.value) * self.system.units[-1][0] / self.system.units[0][0]

    def state(self) -> Any:
        """What a later ascent on a similar system can start from."""
        state = np.ones((*self.entry.shape[:-1], self.starts[-1]), np.float32)
        entry = self.entry if self.p == 2 else self.entry * (self.input_lengths / _lengths(self.entry))
        entry = entry / namespace(entry).max(_lengths(entry), axis=-1, keepdims=True)
        for index, part in {0: _spread(entry, self.inlet), **self.directions[1]}.items():
            state[..., self.starts[index] : self.starts[index + 1]] = to_numpy(part)
        return state


def _lengths(vectors: Array) -> Array:
    xp = namespace(vectors)
    return xp.sqrt(xp.einsum("i...,i...->...", vectors, vectors)) + SMALL


def _steepest(vectors: Array, power: float) -> tuple[Array, Array, Array]:
    """The dual vectors that attain the mixed norm of `vectors`, their lengths, and that norm."""
    lengths = _lengths(vectors)
    total = norm(lengths, power)
    return vectors * ((lengths / total[..., None]) ** (power - 1) / lengths), lengths, total


def _along(vectors: Array, direction: Array | None) -> Array:
    return vectors if direction is None else namespace(vectors).sum(vectors * direction, axis=-1, keepdims=True)


def _spread(vectors: Array, direction: Array | None) -> Array:
    return vectors if direction is None else vectors * direction


def _host(values: Array) -> Floats:
    return np.asarray(to_numpy(values), np.float64)


def _floored(lengths: Array) -> Floats:
    lengths = _host(lengths)
    return np.maximum(lengths, 1e-6 * lengths.max(-1, keepdims=True))

"""A batch of points climbing the network's slope.

A ReLU network's slope is piecewise constant, so they climb one with softened gates, which harden on the way.
"""

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from lipscope.network.arrays import Array, Backend, Floats, namespace, to_numpy
from lipscope.network.domains import Box
from lipscope.network.layer import backward, evaluate, forward
from lipscope.network.maps.base import Adjoint, LinearMap, Product
from lipscope.network.maps.dense import Dense
from lipscope.network.norms import dual, norm, steepest
from lipscope.proof.problem import Problem
from lipscope.runtime.effort import work


class Style(NamedTuple):
    """How each point climbs, as columns. No one style suits every network, so they vary and the best are inherited."""

    heat: Floats  # the gates' softness, in units of the natural length
    vigour: Floats  # the step, for a given heat
    cooling: Floats  # the heat at the end, as a share of the first
    momentum: Floats
    insistence: Floats  # how hard a gate that is far on the wrong side still pulls; none if negative
    whitening: Floats  # whether to undo the first layer's conditioning: if positive

    @classmethod
    def of(cls, genes: Floats, hottest: float) -> "Style":
        """From numbers between 0 and 1, one column for each field."""
        heat, vigour, cooling, momentum, insistence, whitening = genes.T[..., None]
        return cls(
            0.01 * (hottest / 0.01) ** heat,
            0.07 * 12**vigour,
            0.04 * 10**cooling,
            0.1 + 0.7 * momentum,
            1.3 * insistence - 0.3,
            whitening - 0.3,
        )

    @property
    def rate(self) -> Floats:
        return np.minimum(self.vigour * self.heat**0.6, 1.5)


class Climber:
    """The problem on a backend."""

    def __init__(self, problem: Problem, backend: Backend, rng: np.random.Generator) -> None:
        self.problem, self.array, self.rng = problem, backend.array, rng
        self.layers = [layer.to(backend) for layer in problem.layers]
        self.floor = 1e-30 if backend.precision == "float32" else 1e-300
        domain = problem.domain
        self.moving = None if problem.moving.all() else self.array(problem.moving)
        self.sides = self.array(domain.lower), self.array(domain.upper)
        self.unbounded = not np.isfinite([domain.lower, domain.upper]).any()
        self.cost = sum(linear.cost for layer in problem.layers for _, linear in layer.terms)
        self.size = sum(layer.size for layer in problem.layers)
        ends = -np.inf, np.inf
        self.middles = [
            self.array(np.mean(layer.activation.slopes(*np.tile(ends, (layer.size, 1)).T), 0))
            for layer in problem.layers
        ]
        self.whitener: LinearMap | None = None

    def step_work(self, points: int) -> float:
        return work(2.2 * (points + 4) * self.cost, 32 * points * self.size, 50 * len(self.layers) + 120)

    def whiten(self) -> None:
        """Let some steps undo the first layer's conditioning, so that its gates move independently."""
        first = self.problem.layers[1].terms[0].map
        if self.unbounded and isinstance(first, Dense) and first.shape[1] <= 2048:
            rows = first.weight / (norm(first.weight, 2)[:, None] + 1e-300)
            wide = rows.shape[0] < rows.shape[1]
            gram = rows @ rows.T if wide else rows.T @ rows
            inverse = np.linalg.inv(gram + (1e-3 * np.trace(gram) / len(gram) + 1e-9) * np.eye(len(gram)))
            half = Dense(self.array(inverse @ rows if wide else inverse))
            self.whitener = Product(Adjoint(half), half) if wide else half

    def climb(
        self, start: Floats, lengths: Floats, style: Style, steps: int
    ) -> Generator[float, None, tuple[Floats, Floats]]:
        """Each point's steepest place on its way, and the slope there. `lengths` are its natural distances."""
        array, count = self.array, len(start)
        yield 2 * self.step_work(count)
        x, lengths, rate = array(start), array(lengths), array(style.rate * lengths)
        heat, cooling, momentum = array(style.heat), array(style.cooling), array(style.momentum)
        insistence, whitened = array(np.maximum(style.insistence, 0) / 2), array(style.whitening > 0)
        xp, widths = namespace(x), [spread * heat + self.floor for spread in self._spreads(x, lengths)]
        step = self._direction(array(self.rng.standard_normal(start.shape)))
        best, record, velocity = x, array(np.zeros(count)), 0.0
        for index in range(steps):
            yield self.step_work(count)
            cooled = cooling ** (index / steps)
            slope, step, gradient = self._gradients(x, step, widths, cooled, insistence)
            better = slope > record
            best, record = xp.where(better[:, None], x, best), xp.where(better, slope, record)
            gradient = _unit(gradient * lengths)
            if self.whitener is not None:
                gradient = gradient + whitened * (_unit(self.whitener.apply(gradient)) - gradient)
            velocity = momentum * velocity + gradient
            x = self._moved(x, rate * (cooled * 0.4 ** (index / steps)), _unit(velocity))
        return np.asarray(to_numpy(best), np.float64), np.asarray(to_numpy(record), np.float64)

    def _gradients(
        self, x: Array, step: Array, widths: list[Array], cooling: Array, insistence: Array
    ) -> tuple[Array, Array, Array]:
        """The true slope at x, a better step, and the gradient in x of the softened slope."""
        xp, seen = namespace(x), {}

        def push(index: int, both: Array) -> Array:
            """Values, and their softened derivatives along the step."""
            layer, out = self.layers[index], xp.empty_like(both)
            z = both[0] + layer.bias
            if layer.is_linear:
                out[0], out[1] = z, both[1]
                return out
            width = widths[index] * cooling
            soft, bend = layer.activation.softened(z, width)
            seen[index] = layer.activation.derivative(z), soft, bend, both[1], width
            out[0], out[1] = layer.activation.value(z), soft * both[1]
            return out

        def pull(index: int, three: Array) -> Array:
            """The true gradient, the softened one, and the softened slope's gradient in x."""
            if index not in seen:
                return three
            true, soft, bend, tangent, width = seen[index]
            want = tangent * three[1]
            if self.layers[index].activation.kinks:
                bend = xp.maximum(bend, (want * (soft - self.middles[index]) < 0) * insistence / width)
            out = three * true
            out[1] = soft * three[1]
            out[2] += bend * want
            return out

        outward = steepest(forward(self.layers, xp.stack([x, step]), push)[1], dual(self.problem.q))
        true, soft, gradient = backward(self.layers, xp.stack([outward, outward, 0 * outward]), pull)
        return xp.abs(xp.sum(true * self._direction(true), axis=-1)), self._direction(soft), gradient

    def _direction(self, gradient: Array) -> Array:
        problem = self.problem
        if problem.direction is not None:
            return namespace(gradient).ones_like(gradient) * self.array(problem.direction * problem.scale)
        return steepest(gradient if self.moving is None else gradient * self.moving, problem.p)

    def _moved(self, x: Array, rate: Array, way: Array) -> Array:
        domain = self.problem.domain
        if self.unbounded:
            return x + rate * way
        if isinstance(domain, Box):  # a box's best points lie near its corners, so move all coordinates alike
            return namespace(x).clip(x + rate * 1.4 * way / (abs(way) + 0.3), *self.sides)
        return self.array(domain.project(np.asarray(to_numpy(x + rate * way), np.float64)))

    def _spreads(self, x: Array, lengths: Array) -> list[Array]:
        """About how far each pre-activation moves when the point moves by its natural length."""
        xp, spreads = namespace(x), [x[:, :1]]
        before = evaluate(self.layers, x)[1]

        def probe(index: int, z: Array) -> Array:
            size = xp.mean(xp.abs(z), axis=0)
            spreads.append((xp.mean(_unit(size), axis=0) + 1e-3) * xp.mean(size, axis=-1, keepdims=True))
            return z * (self.layers[index].activation.derivative(before[index]) + 1e-3)

        forward(self.layers, self.array(self.rng.standard_normal((2, *x.shape))) * lengths, probe)
        return spreads


def _unit(x: Array) -> Array:
    """Scale each row to a root mean square of 1."""
    xp = namespace(x)
    size = norm(x, 2)[..., None] / math.sqrt(x.shape[-1])
    return x / xp.where(size > 0, size, xp.ones_like(size))

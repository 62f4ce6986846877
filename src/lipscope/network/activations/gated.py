"""Activations of the form z times a gate of z. Their slopes dip below 0 and rise above 1."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lipscope.network.activations.smooth import TAIL, Smooth, Softplus, bell, erf, logistic
from lipscope.network.arrays import Array, Floats, namespace


@dataclass(frozen=True, eq=False)
class Gelu(Smooth):
    """z (1 + erf(rate z)) / 2, for a positive rate."""

    name = "gelu"
    rate: float = math.sqrt(0.5)

    @property
    def turns(self) -> tuple[float, ...]:
        return -1 / self.rate, 1 / self.rate

    def value(self, z: Array) -> Array:
        return z * (0.5 + 0.5 * erf(_within_tails(z, self.rate)))

    def derivative(self, z: Array) -> Array:
        u = _within_tails(z, self.rate)
        return 0.5 + 0.5 * erf(u) + u * bell(u) / math.sqrt(math.pi)

    def third_derivative(self, lower: Floats, upper: Floats, most: Floats) -> Any:
        return 1.6 * self.rate**2


@dataclass(frozen=True, eq=False)
class Silu(Smooth):
    """z sigmoid(rate z + cubic z^3), for a positive rate and `cubic` from 0 to rate^3: also GELU's tanh form."""

    name = "silu"
    rate: float = 1.0
    cubic: float = 0.0

    @cached_property
    def turns(self) -> tuple[float, ...]:
        # The second derivative is even, and for u > 0 it vanishes where a falling function meets a rising one.
        low, high = 0.0, 3.0
        for _ in range(60):
            u = (low + high) / 2
            w = self._cube(u) / u
            falling, rising = (2 + 12 * w) / (1 + 3 * w) ** 2, u * math.tanh(u * (1 + w) / 2)
            low, high = (u, high) if falling > rising else (low, u)
        return -low / self.rate, low / self.rate

    def value(self, z: Array) -> Array:
        u = _within_tails(z, self.rate)
        return z * logistic(u + self._cube(u))[0]

    def derivative(self, z: Array) -> Array:
        u = _within_tails(z, self.rate)
        cube = self._cube(u)
        gate, slope = logistic(u + cube)
        return gate + (u + 3 * cube) * slope

    def third_derivative(self, lower: Floats, upper: Floats, most: Floats) -> Any:
        return (0.32 if self.cubic <= 0.02 * self.rate**3 else math.inf) * self.rate**2

    def _cube(self, u: Array) -> Array:
        """The cubic term, given u = rate z."""
        return self.cubic / self.rate**3 * u * u * u if self.cubic else 0.0


@dataclass(frozen=True, eq=False)
class Mish(Smooth):
    """z tanh(softplus(z))."""

    name = "mish"
    turns = (-2.256376396360793, 1.4905711794854284)

    def value(self, z: Array) -> Array:
        return z * namespace(z).tanh(Softplus().value(z))

    def derivative(self, z: Array) -> Array:
        u = _within_tails(z, 1.0)
        gate, slope = logistic(2 * Softplus().value(u))
        return 2 * gate - 1 + 4 * u * slope * logistic(u)[0]


@dataclass(frozen=True, eq=False)
class HardSwish(Smooth):
    """z clip(z / 6 + 1/2, 0, 1)."""

    name = "hard_swish"
    turns = ()
    kinks = (-3.0, 3.0)

    def value(self, z: Array) -> Array:
        return z * namespace(z).clip(z / 6 + 0.5, 0.0, 1.0)

    def derivative(self, z: Array) -> Array:
        xp = namespace(z)
        return xp.where(z > 3, 1.0, xp.where(z > -3, z / 3 + 0.5, 0.0))


def _within_tails(z: Array, rate: float) -> Array:
    """rate z, held where the gate has long been 0 or 1."""
    return rate * namespace(z).clip(z, -TAIL / rate, TAIL / rate)

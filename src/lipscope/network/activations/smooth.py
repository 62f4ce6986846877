"""Curved activations. Each gives its value, its derivative and where the derivative turns."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from lipscope.network.activations.base import Activation
from lipscope.network.arrays import Array, Floats, namespace
from lipscope.network.rounding import EPS

FAR = 1e4  # every derivative here is within the slack of its limit beyond this
SLACK = 64 * EPS  # covers the library's error in a derivative of size about 1, and a turn known to 1e-8


class Smooth(Activation):
    """The derivative is monotone between its turns, so its range is found at them and at the interval's ends."""

    @property
    @abstractmethod
    def turns(self) -> tuple[float, ...]:
        """Every local extreme of the derivative."""

    def slopes(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        left, right = self.derivative(np.clip(lower, -FAR, FAR)), self.derivative(np.clip(upper, -FAR, FAR))
        least, most = np.minimum(left, right), np.maximum(left, right)
        for turn in self.turns:
            slope = np.where((lower <= turn) & (turn <= upper), self.derivative(np.array(turn)), left)
            least, most = np.minimum(least, slope), np.maximum(most, slope)
        return least - SLACK, most + SLACK


@dataclass(frozen=True, eq=False)
class Tanh(Smooth):
    name = "tanh"
    turns = (0.0,)

    def value(self, z: Array) -> Array:
        return namespace(z).tanh(z)

    def derivative(self, z: Array) -> Array:
        return 1 - self.value(z) ** 2


@dataclass(frozen=True, eq=False)
class Elu(Smooth):
    name = "elu"
    turns = (0.0,)
    alpha: float = 1.0

    def value(self, z: Array) -> Array:
        xp = namespace(z)
        return xp.where(z > 0, z, self.alpha * xp.expm1(-xp.abs(z)))

    def derivative(self, z: Array) -> Array:
        xp = namespace(z)
        return xp.where(z > 0, 1.0, self.alpha * xp.exp(-xp.abs(z)))

"""Laws of sums and norms of independent variables, computed on a grid that follows the mass."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from lipscope.network.arrays import Floats

BINS = 400
TAIL = 1e-9  # the mass at each end that gets no bins of its own
Operation = Callable[[Floats, Floats], Floats]


class Histogram(NamedTuple):
    """A continuous law, as the mass of each bin placed at the bin's own mean, in ascending order."""

    values: Floats
    masses: Floats

    @classmethod
    def of(cls, values: Floats, masses: Floats) -> "Histogram":
        """Gather weighted points into bins."""
        seen = values[masses > TAIL * masses.max()]
        low, span = seen.min(), max(np.ptp(seen), 1e-300)
        bins = (np.clip(values - low, 0, span) / span * (BINS - 1)).astype(np.intp).ravel()
        total, moment = np.bincount(bins, masses.ravel()), np.bincount(bins, (masses * values).ravel())
        used = total > 1e-100
        return cls(moment[used] / total[used], total[used] / total.sum())

    @classmethod
    def log_chi(cls, degrees: Floats, weights: Floats) -> "Histogram":
        """The logarithm of the length of a standard Gaussian vector, whose dimension is `degrees` with `weights`."""
        half = degrees[:, None] / 2
        edges = np.log(2 * special.gammaincinv(half, special.ndtr(np.linspace(-6, 6, 25)))) / 2
        ends = cls.of(edges, weights[:, None] * np.exp(-(np.linspace(-6, 6, 25) ** 2) / 2)).values
        grid = np.linspace(ends[0], ends[-1], BINS + 1)
        masses = np.maximum(np.diff(weights @ special.gammainc(half, np.exp(2 * grid) / 2)), 0)
        return cls.of((grid[1:] + grid[:-1]) / 2, masses)

    def combined(self, other: "Histogram", operation: Operation = np.add) -> "Histogram":
        """The law of `operation` on independent draws from the two."""
        return Histogram.of(operation(self.values[:, None], other.values), np.outer(self.masses, other.masses))

    def repeated(self, count: int, operation: Operation = np.add) -> "Histogram":
        """The law of an associative `operation` on `count` independent draws, by doubling."""
        if count == 1:
            return self
        half = self.repeated(count // 2, operation)
        double = half.combined(half, operation)
        return double.combined(self, operation) if count % 2 else double

    def cdf(self, value: Any) -> Floats:
        return np.interp(value, self.values, self._levels, left=0, right=1)

    def quantile(self, level: Any) -> Floats:
        return np.interp(level, self._levels, self.values)

    @property
    def _levels(self) -> Floats:
        return self.masses.cumsum() - self.masses / 2


def open_gates(width: int) -> tuple[Floats, Floats]:
    """The values and probabilities of Binomial(width, 1/2).

    At most about 100 evenly spaced values are kept: sums of smooth functions over so smooth a bell lose nothing.
    """
    reach = 5 * math.sqrt(width)
    first, last = max(math.floor(width / 2 - reach), 0), min(math.ceil(width / 2 + reach), width)
    counts = np.arange(first, last + 1, max((last - first) // 64, 1), dtype=np.float64)
    if width < 10**8:
        logs = -special.gammaln(counts + 1) - special.gammaln(width - counts + 1)
    else:  # those terms would cancel, and the bell is Gaussian
        logs = -2 * (counts - width / 2) ** 2 / width
    return counts, special.softmax(logs)

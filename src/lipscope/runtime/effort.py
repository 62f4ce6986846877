"""How much a call may spend, and how searches share it.

Work is counted, not timed, so that a call without a deadline is repeatable. One unit is about a second on two cores.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any

from lipscope.runtime.errors import InputError

Steps = Iterator[float]  # a search that yields the work of its next step before it takes it


def work(products: float = 0, entries: float = 0, calls: float = 0) -> float:
    """The work of so many float64 multiply-adds in matrix products, elementwise results, and array calls."""
    return products / 2.5e10 + entries / 1.2e9 + calls * 1.5e-6


def nonnegative(value: Any, name: str) -> float:
    """Check a user's number."""
    if not isinstance(value, Real) or not float(value) >= 0:
        raise InputError(f"{name} must be a number, zero or more, not {value!r}.")
    return float(value)


def whole_number(value: Any, name: str, least: int) -> int:
    """Check a user's count."""
    if not hasattr(value, "__index__") or value < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


class Effort:
    """A budget of work or, in its place, a deadline."""

    def __init__(self, budget: float, time_limit: float | None = None) -> None:
        self.budget = nonnegative(budget, "budget")
        self.time_limit = None if time_limit is None else nonnegative(time_limit, "time_limit")
        self.started, self.spent = time.perf_counter(), 0.0
        self._own_pace = 1.0
        self._prior = 0.1 * min(self.time_limit or 1, 5)  # so that a few misjudged steps do not set the pace

    @property
    def pace(self) -> float:
        """Seconds per unit of work: so far in all, or in the search whose turn it is if that is slower."""
        return max((self.seconds + self._prior) / (self.spent + self._prior), self._own_pace, 1.0)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    @property
    def seconds_left(self) -> float:
        """Until the deadline, less a reserve for putting the result together."""
        return math.inf if self.time_limit is None else 0.98 * self.time_limit - self.seconds

    @property
    def left(self) -> float:
        """The work that still fits. Against a deadline, that is judged from the pace so far."""
        if self.time_limit is None:
            return self.budget - self.spent
        return self.seconds_left / (1.2 * self.pace)

    def run(self, searches: Mapping[Steps, Callable[[], float]], done: Callable[[], bool]) -> bool:
        """Advance the searches, each in proportion to its current weight, until `done` or none can go on.

        Returns whether effort ran out.
        """
        coming, used, short = dict.fromkeys(searches, 0.0), dict.fromkeys(searches, 0.0), False
        worked, taken = dict.fromkeys(searches, self._prior), dict.fromkeys(searches, self._prior)
        while coming and not done():
            search = min(coming, key=lambda each: used[each] + coming[each] / searches[each]())
            cost, started, self._own_pace = coming.pop(search), self.seconds, taken[search] / worked[search]
            if cost > self.left:
                short = True
                continue
            self.spent += cost
            if (following := next(search, math.inf)) < math.inf:
                coming[search] = following
            seconds = self.seconds - started
            worked[search], taken[search] = worked[search] + cost, taken[search] + seconds
            used[search] += (cost if self.time_limit is None else seconds) / searches[search]()
        self._own_pace = 1.0
        return short

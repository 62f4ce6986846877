"""How much a call may spend, and how searches share it.

Work is counted, not timed, so that a call without a deadline is repeatable. One unit is about a second on two cores.
"""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from numbers import Real
from typing import Any

from threadpoolctl import ThreadpoolController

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


def cores(workers: int | None = None) -> int:
    """The threads to use: those asked for, or one for each core that this process may run on."""
    if workers is not None:
        return whole_number(workers, "workers", 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads the second BLAS, so that the controller finds it)

    return ThreadpoolController()


def one_blas_thread(when: bool = True) -> AbstractContextManager[Any]:
    """Small products are slower on several threads, and far slower when the cores are busy."""
    return _pools().limit(limits=1 if when else None, user_api="blas")


def in_threads(function: Callable[[Any], Any], items: Sequence[Any], workers: int | None = None) -> list[Any]:
    """Map over batches of small arrays on several cores. Overflow and NaN are for `function` to handle."""
    import numpy as np

    def quietly(item: Any) -> Any:
        with np.errstate(all="ignore"):
            return function(item)

    with one_blas_thread():
        if len(items) < 2 or cores(workers) == 1:
            return [*map(quietly, items)]
        with ThreadPoolExecutor(cores(workers)) as pool:
            return [*pool.map(quietly, items)]


class Effort:
    """A budget of work or, in its place, a deadline."""

    def __init__(self, budget: float, time_limit: float | None = None) -> None:
        self.budget = nonnegative(budget, "budget")
        self.time_limit = None if time_limit is None else nonnegative(time_limit, "time_limit")
        self.started, self.spent = time.perf_counter(), 0.0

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
        pace = max((self.seconds + 0.02) / (self.spent + 0.02), 1.0)
        return self.seconds_left / (1.2 * pace)

    def run(self, searches: Mapping[Steps, Callable[[], float]], done: Callable[[], bool]) -> bool:
        """Advance the searches, each in proportion to its current weight, until `done` or none can go on.

        Returns whether effort ran out.
        """
        coming, used, short = dict.fromkeys(searches, 0.0), dict.fromkeys(searches, 0.0), False
        while coming and not done():
            search = min(coming, key=used.__getitem__)
            cost = coming.pop(search)
            if cost > self.left:
                short = True
                continue
            self.spent += cost
            used[search] += cost / searches[search]()
            if (following := next(search, math.inf)) < math.inf:
                coming[search] = following
        return short

"""Spreading batches of small-array work over the cores.

Threads gain little on such work, since they queue for the interpreter. So a long job starts helper processes in the
background, and uses them once they are up. Where a batch runs never changes its result.
"""

import atexit
import os
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from functools import cache
from typing import Any

from lipscope.runtime.executors import process_pool
from lipscope.runtime.threads import in_threads

MAX_HELPERS = 3
IDLE_SECONDS = 20  # after which a helper ends

_held: dict[str, Callable[..., Any]] = {}  # in a helper: the function of the latest job


class Crew:
    """Maps one picklable function over tuples of arguments, again and again."""

    def __init__(self, function: Callable[..., Any], workers: int) -> None:
        self.function, self.workers, self.job = function, workers, uuid.uuid4().hex
        self.hired: dict[Executor, Future[None]] | None = None

    def hire(self) -> None:
        """Send the function to the helpers, without waiting for them."""
        if self.hired is None:
            self.hired = {}
            for number in range(min(self.workers - 1, MAX_HELPERS)):
                try:
                    helper = _helper(os.getpid(), number)
                    self.hired[helper] = helper.submit(_hold, self.job, self.function)
                except (OSError, RuntimeError, AssertionError):  # this process may not start others, or one has died
                    _helper.cache_clear()

    def map(self, tasks: Sequence[tuple[Any, ...]]) -> list[Any]:
        ready = [helper for helper, briefed in (self.hired or {}).items() if briefed.done() and not briefed.exception()]
        ready = ready[: len(tasks) - 1]
        if not ready:
            return in_threads(lambda task: self.function(*task), tasks, self.workers)
        turn = len(ready) + 1
        try:
            away = {i: ready[i % turn - 1].submit(_run, self.job, task) for i, task in enumerate(tasks) if i % turn}
            here = iter(_in_turn(self.function, tasks[::turn]))
            return [away[i].result() if i in away else next(here) for i in range(len(tasks))]
        except (LookupError, RuntimeError):  # a helper has died or taken another job, so start over
            self.hired = None
            return self.map(tasks)


@cache
def _helper(parent: int, number: int) -> Executor:
    return process_pool(1, IDLE_SECONDS)


atexit.register(_helper.cache_clear)  # while the interpreter can still tidy up after a pool


def _hold(job: str, function: Callable[..., Any]) -> None:
    _held.clear()
    _held[job] = function


def _run(job: str, task: tuple[Any, ...]) -> Any:
    return _in_turn(_held[job], [task])[0]


def _in_turn(function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]) -> list[Any]:
    return in_threads(lambda task: function(*task), tasks, 1)

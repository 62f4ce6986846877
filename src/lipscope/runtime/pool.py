"""Mapping a function over tasks in parallel, and carrying on when a worker is lost."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import ExitStack, contextmanager
from functools import cached_property, lru_cache, partial
from numbers import Integral
from queue import SimpleQueue
from typing import Any

from threadpoolctl import threadpool_limits

from lipscope.runtime.errors import InputError, LipscopeError
from lipscope.runtime.executors import dask_cluster, local_processes

MOST_WORKERS = 1024
IN_FLIGHT = 2048  # tasks handed to an executor at once
RESTARTS = 3  # in a row, with no task finished in between


class WorkersLost(LipscopeError):
    """Workers keep dying, or the cluster has gone."""


class Pool:
    """Workers that stay up from one `map` to the next. Get one from `open_pool`."""

    def __init__(self, executor: Executor | None, workers: int, cleanup: ExitStack) -> None:
        self._executor, self._workers, self._cleanup = executor, workers, cleanup
        self._given = executor

    def map(self, function: Callable[[Any], Any], tasks: Sequence[Any]) -> Generator[tuple[int, Any], None, None]:
        """Yield each task's index and `function(task)` as it finishes. BLAS has one thread, wherever a task runs."""
        with threadpool_limits(1):
            if self._executor is None and self._workers == 1:
                yield from enumerate(map(function, tasks))
                return
            job, left, restarts = _Job(function), dict(enumerate(tasks)), 0
            while left:
                self._executor = self._executor or self._cleanup.enter_context(local_processes(self._workers))
                try:
                    for index, result in self._completed(self._executor, job, deque(left.items())):
                        del left[index]
                        restarts = 0
                        yield index, result
                except BrokenExecutor as error:  # a broken pool never recovers, so local processes take over
                    self._executor, restarts = None, restarts + 1
                    if restarts > RESTARTS:
                        raise WorkersLost(
                            f"Workers died {restarts} times in a row, most likely for lack of memory. "
                            "Use fewer workers or smaller tasks."
                        ) from error

    def _completed(self, executor: Executor, job: "_Job", waiting: deque[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
        """Results in the order in which they finish.

        Leaving early cancels what has not started. Loky cannot be killed while it holds a cancelled task, so our own
        processes get only a few tasks at a time instead.
        """
        given = executor is self._given
        most = IN_FLIGHT if given else 4 * self._workers
        running: dict[Future, int] = {}
        finished: SimpleQueue[Future] = SimpleQueue()
        try:
            while waiting or running:
                while waiting and len(running) < most and finished.empty():
                    index, task = waiting.popleft()
                    future = executor.submit(partial(job, task))  # wrapped, or Dask would look inside the task
                    running[future] = index
                    future.add_done_callback(finished.put)
                future = finished.get()
                yield running.pop(future), _result(future)
        finally:
            for future in running if given else ():
                future.cancel()


Where = Executor | Pool | str | None


@contextmanager
def open_pool(executor: Where = None, workers: int | None = None) -> Iterator[Pool]:
    """A pool on an executor, on the Dask scheduler at an address, or by default on local processes.

    `workers` counts local processes: one for each core by default, and 1 stays in this process.
    An executor or a pool that is passed in is left open.
    """
    if workers is not None and not (isinstance(workers, Integral) and 1 <= workers <= MOST_WORKERS):
        raise InputError(f"The number of workers must be a whole number from 1 to {MOST_WORKERS}, not {workers!r}.")
    if not isinstance(executor, Where):
        raise InputError(
            f"The executor must be a concurrent.futures.Executor or a Dask scheduler's address, "
            f"not {type(executor).__name__}. For a Dask client, pass client.get_executor()."
        )
    if isinstance(executor, Pool):
        yield executor
        return
    from loky import cpu_count

    with ExitStack() as cleanup:
        if isinstance(executor, str):
            executor = cleanup.enter_context(dask_cluster(executor))
        yield Pool(executor, int(workers or cpu_count()), cleanup)


def _result(future: Future) -> Any:
    try:
        return future.result()
    except CancelledError as error:
        raise WorkersLost("The executor cancelled a task. Check that it is still running, and run again.") from error
    except Exception as error:
        if type(error).__name__ == "KilledWorker":  # Dask has retried it already
            raise WorkersLost("One task keeps killing its Dask workers. Give them more memory.") from error
        raise


class _Job:
    """A function that is serialised once, with its closure, and rebuilt once in each worker."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __call__(self, task: Any) -> Any:
        with threadpool_limits(1):
            return self.function(task)

    @cached_property
    def _serialised(self) -> bytes:
        import cloudpickle

        return cloudpickle.dumps(self.function)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self._serialised,)


@lru_cache(maxsize=1)
def _rebuilt(serialised: bytes) -> _Job:
    return _Job(pickle.loads(serialised))  # from the process that submitted the task, never from a file

"""Where tasks run: local processes, a Dask cluster, or any `concurrent.futures.Executor`."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

from lipscope.runtime.errors import InputError

CONNECT_SECONDS = 3
WORKER_SECONDS = 20
ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}


def process_pool(workers: int, idle_seconds: float | None = None) -> Any:
    """Fresh processes. They do not import `__main__`, so a script needs no guard."""
    import loky

    env = ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}  # a large batch is no leak
    return loky.ProcessPoolExecutor(
        workers, timeout=idle_seconds, env=env, initializer=_follow, initargs=(os.getpid(),)
    )


@contextmanager
def local_processes(workers: int) -> Iterator[Executor]:
    """A pool that ends with the block."""
    executor = process_pool(workers)
    try:
        yield executor
    finally:
        executor.shutdown(kill_workers=True)


@contextmanager
def dask_cluster(address: str) -> Iterator[Executor]:
    """The workers of the Dask scheduler at `address`."""
    try:
        from distributed import Client
        from distributed.comm import get_address_host_port
    except ImportError as error:
        raise InputError("A scheduler address needs Dask: install lipscope with its 'dask' extra.") from error
    try:
        get_address_host_port(address)  # a client that is given a malformed address cannot close cleanly
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, OverflowError, NotImplementedError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address!r} ({error}). "
            "Start one with `dask scheduler` and give the address that it prints."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError as error:
            raise InputError(f"The scheduler has no workers. Start some with `dask worker {address}`.") from error
        yield client.get_executor(pure=False)  # Dask would otherwise merge calls that look alike


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent process, and end when it does, even if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # elsewhere the parent's id does not change when it ends
        threading.Thread(target=watch, daemon=True).start()

"""What the benchmarks share: timing, peak memory, fresh processes and Markdown tables."""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

LIPSCOPE = Path(sys.executable).with_name("lipscope")


def timed(call, *arguments, **options):
    """The result of a call, and its seconds on the wall clock."""
    start = time.perf_counter()
    return call(*arguments, **options), time.perf_counter() - start


def peak():
    """This process's peak resident megabytes, on Linux."""
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024 / 1e6


def alone(call, *arguments):
    """Call a module's function in a fresh process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(call, *arguments).result()


def row(*cells):
    print("|", " | ".join(f"{cell:.5g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def named(sizes):
    return "-".join(map(str, sizes))

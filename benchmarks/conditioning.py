"""Measure the brackets and the times in docs/conditioning.md. Run it on an idle machine.

    python benchmarks/conditioning.py [MODEL ...]

Each MODEL is also passed to `lipscope layers`.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from measure import LIPSCOPE

import lipscope as ls
from lipscope.runtime.text import interval

SHAPES = [(64, 2), (256, 3), (256, 4), (256, 5), (128, 16), (8192, 16), (256, 64), (4096, 256), (4096, 1024)]
VERDICTS = {True: "yes", False: "no", None: "undecided"}


def measure(name, matrix):
    start = time.process_time()
    found = ls.conditioning(matrix, normalized=True)
    middle = time.process_time()
    ls.check(found.network, found.certificate)
    brackets = [interval(side.lower, side.upper, 4) for side in (found.U, found.L, found.beta)]
    times = [f"{seconds:.2f}" for seconds in (middle - start, time.process_time() - middle, found.seconds)]
    print("|", " | ".join([name, *brackets, VERDICTS[found.injective], *times]), "|", flush=True)


def main():
    ls.conditioning([[1.0]])  # imports stay out of the timings
    print("| layer | U | L | beta | injective | CPU s | check, CPU s | wall s |")
    for shape in SHAPES:
        measure("Gaussian {} x {}".format(*shape), np.random.default_rng(0).standard_normal(shape))
    measure("mirrored 1024 x 256", ls.init.mirrored(1024, 256, seed=0))
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")
    for model in sys.argv[1:]:
        start, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([LIPSCOPE, "layers", model], check=True)
        used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        print(f"lipscope layers {Path(model).name}: {used:.2f} CPU s, {time.perf_counter() - start:.2f} wall s")


if __name__ == "__main__":
    main()

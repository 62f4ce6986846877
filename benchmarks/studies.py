"""Time the studies, the runner and the theory against their targets. Run it on an idle machine with two cores.

    python benchmarks/studies.py [--full]

`--full` also times each full study.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lipscope as ls
from lipscope.studies.names import NAMES

LIPSCOPE = Path(sys.executable).with_name("lipscope")


def seconds(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def command(line):
    """Run `lipscope` in an empty folder. A verdict is no failure here, but an error is."""
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([LIPSCOPE, *line.split()], cwd=folder, capture_output=True, text=True)
    if not done.stdout or "Traceback" in done.stderr or done.returncode == 2:
        sys.exit(done.stderr)


def report(name, value, target, met):
    print(f"{name:58} {value:7.2f}   target {target:5}  {'ok' if met else 'MISSED'}", flush=True)


def timed(line, limit):
    report(f"{line} (s)", took := seconds(command, line), f"< {limit}", took < limit)
    return took


def main():
    law = ls.theory.gradient_law(64, 10**6, 3)
    for p in 1, 2, 3, "inf":
        report(
            f"a million draws of the gradient's {p}-norm (s)",
            took := seconds(law.sample_norm, 10**6, p),
            "< 2",
            took < 2,
        )
    timed("predict --inputs 64 --width 1024 --depth 3 -p inf", 1)
    for line, limit in ("study all --quick", 180), ("study shallow", 900):
        two = timed(f"{line} --workers 2", limit)
        speedup = seconds(command, f"{line} --workers 1") / two
        report("two workers against one, on that", speedup, "> 1.7", speedup > 1.7)
    if "--full" in sys.argv:
        for name in NAMES:
            timed(f"study {name} --workers 2", 900)


if __name__ == "__main__":
    main()

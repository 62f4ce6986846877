"""What commands that run many tasks share: a progress bar, and the options that say where the tasks run."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from lipscope.cli.output import warn
from lipscope.runtime.text import printable

Workers = Annotated[
    int | None, typer.Option("--workers", metavar="N", help="Local processes.  [default: one for each core]")
]
Scheduler = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
]


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """A callback for (done, total) that draws on stderr: a bar in a terminal, and a line every quarter in a log."""
    if not sys.stderr.isatty():
        quarters: set[int] = set()

        def log(done: int, total: int) -> None:
            if (quarter := 4 * done // max(total, 1)) not in quarters:
                quarters.add(quarter)
                warn(f"{label}: {done}/{total}")

        yield log
        return
    from rich import progress
    from rich.console import Console

    name = progress.TextColumn("{task.description}", markup=False)
    columns = name, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(label), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def live_line(describe: Callable[[Any], str]) -> Iterator[Callable[[Any], None] | None]:
    """In a terminal, a callback that shows the latest value on stderr, beside the time taken."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.TimeElapsedColumn(), progress.TextColumn("{task.description}", markup=False)
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as line:
        task = line.add_task("", total=None)
        yield lambda value: line.update(task, description=printable(describe(value)))

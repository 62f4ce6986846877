"""`ls.study`: a trial at every point of a grid, on the resumable runner."""

import hashlib
import inspect
import json
import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import islice, product
from pathlib import Path
from types import CodeType
from typing import Any

from lipscope.runtime.errors import InputError
from lipscope.runtime.files import PathLike
from lipscope.runtime.pool import Where
from lipscope.runtime.runner import Progress, run
from lipscope.runtime.store import MOST_TASKS, Store, encode
from lipscope.studies.table import Table

Point = dict[str, Any]
Grid = Mapping[str, Any] | Iterable[Point]


def study(
    trial: Callable[..., Any],
    grid: Grid,
    executor: Where = None,
    out: PathLike | None = None,
    *,
    workers: int | None = None,
    name: str | None = None,
    progress: Progress | None = None,
) -> Table:
    """Call `trial(**point)` at every point of `grid`, in parallel, and gather the rows.

    `grid` maps each argument to its values, and every combination is a point; or it lists the points as dicts.
    A trial returns a dict, a list of dicts, or one `value`. Give it its randomness through an axis named `seed`.
    `executor` is a `concurrent.futures.Executor` or a Dask scheduler's address; None is `workers` local processes.
    The folder `out` keeps each finished trial and `results.csv`, and the same call resumes it. It refuses another
    grid or an edited trial; with a `name`, that stands for the trial, which you may then edit.
    `progress(done, total)` is called as trials finish.
    """
    settings, points = expand(grid)
    try:
        for names in {tuple(point) for point in points}:
            inspect.signature(trial).bind(**dict.fromkeys(names))
    except (TypeError, ValueError) as error:
        raise InputError(f"The trial must be a function whose arguments are the grid's names: {error}.") from error
    identity = {"trial": name or _fingerprint(trial), "grid": settings}
    rows = partial(_rows, trial)
    table = _table(run(rows, points, identity=identity, out=out, executor=executor, workers=workers, progress=progress))
    if out is not None:
        table.to_csv(Path(out) / "results.csv")
    return table


def load_study(folder: PathLike) -> Table:
    """The rows of the finished trials in a study's folder, from this or any earlier release."""
    results = list(Store.read(folder).results().values())
    if not all(isinstance(rows, list) and all(isinstance(row, dict) for row in rows) for rows in results):
        raise InputError(f"{folder} holds a run that is not a study.")
    return _table(results)


def expand(grid: Grid) -> tuple[Any, list[Point]]:
    """The grid as JSON values, and its points."""
    if isinstance(grid, Mapping):
        axes = {name: _axis(values) for name, values in grid.items()}
        _check_count(math.prod(map(len, axes.values())))
        settings = json.loads(encode(axes))
        return settings, [dict(zip(settings, values)) for values in product(*settings.values())]
    points = _axis(grid)
    _check_count(len(points))
    if not all(isinstance(point, dict) for point in points):
        raise InputError("The grid must be a dict of lists, such as {'d': [8, 16]}, or a list of dicts.")
    points = json.loads(encode(points))
    return points, points


def _axis(values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values]
    return sorted(values, key=repr) if isinstance(values, set) else list(islice(values, MOST_TASKS + 1))


def _check_count(points: int) -> None:
    if not points:
        raise InputError("The grid is empty. Give every name at least one value.")
    if points > MOST_TASKS:
        raise InputError(f"The grid is too large for memory: the limit is {MOST_TASKS:,} points. Choose fewer values.")


def _rows(trial: Callable[..., Any], point: Point) -> list[Point]:
    try:
        result = trial(**point)
    except Exception as error:
        error.add_note(f"In the trial at {point}.")
        raise
    several = isinstance(result, list) and all(isinstance(row, Mapping) for row in result)
    rows = result if several else [result if isinstance(result, Mapping) else {"value": result}]
    return [point | dict(row) for row in rows]


def _table(results: list[list[Point]]) -> Table:
    return Table.of([row for rows in results for row in rows])


def _fingerprint(trial: Any) -> str:
    """A function's name, and a hash of its code and of the numbers and text bound to it. Globals are not included."""
    return f"{getattr(trial, '__name__', type(trial).__name__)} {hashlib.sha256(_spelled(trial).encode()).hexdigest()}"


def _spelled(item: Any, depth: int = 0) -> str:
    if isinstance(item, int | float | str | bytes | None):
        return repr(item)
    parts: Iterable[Any] = ()
    if isinstance(item, partial):
        parts = item.func, item.args, tuple(sorted(item.keywords.items()))
    elif isinstance(item, CodeType):
        parts = item.co_code, item.co_consts, item.co_names
    elif inspect.isfunction(item):
        cells = (cell.cell_contents for cell in item.__closure__ or ())
        parts = item.__code__, item.__defaults__, tuple((item.__kwdefaults__ or {}).items()), *cells
    elif inspect.ismethod(item):
        parts = [item.__func__]
    elif isinstance(item, tuple):
        parts = item
    return f"{type(item).__name__}({','.join(_spelled(part, depth + 1) for part in parts) if depth < 8 else ''})"

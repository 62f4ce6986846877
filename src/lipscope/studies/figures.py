"""The studies' figures: panels in a row, at the width of a printed page."""

import math
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lipscope.runtime.files import atomic_write
from lipscope.studies.table import Table

Axes = Any  # matplotlib is imported only to draw, so that workers never load it

COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]  # Okabe and Ito's, for colour blindness
MARKERS = "osD^vP"
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "font.family": "STIXGeneral",
    "mathtext.fontset": "stix",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.labelspacing": 0.25,
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.5,
    "axes.ymargin": 0.08,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.2,
    "pdf.fonttype": 42,
}


def save_figure(stem: Path, panels: Sequence[Callable[[Axes, Table], None]], table: Table) -> None:
    """Write a PNG and a PDF."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # An ensemble that breaks a claim gives zeros and infinities, which logarithmic axes leave out with a warning.
    with rc_context(STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=(7, 3.1 if len(panels) < 3 else 2.9), layout="constrained")
        for letter, axes, draw in zip("abc", figure.subplots(1, len(panels), squeeze=False)[0], panels):
            draw(axes, table)
            axes.set_title(f"({letter}) {axes.get_title('left')}")
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.22), ncols=2)  # where it can cover no data
        for kind in "png", "pdf":
            with atomic_write(stem.with_suffix(f".{kind}")) as file:
                figure.savefig(file, format=kind, dpi=200)


def curve(axes: Axes, table: Table, y: str, x: str, label: str | None, index: int = 0, **style: Any) -> None:
    """The mean of `y` at each `x`, with 95% intervals, in the colour numbered `index`."""
    groups = sorted(table.groups(x), key=lambda group: group[0])
    means = [rows.mean(y) for _, rows in groups]
    places, colour = [place for place, _ in groups], COLOURS[index % len(COLOURS)]
    axes.plot(places, [m.value for m in means], color=colour, label=label, **{"marker": MARKERS[index % 6]} | style)
    limits = axes.dataLim.frozen()  # a wide interval runs off the panel, and does not squash it
    axes.fill_between(places, [m.low for m in means], [m.high for m in means], color=colour, alpha=0.15, linewidth=0)
    axes.dataLim = limits


def curves(axes: Axes, table: Table, y: str, x: str, by: str, label: str | None, **style: Any) -> None:
    """A curve for each value of `by`, which fills the braces in `label`."""
    for index, (value, rows) in enumerate(table.groups(by)):
        curve(axes, rows, y, x, label and label.format(shown(value)), index, **style)


def guide(axes: Axes, x: Any, y: Any, label: str | None = None, style: str = "--") -> None:
    """What theory says."""
    axes.plot(x, np.broadcast_to(y, np.shape(x)), style, color="0.15", linewidth=0.8, label=label)


def power_guide(axes: Axes, table: Table, y: str, x: str, power: float, label: str | None = None) -> None:
    """A line of slope `power` through the middle of the data."""
    if len(table):
        places, means = table.means(y, x)
        guide(axes, places, np.exp(np.log(means / places**power).mean()) * places**power, label)


def finish(axes: Axes, title: str, x: str, y: str, log: str = "xy") -> None:
    """Label a panel, and make the axes named in `log` logarithmic, with plain numbers as ticks."""
    from matplotlib import ticker

    axes.set(title=title, xlabel=x, ylabel=y)
    for name in log:
        values = np.unique(np.concatenate([[], *(getattr(line, f"get_{name}data")() for line in axes.lines)]))
        values, axis = values[np.isfinite(values) & (values > 0)], getattr(axes, f"{name}axis")
        if not len(values):
            continue
        axes.set(**{f"{name}scale": "log"})
        decades = math.log10(values[-1] / values[0])
        if name == "x" and len(values) <= 7 and values[0] >= 0.1:
            axis.set_major_locator(ticker.FixedLocator(values))
            axis.set_minor_locator(ticker.NullLocator())
        elif decades < (2.5 if name == "y" else 1.5):
            axis.set_major_locator(ticker.LogLocator(10, (1, 2, 5)) if decades > 0.8 else ticker.MaxNLocator(5))
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        axis.set_minor_formatter(ticker.NullFormatter())


def shown(value: Any) -> str:
    """A value of the grid, for a legend."""
    return r"\infty" if value == math.inf else f"{value:g}" if isinstance(value, float) else str(value)

"""Pictures of results. Proven ends are blue, and ends that an input attains are orange."""

import io
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from lipscope.analysis.radius.results import Radii
from lipscope.analysis.results import Moment
from lipscope.network.arrays import Floats
from lipscope.runtime.text import norm_name

PROVEN, ATTAINED, GAP = "#0b5394", "#c55a11", "#dbe7f3"
STYLE: dict[Any, Any] = {
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "svg.hashsalt": "lipscope",
}


def rendered(draw: Callable[..., None], *data: Any, kind: str = "svg") -> bytes:
    """The file of a figure that `draw` fills."""
    with rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # a logarithmic axis warns of zeros
        figure, file = Figure(figsize=(5.2, 3.2), layout="constrained"), io.BytesIO()
        draw(figure, *data)
        figure.savefig(file, format=kind, dpi=200, metadata={"Date": None} if kind == "svg" else {})
    return file.getvalue()


def accuracy_figure(figure: Figure, radii: Radii) -> None:
    points = radii.curve()
    grid, lower, upper = np.array([radii.accuracy(r) for r in np.linspace(0, points[-1].radius or 1, 400)]).T
    if far := len(points) > 2 and points[-1].radius > 30 * points[1].radius:
        grid, lower, upper = np.array([*map(radii.accuracy, np.geomspace(points[1].radius, grid[-1], 400))]).T
    axes = figure.subplots()
    axes.fill_between(grid, 100 * lower, 100 * upper, color=GAP)
    axes.plot(grid, 100 * upper, "--", color=ATTAINED, label="at most: shown by inputs")
    axes.plot(grid, 100 * lower, color=PROVEN, label="at least: proven")
    axes.set(xlabel=f"radius in the {norm_name(radii.p)}", xscale="log" if far else "linear", ylim=(0, 102))
    axes.set(ylabel="class unchanged (%)" if radii.labels is None else "accuracy (%)", xlim=(grid[0], grid[-1]))
    figure.legend(loc="outside upper center", ncols=2, fontsize=10)


def narrowing_figure(figure: Figure, history: Sequence[Moment]) -> None:
    glimpses = sum(moment.seconds < history[-1].seconds / 100 for moment in history)  # too brief to see
    seconds, lower, upper = np.array(history[max(glimpses - 1, 0) :]).T
    shown = [np.where((end > 0) & (end < math.inf), end, math.nan) for end in (lower, upper)]
    axes = figure.subplots()
    axes.fill_between(seconds, shown[0], shown[1], step="post", color=GAP)
    axes.step(seconds, shown[1], where="post", color=PROVEN, label="at most: proven")
    axes.step(seconds, shown[0], "--", where="post", color=ATTAINED, label="at least: shown by a pair")
    axes.set(xlabel="seconds", ylabel="Lipschitz constant", xlim=(0, None))
    axes.set(yscale="log" if np.nanmax([0, *shown[1]]) > 10 * np.nanmin([math.inf, *shown[0]]) else "linear")
    figure.legend(loc="outside upper center", ncols=2, fontsize=10)


def image_figure(figure: Figure, x: Floats, y: Floats) -> None:
    """Two images, rows x columns x channels, on one scale, and their difference on its own."""
    low, high = min(x.min(), y.min()), max(x.max(), y.max())
    change = np.take_along_axis(y - x, np.abs(y - x).argmax(-1)[..., None], -1)[..., 0]
    figure.set_figheight(2.1)
    *panels, last = figure.subplots(1, 3, subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
    for axes, image, title in zip(panels, (x, y), "xy"):
        axes.imshow((image - low) / (high - low), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set(title=title, xlabel=f"{image.min():.3g} to {image.max():.3g}")
    reach = np.abs(change).max()
    last.imshow(change, cmap="RdBu_r", vmin=-reach, vmax=reach, interpolation="nearest")
    last.set(title="y \N{MINUS SIGN} x", xlabel=f"within \N{PLUS-MINUS SIGN}{reach:.2g}")


def change_figure(figure: Figure, x: Floats, y: Floats) -> None:
    """A long input, and the step to the other, entry by entry."""
    above, below = figure.subplots(2, sharex=True)
    above.plot(x, drawstyle="steps-mid", color="0.3", linewidth=1)
    below.plot(y - x, drawstyle="steps-mid", color=ATTAINED, linewidth=1)
    above.set(ylabel="x")
    below.set(ylabel="y \N{MINUS SIGN} x", xlabel="input")

"""Driving the ascent until the checker accepts multipliers within a tolerance of the SDP's optimum."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lipscope.network.arrays import Backend, Floats
from lipscope.proof.steps import Step, row_bounds, verify
from lipscope.proof.system import System
from lipscope.runtime.effort import Effort, work
from lipscope.search.ascent import Ascent, Balanced, random_state

MAX_WIDTH = 8200  # of a dense ellipsoid: about 3 GB at the peak
MAX_SWEEPS = 4000

Offer = Callable[[float, Step], None]  # receives each checked bound with its proof
Search = Generator[float, None, None]


@dataclass
class Settings:
    """What every search in one call shares."""

    effort: Effort
    rng: np.random.Generator
    backend: Backend
    rtol: float
    states: dict[Any, Any] = field(default_factory=dict)  # where each ascent ended, for a warm start


def check_work(system: System) -> float:
    """The work of propagating an ellipsoid; infinite where it would not fit in memory."""
    products, entries = 0.0, 0.0
    for index, layer in enumerate(system.layers[1:], 1):
        before, width, free = system.widths[index - 1], system.widths[index], np.count_nonzero(system.radius[index])
        implicit = index == 1 and system.last_reader[0] == 1
        if width > MAX_WIDTH or before * (layer.size if implicit else before) > MAX_WIDTH**2:
            return math.inf
        cost = sum(linear.cost for _, linear in layer.terms)
        products += layer.size**2 * before / 2 if implicit else cost * (before + layer.size)
        products += free * (free**2 / 3 + free * width / 2 + width**2 / 2)
        entries += 16 * width**2 + 4 * before * layer.size
    return work(0.8 * products + system.outputs**3, entries, 150 * len(system.layers))


def rank_for(system: System) -> int:
    return 8 if system.free < 64 else 16 if system.free < 1500 else 24


def sweep_work(system: System) -> float:
    rank, neurons = rank_for(system), sum(layer.size for layer in system.layers)
    return work(system.cost * (rank + 4), 8 * rank * neurons, 22 * len(system.layers) + 20)


def optimum(system: System, p: float, q: float, settings: Settings, offer: Offer) -> Search:
    """The SDP bound, for p >= 2 and q <= 2."""

    def checked(axes: Floats, output_axes: Floats) -> float:
        step = {"kind": "ellipsoid", "axes": axes, "output_axes": output_axes}
        offer(bound := verify(step, system, p, q), step)
        return bound

    yield work(entries=6 * system.cost, calls=30 * len(system.layers))
    balanced = Balanced.of(system, settings.backend, settings.rng)
    yield from _converge(system, balanced, p, q, settings, checked, settings.rtol)


def largest_row(system: System, p: float, settings: Settings, offer: Offer) -> Search:
    """The bound for q = inf: shared multipliers first, and then its own for whichever output is largest."""
    bounds, owner = np.full(system.outputs, math.inf), np.zeros(system.outputs, np.int64)
    found: list[Floats] = []
    solved: set[int] = set()

    def checked(axes: Floats, _: Floats) -> float:
        proven = row_bounds(axes, system, p)
        owner[proven < bounds] = len(found)
        np.minimum(bounds, proven, out=bounds)
        found.append(axes)
        step = {"kind": "rows", "axes": [found[i] for i in np.unique(owner)]}
        offer(float(bounds.max()) * (1 + 1e-12), step)
        return float(proven[row]) if solved else float(proven.max()) * 0 if proven.max() < math.inf else math.inf

    yield work(entries=6 * system.cost, calls=30 * len(system.layers))
    balanced, rank = Balanced.of(system, settings.backend, settings.rng), rank_for(system)
    aim = settings.rng.standard_normal((rank, system.outputs)) / math.sqrt(rank * system.outputs)
    yield from _converge(system, balanced, p, 2, settings, checked, 0.03, aim=aim)
    while (row := int(bounds.argmax())) not in solved:
        solved.add(row)
        aim = np.zeros((rank, system.outputs))
        aim[0, row] = 1
        yield from _converge(system, balanced, p, 2, settings, checked, settings.rtol, aim=aim, tag=row)


def _converge(
    system: System,
    balanced: Balanced,
    p: float,
    q: float,
    settings: Settings,
    checked: Callable[[Floats, Floats], float],
    rtol: float,
    *,
    aim: Floats | None = None,
    tag: int | None = None,
) -> Search:
    """Sweep, and check whenever the drift of the value suggests that a small enough margin will pass.

    The optimum lies on the boundary of what the checker accepts, so each layer's multipliers get a further margin.
    """
    rtol = max(rtol, 3e-6)  # what float32 resolves
    key = (tuple(layer.size for layer in system.layers), p, q, aim is None, tag)
    warm = settings.states.get(key)
    state = random_state(system.layers, rank_for(system), settings.rng)
    ascent = Ascent(balanced, system.center, system.radius, p, q, warm if np.shape(warm) == state.shape else state, aim=aim)
    ascent.sweeps = 0 if warm is None else 12
    levels, check, sweep = _levels(system), check_work(system), sweep_work(system)
    value, best, caution, unchecked, checks = 0.0, math.inf, 1.0, 0.0, 0.0
    while ascent.sweeps < MAX_SWEEPS:
        stride = max(4, ascent.sweeps // 5)
        hurried = settings.effort.left < 1.5 * (stride * sweep + 2 * check)
        if not (hurried and value):
            yield stride * sweep
            ascent.sweep(stride)
            unchecked += stride * sweep
            value, previous = float(ascent.estimate), value
            if not 0 < value < math.inf:
                return
            drift = abs(1 - previous / value)
        needed = caution * DRIFT * drift**POWER
        margin = min(max(needed, rtol), 4.0)
        if not (needed <= rtol or hurried or unchecked > 3 * check + 2 * checks + 0.02):
            continue
        yield check
        axes, output_axes = ascent.axes()
        inflated = np.concatenate([part * (1 + margin) ** level for part, level in zip(axes, levels)])
        if not np.isfinite(inflated).all():
            return
        bound = checked(np.maximum(inflated, 1e-300), output_axes)
        if DEBUG: print(ascent.sweeps, f"{drift:.1e} {margin:.1e}", bound / value - 1)
        best, unchecked, checks = min(best, bound), 0.0, checks + unchecked
        settings.states[key] = ascent.state()
        if best <= value * (1 + rtol) or (hurried and bound < math.inf):
            return
        caution *= 2.5 if bound == math.inf or margin == rtol else 1


DRIFT, POWER, DEBUG = 0.5, 0.67, False


def _levels(system: System) -> list[float]:
    """For each layer, the share of the layers with free neurons that lie on the longest path to it."""
    depth = [0]
    for layer, radius in zip(system.layers[1:], system.radius[1:]):
        depth.append(max(depth[source] for source, _ in layer.terms) + bool(radius.any()))
    return [count / max(depth[-1], 1) for count in depth]

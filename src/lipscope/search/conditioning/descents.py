"""Gradient searches on a batch of starts: for extreme patterns, for extreme pairs, and for few active neurons."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lipscope.network.arrays import Floats
from lipscope.network.layer import Layer, backward, evaluate
from lipscope.proof.conditioning.cones import Sparse
from lipscope.search.conditioning.frame import Adam, Frame


def schedule(first: Any, last: Any, steps: int) -> Iterator[Any]:
    """A geometric fall."""
    return (first * (last / first) ** (step / max(steps - 1, 1)) for step in range(steps))


def extreme_patterns(
    rows: Floats, bias: Floats, frame: Frame, x: Floats, v: Floats, sign: int, heat: Floats, steps: int
) -> tuple[Floats, Floats, Floats]:
    """Raise (`sign` 1) or lower (-1) the gain along v of the rows that are on at x, by pushing on the nearest gates.

    Returns the best point and direction from each start, and their gain.
    """
    lengths = np.linalg.norm(rows * frame.span(frame.origin) / frame.span(frame.origin).max(), axis=1) + 1e-30
    gates, offset = (rows / lengths[:, None]).astype(np.float32), (rows @ frame.origin + bias) / lengths
    rows32, move, turn = rows.astype(np.float32), Adam(), Adam()
    best, best_x, best_v = np.full(len(x), -np.inf), x.copy(), v.copy()
    for width, rate in zip(schedule(0.5 * heat, 0.05 * heat, steps), schedule(0.4 * heat, 0.025 * heat, steps)):
        span = frame.span(x)
        if isinstance(frame.domain, Sparse):
            v = v * (x != 0)
        v = v / (np.linalg.norm(v, axis=1, keepdims=True) + 1e-300)
        scale = width * span.max(1, keepdims=True)
        z = ((x - frame.origin) / scale).astype(np.float32) @ gates.T
        if offset.any():
            z += np.clip(offset / scale, -1e9, 1e9).astype(np.float32)
        s = v.astype(np.float32) @ rows32.T
        passed = s * (z > 0)
        gain = sign * np.einsum("ij,ij->i", passed, s)
        better = gain > best
        best[better], best_x[better], best_v[better] = gain[better], x[better], v[better]
        v = v + sign * rate * turn(_across(passed @ rows32, v)) / np.sqrt(frame.size)
        push = (_urgency(z, sign) * s * s) @ gates
        x = frame.inside(x + sign * rate * span * move(push if frame.reach else _across(push, x)))
    return best_x, best_v, np.sqrt(sign * best)


def extreme_pairs(
    layers: Sequence[Layer], frame: Frame, pairs: Floats, sign: int, heat: Floats, steps: int
) -> tuple[Floats, Floats]:
    """Raise or lower the ratio of distances of pairs (2, starts, inputs). Returns the best of each, and its ratio."""
    move, best, best_pairs = Adam(), np.full(pairs.shape[1], -np.inf), pairs.copy()
    precision = layers[-1].bias.dtype
    for rate in schedule(heat, 0.01 * heat, steps):
        output, before = evaluate(layers, pairs.astype(precision))
        change, step, span = output[0] - output[1], pairs[0] - pairs[1], frame.span(pairs).max(0)
        moved, distance = (change * change).sum(1, keepdims=True), (step * step).sum(1, keepdims=True)
        apart = np.sqrt(((step / span) ** 2).mean(1, keepdims=True, where=span > 0))
        score = np.where(apart > np.finfo(precision).eps ** (1 / 3), sign * np.sqrt(moved / distance), -np.inf)[:, 0]
        better = score > best
        best[better], best_pairs[:, better] = score[better], pairs[:, better]
        pull = _pulled_back(layers, before, np.stack([change, -change])) - np.stack([step, -step]) * (moved / distance)
        stride = move(np.concatenate([pull[0] + pull[1], pull[0] - pull[1]], 1)) * (sign * rate * np.minimum(apart, 1))
        shift, stretch = stride[:, : frame.size] * span, stride[:, frame.size :] * span
        pairs = frame.domain.project(pairs + np.stack([shift + stretch, shift - stretch]))
    return best_pairs, sign * best


def quiet_points(layers: Sequence[Layer], frame: Frame, x: Floats, steps: int) -> tuple[Floats, Floats]:
    """Turn off as many of the last layer's neurons as possible. Returns the best points, and how many stay on."""
    move, best, best_x = Adam(), np.full(len(x), np.inf), x.copy()
    for width, rate in zip(schedule(0.5, 0.03, steps), schedule(0.3, 0.02, steps)):
        before = evaluate(layers, x.astype(layers[-1].bias.dtype))[1]
        z = before[-1]
        count, tiny = (z > 0).sum(1), float(np.finfo(z.dtype).tiny)
        better = count < best
        best[better], best_x[better] = count[better], x[better]
        spread = np.sqrt((z * z).mean(0)) + tiny if frame.hull.bounded else _spreads(z, tiny)
        push = _pulled_back(layers, before, _urgency(z / (width * spread), -1) / spread, last=False)
        x = frame.inside(x - rate * frame.span(x) * move(push if frame.reach else _across(push, x)))
    return best_x, best


def _urgency(z: Floats, sign: int) -> Floats:
    """How hard to push each gate towards on (`sign` 1) or off: most near its kink, and not once it is well past."""
    return (z < 0.5 if sign > 0 else z > -0.5) / (1 + z * z)


def _spreads(z: Floats, tiny: float) -> Floats:
    """The usual size of each entry, as a factor for its point times one for its neuron."""
    points = np.abs(z).mean(1, keepdims=True) + tiny
    return points * (np.abs(z / points).mean(0) + 0.1)


def _pulled_back(layers: Sequence[Layer], before: list[Floats], pull: Floats, last: bool = True) -> Floats:
    """The gradient of `pull . output`; without `last`, of `pull . ` the last layer's pre-activation."""
    skipped = -1 if last else len(layers) - 1
    return backward(layers, pull, lambda i, a: a if i == skipped else a * layers[i].activation.derivative(before[i]))


def _across(gradient: Floats, x: Floats) -> Floats:
    """Without the part along x, which would only rescale it."""
    return gradient - x * ((gradient * x).sum(1, keepdims=True) / ((x * x).sum(1, keepdims=True) + 1e-300))

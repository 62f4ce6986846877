"""Tight ranges on a domain: which bounds to refine, and the slopes of their relaxations."""

from collections.abc import Generator
from typing import Any

import numpy as np

from lipscope.network.arrays import Floats, Ints
from lipscope.network.layer import forward
from lipscope.proof.problem import Problem
from lipscope.proof.ranges import CHUNK, STEPS, Ranges
from lipscope.runtime.effort import work

ROUNDS = 14  # of optimising the slopes


def find_ranges(problem: Problem, allowance: float) -> Generator[float, None, tuple[Ranges, list[dict[str, Any]]]]:
    """Ranges within about `allowance` of work, with the steps that prove them."""
    layers, ranges = problem.layers, Ranges(problem.layers, problem.domain)
    steps: list[dict[str, Any]] = []
    cost = size = 0
    for index, layer in enumerate(layers[1:], 1):
        own = sum(linear.cost for _, linear in layer.terms)
        cost, size = cost + own, size + layers[index - 1].size
        yield work(entries=4 * own + 150 * layer.size, calls=250)
        ranges.extend()
        if ranges.finite and not layer.is_linear and (index > 1 or hasattr(problem.domain, "radius") or own > 0):
            each, overhead = work(cost, 12 * size), work(calls=30 * index)
            share = allowance / min(sum(not later.is_linear for later in layers[index:]), 2)
            plain = _undecided(ranges, share / each)
            yield (spent := len(plain) * each + overhead)
            ranges.tighten(plain, {})
            steps.append({"layer": index, "bounds": plain, "mixes": []})
            loose = {
                i: who for i in range(1, index) if len(who := np.flatnonzero(np.ptp(ranges.lines[i].slope, axis=0)))
            }
            each = 2 * each + work(entries=45 * sum(map(len, loose.values())))
            hard = _undecided(ranges, (share - spent) / (each * 5)) if loose else plain[:0]
            rounds = int(min(ROUNDS, (share - spent) / (each * len(hard) + 4 * overhead)))
            rows = max(CHUNK // (4 * size), 1)
            for start in range(0, len(hard) * (rounds > 1), rows):
                bounds = hard[start : start + rows]
                yield (cost_here := rounds * (each * len(bounds) + 4 * overhead))
                mixes, spent = _optimise(ranges, bounds, loose, rounds), spent + cost_here
                ranges.tighten(bounds, mixes)
                listed = [{"layer": i, "neurons": who, "mix": mix} for i, (who, mix) in mixes.items()]
                steps.append({"layer": index, "bounds": bounds, "mixes": listed})
            allowance -= spent
        ranges.settle()
    return ranges, steps


def _undecided(ranges: Ranges, most: float) -> Ints:
    """Both bounds of the latest layer's neurons whose slope is unknown, the nearest to being known first."""
    lower, upper = ranges.ends[-1]
    least, highest = ranges.layers[len(ranges.ends) - 1].activation.slopes(lower, upper)
    neurons = np.flatnonzero(highest - least > 1e-12)
    offset = np.abs(upper + lower)[neurons] / (upper - lower)[neurons]
    neurons = neurons[np.argsort(-offset, kind="stable")][: int(min(max(most, 0) / 2, len(neurons)))]
    return np.concatenate([neurons, ~neurons])


def _optimise(ranges: Ranges, bounds: Ints, loose: dict[int, Ints], rounds: int) -> dict[int, tuple[Ints, Any]]:
    """Move each mix towards the line that is best at the relaxation's own worst point, in shrinking steps."""
    layers = ranges.layers[: len(ranges.ends) - 1]
    mixes: dict[int, tuple[Ints, Any]] = {}
    best: dict[int, tuple[Ints, Any]] = {}
    record = np.full(len(bounds), np.inf)
    for turn in range(rounds):
        values, rows, used = ranges.relax(bounds, mixes)
        if turn:
            for index, (who, mix) in mixes.items():
                kept = np.where((values < record)[:, None], mix, best.get(index, (who, mix))[1])
                best[index] = who, np.rint(kept).astype(np.int8)
            record = np.minimum(record, values)
        stride = 0.5 * STEPS * (0.06 ** (turn / rounds))

        def follow(index: int, z: Floats, used: Any = used, stride: float = stride) -> Floats:
            z = z + layers[index].bias
            if index not in used:
                return z
            above, slope, offset = used[index]
            if index in loose:
                who, lines, (lower, upper) = loose[index], ranges.lines[index], ranges.ends[index]
                side = above[:, who]
                mix = mixes[index][1] if index in mixes else STEPS * lines.best((lower + upper)[who] / 2, side, who)
                target = STEPS * lines.best(np.clip(z[:, who], lower[who], upper[who]), side, who)
                mixes[index] = who, mix + np.clip(target - mix, -stride, stride)
            return slope * z + offset

        forward(layers, ranges.domain.extreme(rows), follow)
    return best

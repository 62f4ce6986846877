"""Turning a steep point into a pair of inputs that the checker accepts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lipscope.network.arrays import Floats
from lipscope.network.layer import Layer, backward, evaluate, forward
from lipscope.network.norms import dual, norm, steepest
from lipscope.proof.pairs import pair_ratios
from lipscope.proof.problem import Problem
from lipscope.runtime.effort import work

LADDER = 4.0 ** -np.arange(22)  # the steps to try, as shares of the longest
SLACK = 1e-10  # given up, so that the check passes on another BLAS


@dataclass(frozen=True)
class Pair:
    """Two flat inputs, and the lower bound that the checker drew from them."""

    x: Floats
    y: Floats
    ratio: float
    careful: bool = False


def best_direction(problem: Problem, gradient: Floats) -> Floats:
    """The step of p-norm 1, among those that the problem allows, with the largest product with `gradient`."""
    if problem.direction is None:
        return steepest(gradient * problem.moving, problem.p)
    return np.where(gradient @ problem.direction < 0, -problem.scale, problem.scale)[..., None] * problem.direction


def steepness(problem: Problem, x: Floats, outward: Floats, rounds: int) -> tuple[Floats, Floats]:
    """At each point, about the Jacobian's norm and the step that attains it, by power iteration from `outward`."""
    layers = problem.layers
    slopes = [layer.activation.derivative(z) for layer, z in zip(layers, evaluate(layers, x)[1])]
    for _ in range(1 if layers[-1].size == 1 else rounds):
        step = best_direction(problem, backward(layers, outward, lambda i, a: a * slopes[i]))
        change = forward(layers, step, lambda i, z: z * slopes[i])
        outward = steepest(change, dual(problem.q))
    return np.nan_to_num(norm(change, problem.q)), step


def pair_at(problem: Problem, x: Floats, step: Floats, reach: float) -> Pair | None:
    """The best pair on the line through `x`, with the longest step that keeps its ratio."""
    layers, domain = problem.layers, problem.domain
    ladder = LADDER if pass_work(layers, len(LADDER)) < 0.02 else LADDER[1:14:3]
    lengths = (ladder * reach / (np.abs(step).max() or 1))[:, None]
    for _ in range(2):  # make room for both ends, so that a point on the boundary keeps its direction
        middle = domain.project(x - lengths * step) / 2 + domain.project(x + lengths * step) / 2
        x = domain.project(middle + lengths * step) / 2 + middle / 2 - lengths * step / 2
        x = domain.project(x - lengths * step) / 2 + x / 2 + lengths * step / 2
    ends = [domain.project(x + sign * lengths * step) for sign in (1, -1)]
    proven, plain = pair_ratios(problem, *ends)
    best, careful = _longest_of_best(proven), False
    if proven[best] < (1 - 1e-5) * plain[:-6 or None].max(initial=0) and len(layers) > 8:
        chosen = _longest_of_best(plain[: max(len(ladder) - 6, 5)], 1e-5)
        closer = pair_ratios(problem, *(end[chosen : chosen + 1] for end in ends), careful=True)[0][0]
        if closer > proven[best]:
            best, proven[chosen], careful = chosen, closer, True
    if not (ends[0][best] != ends[1][best]).any():
        return None
    error = abs(plain[best] - proven[best])
    return Pair(ends[0][best], ends[1][best], max(proven[best] * (1 - SLACK) - error, 0.0), careful)


def pass_work(layers: Sequence[Layer], vectors: int) -> float:
    """The work of passing so many float64 vectors through the network once."""
    cost = sum(linear.cost for layer in layers for _, linear in layer.terms)
    return work((vectors + 8) * cost, 5 * vectors * sum(layer.size for layer in layers), 8 * len(layers))


def _longest_of_best(ratios: Floats, tolerance: float = 1e-9) -> int:
    return int((ratios >= ratios.max() * (1 - tolerance)).argmax())

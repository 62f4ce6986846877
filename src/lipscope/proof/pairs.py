"""The lower bound that a pair of inputs proves, less all rounding."""

from collections.abc import Sequence

import numpy as np

from lipscope.network.arrays import Floats
from lipscope.network.domains import Ball
from lipscope.network.layer import Layer
from lipscope.network.norms import norm_above, norm_below
from lipscope.network.rounding import EPS, down, up
from lipscope.proof.ellipsoid import Ellipsoid
from lipscope.proof.problem import Problem
from lipscope.proof.products import add_bias, enclose, sloped_error
from lipscope.proof.system import System, sector

CAREFUL_WIDTH = 1024  # the widest layer through which `careful_value` is affordable


def pair_ratios(problem: Problem, x: Floats, y: Floats, *, careful: bool = False) -> Floats:
    """The lower bound on the constant that each of a batch of pairs proves.

    Errors are bounded entry by entry, which grows fast with depth; `careful` spends more to bound them tightly.
    Along a direction, x - y is only parallel to rounding, so the bound is for the exactly parallel pair next to it.
    """
    step, astray = x - y, np.zeros_like(x)
    inside = problem.domain.contains(x) & problem.domain.contains(y)
    step_error = EPS * np.abs(step)
    if problem.direction is not None and np.count_nonzero(problem.direction) > 1:
        lead = np.abs(problem.direction).argmax()
        parallel = step[:, lead, None] / problem.direction[lead] * problem.direction
        astray = step_error = (np.abs(parallel - step) + 4 * EPS * np.abs(parallel)) * (1 + 4 * EPS)
        room = 2 * astray + 2 * EPS * np.abs(y) * (astray > 0)
        outward = np.where(y > problem.domain.center, 1, -1) if isinstance(problem.domain, Ball) else 1
        inside &= problem.domain.contains(y + outward * room) & problem.domain.contains(y - outward * room)
    elif problem.direction is not None:
        inside &= ~step[:, problem.direction == 0].any(-1)
    points, errors = np.stack([x, y]), np.stack([0 * astray, astray])
    change, error = differences(problem.layers, points, errors, step, step_error, by_norms=careful)
    distance = norm_above(np.abs(step) + step_error, problem.p)
    proven = norm_below(np.maximum(np.abs(change) - error, 0) * (1 - EPS), problem.q)
    if careful and max(layer.size for layer in problem.layers[1:]) <= CAREFUL_WIDTH:
        for index in np.flatnonzero(inside):
            (fx, ex), (fy, ey) = (
                careful_value(problem.layers, *start) for start in zip(points[:, index], errors[:, index])
            )
            sure = np.maximum(down(np.abs(fx - fy)) - up(ex + ey), 0) * (1 - EPS)
            proven[index] = np.fmax(proven[index], norm_below(sure, problem.q))
    ratios = down(proven / distance)
    return np.where(inside & np.isfinite(ratios), ratios, 0)


def differences(
    layers: Sequence[Layer], points: Floats, errors: Floats, step: Floats, step_error: Floats, *, by_norms: bool = False
) -> tuple[Floats, Floats]:
    """f(x) - f(y) and a bound on its error, for `points` = (x, y) and `step` = x - y.

    The difference travels beside the two values, so that it keeps its digits where both are on one linear piece.
    """
    middle, error = [np.concatenate([points, step[None]])], [np.concatenate([errors, step_error[None]])]
    length = [norm_above(error[0], 2)]  # a second bound on the error, in the 2-norm
    for layer in layers[1:]:
        z, lost = enclose(layer, middle, error)
        z, lost = (
            np.concatenate([biased, plain[2:]]) for biased, plain in zip(add_bias(layer, z[:2], lost[:2]), (z, lost))
        )
        total = norm_above(lost, 2)
        if by_norms:
            fresh = add_bias(layer, *enclose(layer, middle, [0 * e for e in error]))[1]
            carried = sum(linear.norm * length[source] for source, linear in layer.terms)
            total = np.fmin(total, up(carried + norm_above(fresh, 2), len(layer.terms) + 2))
            lost = np.fmin(lost, total[..., None])
        low, high = np.nextafter(z[:2] - lost[:2], -np.inf), np.nextafter(z[:2] + lost[:2], np.inf)
        value = layer.activation.value(z[:2])
        gain = np.abs(layer.activation.slopes(low, high)).max(0)
        own = layer.activation.error(z[:2], value)
        value_error = up(gain * lost[:2] + own, 2)
        center, radius = sector(*layer.activation.slopes(low.min(0), high.max(0)))
        along = sloped_error(z[2], lost[2], center, radius)
        apart = up(value_error.sum(0) + EPS * np.abs(value[0] - value[1]), 3)
        middle.append(np.concatenate([value, np.where(along < apart, center * z[2], value[0] - value[1])[None]]))
        error.append(np.concatenate([value_error, np.minimum(along, apart)[None]]))
        length.append(norm_above(error[-1], 2))
        length[-1][:2] = np.fmin(length[-1][:2], up(gain.max(-1) * total[:2] + norm_above(own, 2), 2))
    return middle[-1][2], error[-1][2]


def careful_value(layers: Sequence[Layer], x: Floats, error: Floats) -> tuple[Floats, Floats]:
    """f(x) and a bound on its error, which an ellipsoid carries through the slopes that x really has."""
    exact = [np.zeros(layer.size) for layer in layers]
    carrier = Ellipsoid(System(layers, exact, exact), up(np.sqrt(len(x)) * error, 2) + 2.0**-200 * np.abs(x).max())
    values, share = [x], 1 / len(layers)
    for index, layer in enumerate(layers[1:], 1):
        z, fresh = add_bias(layer, *enclose(layer, values, exact))
        carrier.advance(index)
        lost = up(carrier.extent()[carrier.latest] + fresh)
        center, radius = sector(
            *layer.activation.slopes(np.nextafter(z - lost, -np.inf), np.nextafter(z + lost, np.inf))
        )
        values.append(layer.activation.value(z))
        carrier.gate(center, exact[index], exact[index])
        carrier.widen(up(np.abs(center) * fresh + radius * lost + layer.activation.error(z, values[-1]), 4), share)
    return values[-1], carrier.extent()

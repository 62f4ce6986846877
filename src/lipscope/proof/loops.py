"""The LipSDP bound for a batch of cells, in the small space of the neurons that are still free.

A free neuron's output is its central slope times z, plus a term w with |w| <= radius |z|. One matrix M takes the
input and all the w to all the z and the output. If scaling by the multipliers gives it a norm of at most 1, the
bound holds. Its Cholesky factorisation raises a multiplier wherever a pivot would be too small, so it never fails.
"""

import math
from collections.abc import Sequence

import numpy as np

from lipscope.network.arrays import Floats
from lipscope.network.norms import norm_above
from lipscope.network.rounding import EPS, largest_eigenvalue, up
from lipscope.proof.circuit import Circuit
from lipscope.proof.ellipsoid import FLOOR, input_factor, output_factor
from lipscope.proof.products import entry_norm
from lipscope.proof.zonotopes import Columns

PIVOT = 0.05  # the smallest pivot, as a share of the proposed multiplier
PANEL = 12  # columns between matrix-matrix updates


def loop_bounds(
    circuit: Circuit,
    sectors: Sequence[tuple[Floats, Floats]],
    axes: Floats,
    norms: tuple[float, float],
    inlet: Floats | None,
    outlet: Floats | None,
) -> Floats:
    """For each cell, a bound on its Jacobians, or on their part along one `inlet` or `outlet` direction.

    `sectors` are the hidden layers' slopes. `axes` holds the roots of the multipliers of the variables and outputs.
    """
    count, hidden, last = len(axes), circuit.layers[1:-1], circuit.layers[-1]
    entry = axes[:, : circuit.inputs] if inlet is None else np.ones((count, 1))
    leaving = axes[:, circuit.variables :][:, : None if outlet is None else 1]
    columns = Columns(entry if inlet is None else inlet, diagonal=inlet is None)
    frees = sum(np.count_nonzero(radius, axis=1) for _, radius in sectors) + np.zeros(count, np.int64)
    inputs, free, outputs = entry.shape[1], int(frees.max()), leaving.shape[1]
    M, found = np.zeros((count, free + outputs, inputs + free)), []
    for layer, place, (center, radius) in zip(hidden, circuit.places[1:], sectors):
        z = columns.arriving(layer)
        cell, neuron, column = columns.leave(z, center, radius > 0, axes[:, place])
        scale = radius[cell, neuron] / axes[:, place][cell, neuron]
        M[cell, column - inputs, : len(z)] = (z[:, cell, neuron] * scale).T
        found.append((cell, neuron, column - inputs, scale))
    y = columns.arriving(last)
    y = y if outlet is None else (y * outlet).sum(-1, keepdims=True)
    M[:, free:, : len(y)] = (y / leaving).transpose(1, 2, 0)

    raised, shape = _factorise(M, inputs, free)

    # The rounding of each row of M, from one pass of magnitudes with the raised multipliers.
    sizes, errors, growth = [np.abs(columns.first)], np.zeros((count, free + outputs)), np.maximum(raised, 1)
    for layer, place, (center, _), (cell, neuron, row, scale) in zip(hidden, circuit.places[1:], sectors, found):
        size = sum(linear.spread(sizes[source]) for source, linear in layer.terms)
        errors[cell, row] = size[cell, neuron] * scale
        sizes.append(np.abs(center) * size)
        sizes[-1][cell, neuron] += axes[:, place][cell, neuron] * growth[cell, row]
    size = sum(linear.spread(sizes[source]) for source, linear in last.terms)
    errors[:, free:] = (size if outlet is None else (size * np.abs(outlet)).sum(-1, keepdims=True)) / leaving
    steps = sum(max(m.error for _, m in layer.terms) + (len(layer.terms) + 4) * EPS for layer in circuit.layers[1:])
    errors = up(errors * 1.1 * (steps + (circuit.outputs + 4) * EPS))

    output_error = norm_above(errors[:, free:], 2)
    top = np.maximum(np.sqrt(largest_eigenvalue(shape) + FLOOR), 1e4 * output_error)
    excess = 2 * (frees + outputs) * (inputs + 2 * frees + 8) * EPS + output_error / top
    excess += norm_above(errors[:, :free] / raised, 2) if free else 0
    p, q = norms
    factors = input_factor(entry, p) * output_factor(leaving, q)
    bounds = up(top * factors * (1 + up(excess, 4)) ** len(circuit.layers), 4 * len(circuit.layers) + 8)

    native = (p >= 2 or inputs == 1) and (q <= 2 or outputs == 1)
    if len(chosen := np.flatnonzero((frees == 0) | (not native))):
        entries = _entries(np.abs(M[chosen]) + errors[chosen, :, None] * _pattern(M.shape, inputs, free, frees[chosen]), inputs, free, len(hidden))
        natural = up(entries * leaving[chosen, :, None] / entry[chosen, None, :], 2)
        bounds[chosen] = np.fmin(bounds[chosen], entry_norm(natural, p, q))
    return np.where(bounds >= 0, bounds, math.inf)


def _factorise(M: Floats, inputs: int, free: int) -> tuple[Floats, Floats]:
    """The factors by which the free neurons' axes were raised, and the ellipsoid that holds the output."""
    count, rows, _ = M.shape
    X = M[:, :, :inputs] @ M[:, :, :inputs].mT
    N, raised = np.zeros((count, 2 * free, rows)), np.ones((count, free))
    N[:, 0::2] = M[:, :, inputs:].mT  # row 2j: what neuron j's term reaches; row 2j + 1: its Cholesky column
    for start in range(0, free, PANEL):
        panel = X[:, start : start + PANEL, start:] + N[:, : 2 * start, start : start + PANEL].mT @ N[:, : 2 * start, start:]
        for j in range(start, min(start + PANEL, free)):
            recent = N[:, 2 * start : 2 * j, j:]
            column = panel[:, j - start, j - start :] + (recent[:, None, :, 0] @ recent)[:, 0]
            pivot = np.maximum(1 - column[:, 0], PIVOT * np.maximum(column[:, 0], 1e-3))
            raised[:, j] = np.sqrt(column[:, 0] + pivot)
            N[:, 2 * j, j + 1 :] *= raised[:, j, None]
            N[:, 2 * j + 1, j + 1 :] = column[:, 1:] / np.sqrt(pivot)[:, None]
    shape = X[:, free:, free:] + N[:, :, free:].mT @ N[:, :, free:]
    return raised, np.where(np.isfinite(shape).all((1, 2), keepdims=True), shape, 1e300 * np.eye(rows - free))


def _pattern(shape: tuple[int, ...], inputs: int, free: int, frees: Floats) -> Floats:
    """Which columns of M are in use, cell by cell."""
    return np.arange(shape[2]) < (inputs + frees)[:, None, None]


def _entries(sizes: Floats, inputs: int, free: int, depth: int) -> Floats:
    """Bounds on the scaled Jacobian's entries: the sum over all paths through the free neurons."""
    total = sizes[:, :, :inputs]
    for _ in range(depth if free else 0):
        total = up(sizes[:, :, :inputs] + sizes[:, :, inputs:] @ total[:, :free], free + 2)
    return total[:, free:]

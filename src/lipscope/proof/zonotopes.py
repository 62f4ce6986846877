"""Ranges inside a batch of cells, by pushing a zonotope through the circuit.

Each pre-activation is an affine function of the input and of one noise term per undecided neuron.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lipscope.network.arrays import Bools, Floats, Ints
from lipscope.network.domains import Ball
from lipscope.network.layer import Layer
from lipscope.network.norms import dual, norm_above
from lipscope.network.rounding import EPS, up
from lipscope.proof.circuit import Circuit
from lipscope.proof.products import add_bias, enclose
from lipscope.proof.tree import Cells


class Columns:
    """For each cell, a growing set of vectors that travel through the layers: arrays (columns, cells, neurons)."""

    def __init__(self, first: Floats, diagonal: bool) -> None:
        """Start with one column per cell, or with the columns of a diagonal matrix per cell."""
        self.first, self.diagonal = first, diagonal
        self.count = np.full(len(first), first.shape[1] if diagonal else 1)
        self.outputs: list[Floats] = [first[None]]

    def arriving(self, layer: Layer) -> Floats:
        """The columns at the next layer's pre-activations."""
        parts = [
            linear.matrix().T[:, None, :] * self.first.T[:, :, None]
            if self.diagonal and not source
            else linear.apply(self.outputs[source])
            for source, linear in layer.terms
        ]
        total = parts.pop()  # the latest source has the most columns
        for part in parts:
            total[: len(part)] += part
        return total

    def leave(self, z: Floats, slope: Floats, free: Bools, size: Floats) -> tuple[Ints, Ints, Ints]:
        """Scale by the slopes, and give each free neuron a new column. Returns their cells, neurons and columns."""
        cell, neuron = np.nonzero(free)
        added = np.bincount(cell, minlength=len(free))
        column = (self.count - added.cumsum() + added)[cell] + np.arange(len(cell))
        self.count = self.count + added
        output = np.empty((self.count.max(), *slope.shape))
        np.multiply(z, slope, out=output[: len(z)])
        output[len(z) :] = 0
        output[column, cell, neuron] = size[cell, neuron]
        self.outputs.append(output)
        return cell, neuron, column


@dataclass(frozen=True)
class Forms:
    """In each cell, every variable is within `slack` of `value + rows . (x - origin)`, and |x - origin| <= half."""

    origin: Floats
    half: Floats
    value: Floats
    slack: Floats
    generators: Sequence[Floats]  # by hidden layer, (inputs, cells, neurons), for a step of `half`

    def rows(self, cells: Ints) -> Floats:
        """(cells, variables, inputs) for some of the cells."""
        size = self.origin.shape[1]
        scaled = [(part[:, cells] / self.half[cells].T[:, :, None]).transpose(1, 2, 0) for part in self.generators]
        return np.concatenate([np.broadcast_to(np.eye(size), (len(cells), size, size)), *scaled], axis=1)


def cell_ranges(circuit: Circuit, cells: Cells, ball: Ball | None) -> tuple[Floats, Floats, Forms | None]:
    """Every variable's range in each cell. Where a lower end is above its upper end, the cell is empty."""
    lower, upper = (np.concatenate(ends) for ends in zip(*circuit.ranges))
    lower, upper = np.maximum(cells.lower, lower), np.minimum(cells.upper, upper)
    if not circuit.bounded:
        return lower, upper, None
    size = circuit.inputs
    origin = lower[:, :size] / 2 + upper[:, :size] / 2
    half = up(np.maximum(np.maximum(upper[:, :size] - origin, origin - lower[:, :size]), 0))
    columns, summing = Columns(half, diagonal=True), (circuit.variables + 16) * EPS
    middle, slop, extent = [origin], [np.zeros_like(origin)], [half]
    values, slacks, generators = [origin], [slop[0]], []
    for layer, place in zip(circuit.layers[1:-1], circuit.places[1:]):
        rounding = max(linear.error for _, linear in layer.terms) + len(layer.terms) * EPS
        errors = [error + rounding * reach for error, reach in zip(slop, extent)]
        value, error = add_bias(layer, *enclose(layer, middle, errors))
        z = columns.arriving(layer)
        sizes = np.abs(z)
        by_inputs, by_noise = sizes[:size].sum(0), sizes[size:].sum(0)
        reach = by_inputs + by_noise
        error += summing * (np.abs(value) + reach + error)
        low, high = lower[:, place], upper[:, place]
        np.fmax(low, value - (reach + error), out=low)
        np.fmin(high, value + (reach + error), out=high)
        if ball is not None:
            rows = (z[:size] / half.T[:, :, None]).transpose(1, 2, 0)
            shift, radius = ball_extent(ball, rows, origin[:, None])
            np.fmax(low, value + shift - (radius + by_noise + error), out=low)
            np.fmin(high, value + shift + (radius + by_noise + error), out=high)
        high = np.maximum(low, high)
        least, most = layer.activation.slopes(low, high)
        slope = layer.activation.chord(low, high, least, most)
        bottom, top = layer.activation.band(low, high, slope)
        offset, noise, free = (top + bottom) / 2, (top - bottom) / 2, most - least > 1e-3 * np.abs(most)
        columns.leave(z, slope, free, noise)
        middle.append(slope * value + offset)
        extent.append(np.abs(slope) * reach + noise)
        slop.append(np.abs(slope) * error * (1 + summing) + np.where(free, 0, noise) + summing * (np.abs(offset) + noise))
        values.append(value)
        slacks.append(by_noise + error)
        generators.append(z[:size])
    return lower, upper, Forms(origin, half, np.concatenate(values, 1), np.concatenate(slacks, 1), generators)


def ball_extent(ball: Ball, rows: Floats, origin: Floats) -> tuple[Floats, Floats]:
    """`rows . (x - origin)` over the ball, as a middle and a distance."""
    terms = rows * (ball.center - origin)
    radius = ball.radius * norm_above(rows, dual(ball.p))
    return terms.sum(-1), up(radius + (rows.shape[-1] + 16) * EPS * (radius + np.abs(terms).sum(-1)))


def separated(forms: Forms, cells: Cells, which: Ints, weights: Floats, ball: Ball | None) -> Bools:
    """Farkas: whether this sum of a cell's constraints is negative all over it, so that it is empty.

    A positive weight takes the variable's lower bound and a negative weight its upper bound.
    """
    limit = np.where(weights > 0, cells.lower[which], np.where(weights < 0, cells.upper[which], 0))
    value, half, rows, size = forms.value[which], forms.half[which], forms.rows(which), np.abs(weights)
    total = (weights[:, None, :] @ rows)[:, 0]
    reach = (np.abs(total) * half).sum(-1)
    if ball is not None:
        reach = np.fmin(reach, np.add(*ball_extent(ball, total, forms.origin[which])))
    slack = forms.slack[which]
    magnitude = np.abs(value) + np.abs(limit) + slack + (np.abs(rows) @ half[:, :, None])[..., 0]
    error = up(2 * (weights.shape[1] + 8) * EPS * ((size * magnitude).sum(-1) + np.abs(reach)))
    return (weights * (value - limit) + size * slack).sum(-1) + reach + error < 0

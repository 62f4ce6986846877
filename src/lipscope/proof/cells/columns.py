"""Vectors that travel through a circuit in each cell of a batch, joined by a new one at every free neuron."""

import numpy as np

from lipscope.network.arrays import Bools, Floats, Ints
from lipscope.network.layer import Layer


class Columns:
    """Arrays are (columns, cells, neurons). A cell with fewer columns than the others is padded with zeros."""

    def __init__(self, first: Floats, *, diagonal: bool) -> None:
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

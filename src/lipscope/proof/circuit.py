"""A network on one domain, rewritten as small dense layers of the neurons that still matter there."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lipscope.network.activations.base import Activation
from lipscope.network.activations.piecewise import LINEAR, Piecewise
from lipscope.network.arrays import Floats, Ints
from lipscope.network.layer import Layer, Term
from lipscope.network.maps.dense import Dense
from lipscope.network.rounding import EPS, up
from lipscope.proof.problem import Problem
from lipscope.proof.products import add_bias, enclose
from lipscope.runtime.errors import CertificateError

Ends = tuple[Floats, Floats]


def affine_pieces(activation: Activation, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """The exact slope and offset of each neuron that stays on one linear piece; the slope is NaN for the others."""
    slope, offset = np.full(lower.shape, np.nan), np.zeros(lower.shape)
    if isinstance(activation, Piecewise):
        edges = [-np.inf, *activation.kinks, np.inf]
        for left, right, piece in zip(edges, edges[1:], activation.pieces):
            inside = (left <= lower) & (upper <= right)
            slope, offset = np.where(inside, piece[0], slope), np.where(inside, piece[1], offset)
    return slope, offset


@dataclass(frozen=True)
class Circuit:
    """Its variables are the inputs that can move, and then the kept neurons' pre-activations, layer by layer."""

    layers: list[Layer]  # the input, the kept neurons, and a linear output
    ranges: list[Ends]  # of each layer but the output, over the whole domain
    origins: list[tuple[int, Ints]]  # of the same layers: which neurons of which layer of the problem they hold

    @classmethod
    def of(cls, problem: Problem, ranges: Sequence[Ends], kept: dict[int, Ints]) -> "Circuit":
        """Fold every neuron that is not kept into the maps around it, with the rounding that this causes."""
        origins = [(0, np.flatnonzero(problem.moving)), *sorted(kept.items())]
        starts = np.cumsum([1, *(len(neurons) for _, neurons in origins)])  # row 0 is the constant term
        level = {index: number for number, (index, _) in enumerate(origins)}
        inexact = 16 * max(linear.error for layer in problem.layers for _, linear in layer.terms)
        layers = [Layer((), np.zeros(len(origins[0][1])))]

        def as_layer(z: Floats, error: Floats, feeds: set[int], activation: Activation) -> Layer:
            blocks = [(j, z[starts[j] : starts[j + 1]].T, error[starts[j] : starts[j + 1]].T) for j in sorted(feeds or {0})]
            terms = [Term(j, Dense(w.copy(), inexact, up(np.abs(w) + e / inexact, 2))) for j, w, e in blocks]
            return Layer(tuple(terms), z[0].copy(), activation, bias_error=error[0].copy())

        middle, errors, feeds = [], [], []
        for index, layer in enumerate(problem.layers):
            z, error = np.zeros((2, starts[-1], layer.size))
            slope, offset = np.zeros(layer.size), np.where(problem.moving, 0, problem.domain.lower) if not index else 0
            reads: set[int] = set()
            if index:
                z, error = (np.array(part) for part in enclose(layer, middle, errors))
                z[0], error[0] = add_bias(layer, z[0], error[0])
                slope, offset = affine_pieces(layer.activation, *ranges[index])
                reads = reads.union(*(feeds[source] for source, _ in layer.terms))
            neurons = origins[level[index]][1] if index in level else np.zeros(0, np.int64)
            if index and index in level:
                activation = layer.activation.with_arrays(lambda values, who=neurons: values[who])  # type: ignore[misc]
                layers.append(as_layer(z[:, neurons], error[:, neurons], reads, activation))
                slope[neurons] = offset[neurons] = 0
            if np.isnan(slope).any():
                raise CertificateError("The certificate leaves out a neuron that is not linear on the domain.")
            z *= slope
            z[0] += offset
            errors.append(up(np.abs(slope) * error + 2 * EPS * (np.abs(z) + np.abs(offset) * (index > 0) * _first(z)), 3))
            middle.append(z)
            feeds.append((reads if slope.any() else set()) | ({level[index]} if index in level else set()))
            if index in level:
                z[starts[level[index]] + np.arange(len(neurons)), neurons] = 1
        layers.append(as_layer(middle[-1], errors[-1], feeds[-1], LINEAR))
        ends = [(ranges[index][0][neurons], ranges[index][1][neurons]) for index, neurons in origins]
        ends[0] = problem.domain.lower[problem.moving], problem.domain.upper[problem.moving]
        return cls(layers, ends, origins)

    @property
    def inputs(self) -> int:
        return self.layers[0].size

    @property
    def outputs(self) -> int:
        return self.layers[-1].size

    @cached_property
    def places(self) -> list[slice]:
        """Where each layer lies among the variables, with the outputs after them."""
        ends = np.cumsum([0, *(layer.size for layer in self.layers)]).tolist()
        return [slice(a, b) for a, b in zip(ends, ends[1:])]

    @property
    def variables(self) -> int:
        return self.places[-1].start

    @cached_property
    def bounded(self) -> bool:
        return all(np.isfinite(end).all() for ends in self.ranges for end in ends)


def _first(rows: Floats) -> Floats:
    return (np.arange(len(rows)) == 0)[:, None]

"""Proving in integer arithmetic that a cell has no interior, where rounding cannot tell."""

import math
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from flint import fmpz_mat

from lipscope.network.arrays import Floats, Ints
from lipscope.proof.circuit import Circuit, Ends, affine_pieces
from lipscope.proof.problem import Problem

MAX_ENTRIES = 2**20  # of all the maps together

Scaled = tuple[Any, int]  # an object array of integers, and its common denominator


class ExactRows:
    """A cell's constraints as affine functions of the input, from the model's own unfused weights."""

    def __init__(self, problem: Problem, ranges: list[Ends], circuit: Circuit) -> None:
        self.problem, self.circuit, self.layers = problem, circuit, problem.net.layers
        gated = [[i for i, layer in enumerate(layers) if not layer.is_linear] for layers in (problem.layers, self.layers)]
        self.unfused = {0: 0, **dict(zip(*gated, strict=True))}
        self.ranges = {self.unfused[index]: ranges[index] for index in gated[0]}
        self.homes = [(self.unfused[index], int(j)) for index, neurons in circuit.origins for j in neurons]

    @cached_property
    def _weights(self) -> list[tuple[Scaled, list[Scaled]] | None]:
        """Each layer's bias and maps, or None if they are not known exactly."""
        if sum(math.prod(m.shape) for layer in self.layers for _, m in layer.terms) > MAX_ENTRIES:
            return [None] * len(self.layers)
        maps = [[linear.exact() for _, linear in layer.terms] for layer in self.layers]
        return [
            None if np.any(layer.bias_error) or any(m is None for m in own) else (_scaled(layer.bias), [*map(_scaled, own)])
            for layer, own in zip(self.layers, maps)
        ]

    def pieces(self, lower: Floats, upper: Floats) -> dict[int, tuple[Floats, Floats]]:
        """Each neuron's slope and offset in a batch of cells with these ranges, by unfused layer."""
        ends = {index: np.repeat(np.array(both)[:, None], len(lower), 1) for index, both in self.ranges.items()}
        for (index, neurons), place in zip(self.circuit.origins[1:], self.circuit.places[1:]):
            ends[self.unfused[index]][:, :, neurons] = lower[:, place], upper[:, place]
        return {index: affine_pieces(self.layers[index].activation, *both) for index, both in ends.items()}

    def rows(self, pieces: dict[int, tuple[Floats, Floats]], cell: int, variables: Ints, signs: Floats, limits: Floats) -> Any:
        """The integer rows (g, c) with `g . x + c` proportional to `sign * (variable - limit)`; None if not affine."""
        homes = [self.homes[variable] for variable in variables]
        constant: Scaled = _scaled(-signs * limits)
        arriving: dict[int, Scaled] = {}
        for index in range(max(home for home, _ in homes), -1, -1):
            layer = self.layers[index]
            own = np.zeros((len(homes), layer.size), object)
            for row, (home, neuron) in enumerate(homes):
                if home == index:
                    own[row, neuron] = int(signs[row])
            a: Scaled = own, 1
            if index in arriving:
                above = arriving.pop(index)
                if index in pieces:
                    slope, offset = (part[cell] for part in pieces[index])
                    if above[0][:, np.isnan(slope)].any():
                        return None
                    if offset.any():
                        constant = _add(constant, _times(above, _scaled(offset)))
                    factor, denominator = _scaled(np.where(np.isnan(slope), 0, slope))
                    above = above[0] * factor, above[1] * denominator
                a = _add(a, above)
            used = np.flatnonzero(a[0].any(0))
            if not index or not len(used):
                continue
            if (weights := self._weights[index]) is None:
                return None
            part = a[0][:, used], a[1]
            constant = _add(constant, _times(part, (weights[0][0][used], weights[0][1])))
            for (source, _), (matrix, denominator) in zip(layer.terms, weights[1]):
                passed = _times(part, (matrix[used], denominator))
                arriving[source] = _add(arriving[source], passed) if source in arriving else passed
        moving = self.problem.moving
        if not moving.all():
            constant = _add(constant, _times((a[0][:, ~moving], a[1]), _scaled(self.problem.domain.lower[~moving])))
        common = math.lcm(a[1], constant[1])
        return np.column_stack([a[0][:, moving] * (common // a[1]), constant[0] * (common // constant[1])])


def has_no_interior(rows: Any, strict: Any) -> bool:
    """Whether a positive sum of the constraints `row >= 0` (`> 0` where strict) leaves at most a hyperplane."""
    basis, nullity = fmpz_mat(rows[:, :-1].T.tolist()).nullspace()
    if nullity != 1:
        return False
    weights = np.array([int(basis[i, 0]) for i in range(len(rows))], object)
    weights = weights if (weights >= 0).all() else -weights
    if (weights < 0).any():
        return False
    constant, used = weights @ rows[:, -1], weights > 0
    return bool(constant < 0 or (constant == 0 and (strict[used].any() or rows[used, :-1].any())))


def _scaled(values: Any) -> Scaled:
    if values.dtype != object and (values == (whole := values.astype(np.int64))).all():
        return whole.astype(object), 1
    fractions = [Fraction(value) for value in values.ravel().tolist()]
    common = math.lcm(*{fraction.denominator for fraction in fractions})
    whole = np.array([f.numerator * (common // f.denominator) for f in fractions], object)
    return whole.reshape(values.shape), common


def _times(a: Scaled, b: Scaled) -> Scaled:
    return a[0] @ b[0], a[1] * b[1]


def _add(a: Scaled, b: Scaled) -> Scaled:
    common = math.lcm(a[1], b[1])
    return a[0] * (common // a[1]) + b[0] * (common // b[1]), common

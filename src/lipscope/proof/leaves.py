"""What the leaves of a Lipschitz tree prove.

On a convex domain the constant is the largest Jacobian norm outside any set of measure zero. So cells need not be
convex, and a cell with no interior does not count.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from lipscope.network.arrays import Bools, Floats, Ints
from lipscope.network.domains import Ball
from lipscope.proof.circuit import Circuit, Ends
from lipscope.proof.exact import ExactRows, has_no_interior
from lipscope.proof.loops import loop_bounds
from lipscope.proof.problem import Problem
from lipscope.proof.system import sector
from lipscope.proof.tree import Cells, Evidence, largest_leaf
from lipscope.proof.zonotopes import Forms, cell_ranges, separated

BOUNDED, SEPARATED, DEGENERATE = range(3)  # a leaf's evidence: multipliers, Farkas weights, or their signs alone
MAX_SIGNS = 10  # coordinates whose sign patterns are enumerated


@dataclass(frozen=True)
class Survey:
    """What follows from a batch of cells' constraints."""

    cells: Cells
    lower: Floats
    upper: Floats
    forms: Forms | None
    sectors: list[Ends]  # the hidden layers' slopes

    @property
    def contradictory(self) -> Bools:
        return np.asarray((self.lower > self.upper).any(-1))


class Leaves:
    """The checker for one problem's cells. Each root is the whole domain, seen along one input and output direction."""

    def __init__(self, problem: Problem, ranges: list[Ends], kept: dict[int, Ints]) -> None:
        self.problem, self.circuit = problem, Circuit.of(problem, ranges, kept)
        self.exact = ExactRows(problem, ranges, self.circuit)
        domain = problem.domain
        self.ball = domain if isinstance(domain, Ball) and domain.p < math.inf and problem.moving.all() else None
        self.inlets, self.outlets = views(problem)
        count = math.prod(len(side) for side in (self.inlets, self.outlets) if side is not None)
        ends = np.full((2, self.circuit.variables), math.inf) * [[-1], [1]]
        ends[:, : self.circuit.inputs] = self.circuit.ranges[0]
        self.roots = Cells(np.arange(count), *(np.broadcast_to(end, (count, len(end))) for end in ends))
        self.width = self.circuit.variables + self.circuit.outputs

    def directions(self, root: Ints) -> tuple[Floats | None, Floats | None]:
        """The input and output directions of some roots; None is the whole space."""
        inlet, outlet = np.divmod(root, 1 if self.outlets is None else len(self.outlets))
        return None if self.inlets is None else self.inlets[inlet], None if self.outlets is None else self.outlets[outlet]

    def survey(self, cells: Cells) -> Survey:
        lower, upper, forms = cell_ranges(self.circuit, cells, self.ball)
        hidden = zip(self.circuit.layers[1:-1], self.circuit.places[1:])
        sectors = [sector(*layer.activation.slopes(lower[:, place], upper[:, place])) for layer, place in hidden]
        return Survey(cells, lower, upper, forms, sectors)

    def by_multipliers(self, survey: Survey, which: Ints, data: Any) -> Floats:
        """Bounds for some cells, from the base-2 logarithms of their multipliers' roots."""
        sectors = [(center[which], radius[which]) for center, radius in survey.sectors]
        axes, norms = np.exp2(np.clip(data.astype(np.float64), -1000, 1000)), (self.problem.p, self.problem.q)
        return loop_bounds(self.circuit, sectors, axes, norms, *self.directions(survey.cells.root[which]))

    def are_empty(self, survey: Survey, which: Ints, evidence: Evidence) -> Bools:
        """Whether some cells are proven to have no interior."""
        cells, weights = survey.cells, evidence.data[:, : self.circuit.variables].astype(np.float64)
        empty = survey.contradictory[which]
        rounded = np.flatnonzero(~empty & (evidence.kind == SEPARATED))
        if len(rounded) and survey.forms is not None:
            empty[rounded] = separated(survey.forms, cells, which[rounded], weights[rounded], self.ball)
        if len(exact := np.flatnonzero(~empty & (evidence.kind == DEGENERATE) & weights.any(-1))):
            pieces = self.exact.pieces(survey.lower[which[exact]], survey.upper[which[exact]])
            for number, row in enumerate(exact):
                variables = np.flatnonzero(weights[row])
                signs = np.sign(weights[row, variables])
                limits = np.where(signs > 0, cells.lower[which[row], variables], cells.upper[which[row], variables])
                rows = self.exact.rows(pieces, number, variables, signs, limits) if np.isfinite(limits).all() else None
                empty[row] = rows is not None and has_no_interior(rows, signs > 0)
        return empty

    def bounds(self, cells: Cells, evidence: Evidence) -> Floats:
        """The bound that each cell's evidence proves."""
        survey, bounds = self.survey(cells), np.zeros(len(cells.root))
        bounded, others = np.flatnonzero(evidence.kind == BOUNDED), np.flatnonzero(evidence.kind != BOUNDED)
        if len(bounded):
            bounds[bounded] = self.by_multipliers(survey, bounded, evidence.data[bounded])
        bounds[others] = np.where(self.are_empty(survey, others, evidence.take(others)), 0, math.inf)
        return bounds

    @property
    def batch(self) -> int:
        """How many cells to take at once: enough to hide Python's overhead, and few enough to stay in cache."""
        return int(np.clip(2**23 // (self.width * max(self.width // 4, 32)), 2, 512))


def views(problem: Problem) -> tuple[Floats | None, Floats | None]:
    """Directions in and out such that the p-to-q norm is the largest norm along any of their pairs."""
    inputs, outputs, p, q = int(problem.moving.sum()), problem.layers[-1].size, problem.p, problem.q
    inlets = np.eye(inputs) if p == 1 else None
    if problem.direction is not None:
        inlets = problem.direction[None, problem.moving]
    outlets = np.eye(outputs) if q == math.inf else None
    if inlets is None and outlets is None and min(inputs, outputs) > 1:
        if q == 1 and outputs <= MAX_SIGNS and not (p == math.inf and inputs < outputs):
            outlets = _signs(outputs)
        elif p == math.inf and inputs <= MAX_SIGNS:
            inlets = _signs(inputs)
    return inlets, outlets if outputs > 1 else None


def tree_bound(problem: Problem, ranges: list[Ends], step: dict[str, Any]) -> float:
    """The bound that a certificate's tree proves."""
    leaves = Leaves(problem, ranges, {kept["layer"]: _distinct(kept["neurons"]) for kept in step["kept"]})
    return largest_leaf(step, leaves.roots, leaves.width, leaves.bounds, leaves.batch)


def _signs(size: int) -> Floats:
    return np.array([(1.0, *rest) for rest in product((1.0, -1.0), repeat=size - 1)])


def _distinct(neurons: Ints) -> Ints:
    if neurons.min() < 0 or (np.diff(neurons.astype(np.int64)) <= 0).any():
        raise ValueError("the kept neurons are not in ascending order")
    return neurons

"""Bounding and splitting the cells of a Lipschitz problem."""

import math
from typing import Any

import numpy as np

from lipscope.network.arrays import Backend, Floats, Ints
from lipscope.proof.circuit import Ends, affine_pieces
from lipscope.proof.leaves import BOUNDED, SEPARATED, Leaves, Survey
from lipscope.proof.problem import Problem
from lipscope.proof.system import System, sector
from lipscope.proof.tree import LEAF, Cells, Evidence
from lipscope.runtime.effort import work
from lipscope.search.ascent import Ascent, Balanced, random_state
from lipscope.search.branching import Assessment
from lipscope.search.interior import locate

MAX_VARIABLES = 4000
T = dict(rank=3, sweeps=3, mom=0.4, margin=0.0, boost=2.0, early=0.05, fold=0.5)


def neurons_to_keep(problem: Problem, ranges: list[Ends]) -> dict[int, Ints] | None:
    """The neurons that are not linear on the domain, and the live ones too if folding them would add more than it saves."""
    layers = problem.layers
    slopes = {i: affine_pieces(layer.activation, *ranges[i])[0] for i, layer in enumerate(layers) if not layer.is_linear}
    free = {index: np.flatnonzero(np.isnan(slope)) for index, slope in slopes.items()}
    live = {index: np.flatnonzero(slope != 0) for index, slope in slopes.items()}
    inputs, counts = int(problem.moving.sum()), [sum(map(len, chosen.values())) for chosen in (free, live)]
    if not 0 < counts[0] or (inputs + counts[0]) > MAX_VARIABLES:
        return None
    fold = counts[0] < T["fold"] * counts[1] or inputs + counts[1] > MAX_VARIABLES
    return {index: neurons for index, neurons in (free if fold else live).items() if len(neurons)}


class LipschitzBrancher:
    """A cell's state is its parent's ascent, a point in the parent, and how well splitting inputs has gone."""

    def __init__(self, leaves: Leaves, rng: np.random.Generator) -> None:
        self.leaves, self.circuit = leaves, leaves.circuit
        self.roots, self.batch = leaves.roots, leaves.batch
        layers = self.circuit.layers
        slopes = [sector(*layer.activation.slopes(*ends)) for layer, ends in zip(layers, self.circuit.ranges)]
        ones = np.ones(self.circuit.outputs)
        whole = System(layers, [*(center for center, _ in slopes), ones], [*(radius for _, radius in slopes), 0 * ones])
        self.balanced, self.cost = Balanced.of(whole, Backend(), rng), whole.cost
        self.rank = T["rank"]
        self.state_size = self.rank * leaves.width + self.circuit.inputs + 2
        lower, upper = self.circuit.ranges[0]
        self.origin = lower / 2 + upper / 2 if self.circuit.bounded else np.zeros(len(lower))

    def assess(self, cells: Cells, state: Any, enough: float, rng: np.random.Generator) -> Assessment:
        leaves, count, size = self.leaves, len(cells.root), self.circuit.inputs
        survey, everyone = leaves.survey(cells), np.arange(count)
        vectors, point, record = np.split(state, [-size - 2, -2], axis=1)
        ascent = self._ascend(survey, vectors.reshape(count, self.rank, -1).transpose(1, 0, 2), rng)
        data = self._logarithms(ascent, survey)
        bound = leaves.by_multipliers(survey, everyone, data)
        evidence = Evidence(np.full(count, BOUNDED, np.uint8), data)
        empty = survey.contradictory
        evidence.kind[empty], evidence.data[empty] = SEPARATED, 0
        free = sum(np.count_nonzero(radius, axis=1) for _, radius in survey.sectors)
        point = point + self.origin
        gated = np.isfinite(cells.lower[:, size:]).any(-1) | np.isfinite(cells.upper[:, size:]).any(-1)
        if survey.forms:
            point[~gated] = survey.forms.origin[~gated]
        unsure = np.flatnonzero((bound > enough) & ~empty & (gated | bool(leaves.ball)))
        if len(unsure):
            point[unsure], empty[unsure], shown = locate(leaves, survey, unsure, point[unsure], free[unsure] == 0)
            proven = empty[unsure]
            evidence.kind[unsure[proven]], evidence.data[unsure[proven]] = shown.take(proven)
        bound[empty] = 0
        variable, threshold, record = self._choose(survey, ascent, record)
        vectors = ascent.state().transpose(1, 0, 2).reshape(count, -1)
        state = np.nan_to_num(np.concatenate([vectors, point - self.origin, record], 1).astype(np.float32), posinf=0, neginf=0)
        live = bound > enough
        columns = size + free.max()
        cost = work(count * (2 * columns + 20) * self.cost, count * (leaves.width * (8 * columns + 300) + 6 * free.max() ** 2))
        cost += work(calls=350 * len(self.circuit.layers) + 12 * free.max() + 300 + 25 * len(unsure) + 100 * empty[unsure].sum())
        if DEBUG: print(count, free.mean(), free.max(), np.median((bound/ascent.estimate)[~empty]), np.max((bound/ascent.estimate)[~empty], initial=0), (variable<size).mean(), empty.mean(), bound.max())
        return Assessment(bound, evidence, variable, threshold, state, point[live] if live.any() else None, cost)

    def _ascend(self, survey: Survey, vectors: Any, rng: np.random.Generator) -> Ascent:
        problem, cold = self.leaves.problem, ~vectors.any((0, 2))
        noise = random_state(self.circuit.layers, self.rank, rng, (1,))
        ones = np.ones((1, self.circuit.outputs))
        center, radius = ([ones, *parts, last] for parts, last in zip(zip(*survey.sectors), (ones, 0 * ones)))
        inlet, outlet = self.leaves.directions(survey.cells.root)
        norms = max(problem.p, 2), min(problem.q, 2)
        ascent = Ascent(self.balanced, center, radius, *norms, vectors + 0.05 * noise, inlet=inlet, outlet=outlet)
        ascent.sweep(30 if cold.all() else 8 if cold.any() else T["sweeps"], T["mom"])
        return ascent

    def _logarithms(self, ascent: Ascent, survey: Survey) -> Any:
        """The multipliers as a leaf stores them."""
        (entry, *hidden, _), leaving = ascent.axes()
        data = np.zeros((len(entry), self.leaves.width), np.float32)
        data[:, : entry.shape[1]] = np.log2(entry)
        for level, (axes, place, (_, radius)) in enumerate(zip(hidden, self.circuit.places[1:], survey.sectors), 1):
            data[:, place] = np.where(radius > 0, np.log2(axes) + T["margin"] * level / len(hidden), 0)
        data[:, self.circuit.variables :][:, : leaving.shape[1]] = np.log2(leaving * ascent.estimate[:, None])
        return np.nan_to_num(data, posinf=0, neginf=0)

    def _choose(self, survey: Survey, ascent: Ascent, record: Any) -> tuple[Ints, Floats, Any]:
        """Split the neuron or the input that is expected to remove the most uncertainty."""
        circuit, count = self.circuit, len(survey.lower)
        gains, preference = np.zeros((count, circuit.variables)), np.ones(count)
        total = np.zeros(count)
        for index, impact in ascent.impacts().items():
            place, layer = circuit.places[index], circuit.layers[index]
            impact = np.where(survey.sectors[index - 1][1] > 1e-12, np.nan_to_num(impact) + 1e-30, 0)
            gains[:, place] = impact * preference[:, None] * (T["boost"] if layer.activation.kinks else 0.5)
            preference = np.where(impact.any(-1), preference * T["early"], preference)
            total += impact.sum(-1)
            if survey.forms:
                sizes = np.abs(survey.forms.generators[index - 1])
                gains[:, : circuit.inputs] += np.einsum("icn,cn->ci", sizes, impact / (sizes.sum(0) + 1e-300)) / 2
        # Where kinks meet, halving an input changes nothing, so such splits lose credit until a gate is split.
        credit = np.where((record[:, 0] > 0) & (total > 0.98 * record[:, 0]), record[:, 1] + 1, record[:, 1] / 2)
        gains[:, : circuit.inputs] *= 0.8 ** np.maximum(credit - 2, 0)[:, None]
        variable = gains.argmax(-1)
        everyone = np.arange(count)
        lower, upper = survey.lower[everyone, variable], survey.upper[everyone, variable]
        threshold = lower / 2 + upper / 2
        for layer, place in zip(circuit.layers[1:-1], circuit.places[1:]):
            if len(here := np.flatnonzero((place.start <= variable) & (variable < place.stop))):
                neurons = variable[here] - place.start
                activation = layer.activation.with_arrays(lambda values, who=neurons: values[who])  # type: ignore[misc]
                threshold[here] = _cut(activation, lower[here], upper[here])
        useful = (gains[everyone, variable] > 0) & (lower < threshold) & (threshold < upper)
        return np.where(useful, variable, LEAF), np.where(useful, threshold, 0), np.stack([total, credit], 1)


def _cut(activation: Any, lower: Floats, upper: Floats) -> Floats:
    """Where to split a neuron's range: at a kink, or where the slope ranges of the two sides are smallest."""
    left, right = np.maximum(lower, np.minimum(upper, 0) * 2 - 3), np.minimum(upper, np.maximum(lower, 0) * 2 + 3)
    grid = left + (right - left) * np.array([0.5, 0.35, 0.65, 0.2, 0.8])[:, None]
    spans = [np.diff(activation.slopes(*np.broadcast_arrays(*ends)), axis=0)[0] for ends in ((lower, grid), (grid, upper))]
    threshold = np.take_along_axis(grid, (spans[0] ** 2 + spans[1] ** 2).argmin(0)[None], 0)[0]
    for kink in activation.kinks:
        threshold = np.where((lower < kink) & (kink < upper), kink, threshold)
    return threshold


DEBUG = False

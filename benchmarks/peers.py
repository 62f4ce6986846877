"""Other ways to the same numbers. The tests use them as independent truth too."""

from itertools import pairwise

import numpy as np


def he_layers(sizes, seed=0, bias_scale=0.0):
    """Random weights and biases that keep the size of a signal."""
    rng = np.random.default_rng(seed)
    weights = [rng.standard_normal((rows, columns)) * np.sqrt(2 / columns) for columns, rows in pairwise(sizes)]
    return weights, [bias_scale * rng.standard_normal(len(weight)) for weight in weights]


def sdp_optimum(weights, p=2, solver="SCS", **options):
    """To the 2-norm: LipSDP-Neuron (Fazlyab et al., 2019) for p = 2, and GeoLIP (Wang et al., 2022) for p = inf."""
    import cvxpy as cp

    sizes = [weight.shape[1] for weight in weights]
    entry = cp.Variable(nonneg=True) if p == 2 else cp.Variable(sizes[0], nonneg=True)
    multipliers = [cp.diag(cp.Variable(size, nonneg=True)) for size in sizes[1:]]
    blocks = [[np.zeros((rows, columns)) for columns in sizes] for rows in sizes]
    blocks[0][0] = entry * np.eye(sizes[0]) if p == 2 else cp.diag(entry)
    for index, (weight, multiplier) in enumerate(zip(weights, multipliers), 1):
        blocks[index][index] = 2 * multiplier
        blocks[index][index - 1], blocks[index - 1][index] = -multiplier @ weight, -weight.T @ multiplier
    blocks[-1][-1] = blocks[-1][-1] - weights[-1].T @ weights[-1]
    problem = cp.Problem(cp.Minimize(cp.sum(entry)), [cp.bmat(blocks) >> 0])
    return float(np.sqrt(problem.solve(solver=solver, **options)))


class _Program:
    """A mixed-integer program under construction. A term is a pair: variable indices and their coefficients."""

    def __init__(self):
        self.lower, self.upper, self.integral, self.rows = [], [], [], []

    def variables(self, lower, upper, integral=False):
        first = len(self.lower)
        self.lower += list(lower)
        self.upper += list(upper)
        self.integral += [integral] * len(lower)
        return np.arange(first, len(self.lower))

    def require(self, lower, upper, *terms):
        self.rows.append((lower, upper, terms))

    def affine(self, weight, bias, inputs):
        """New variables for weight @ inputs + bias, with interval bounds."""
        lower, upper = np.array(self.lower)[inputs], np.array(self.upper)[inputs]
        middle, reach = weight @ (lower + upper) / 2 + bias, np.abs(weight) @ (upper - lower) / 2
        outputs = self.variables(middle - reach, middle + reach)
        for output, row, shift in zip(outputs, weight, bias + 0 * middle):
            self.require(shift, shift, (output, 1), (inputs, -row))
        return outputs

    def gated(self, values, gates):
        """New variables for values * gates, where the gates are 0 or 1."""
        lower, upper = np.array(self.lower)[values], np.array(self.upper)[values]
        outputs = self.variables(np.minimum(lower, 0), np.maximum(upper, 0))
        for output, value, gate, low, high in zip(outputs, values, gates, lower, upper):
            self.require(-np.inf, 0, (output, 1), (gate, -high))
            self.require(0, np.inf, (output, 1), (gate, -low))
            self.require(-np.inf, -low, (output, 1), (value, -1), (gate, -low))
            self.require(-high, np.inf, (output, 1), (value, -1), (gate, -high))
        return outputs

    def relu(self, values):
        """New variables for relu(values), and their gates."""
        lower, upper = np.array(self.lower)[values], np.array(self.upper)[values]
        gates = self.variables(lower > 0, upper > 0, integral=True)
        outputs = self.gated(values, gates)
        for output, value in zip(outputs, values):
            self.lower[output] = 0
            self.require(0, np.inf, (output, 1), (value, -1))
        return outputs, gates


def lipmip(weights, biases, lower, upper, seconds=120):
    """LipMIP's formulation on HiGHS: one output's constant in the max-norm on a box, as a bracket."""
    from scipy.optimize import Bounds, LinearConstraint, milp

    program, gates = _Program(), []
    signal = program.variables(lower, upper)
    for weight, bias in zip(weights[:-1], biases):
        signal, gate = program.relu(program.affine(weight, bias, signal))
        gates.append(gate)
    gradient = program.variables(weights[-1][0], weights[-1][0])
    for weight, gate in zip(weights[-2::-1], gates[::-1]):
        gradient = program.affine(weight.T, 0.0, program.gated(gradient, gate))
    positive = program.relu(gradient)[0]
    objective = np.zeros(len(program.lower))
    objective[positive], objective[gradient] = -2, 1  # |g| = 2 relu(g) - g
    matrix = np.zeros((len(program.rows), len(objective)))
    for row, (_, _, terms) in zip(matrix, program.rows):
        for indices, coefficients in terms:
            row[indices] += coefficients
    low, high, _ = zip(*program.rows)
    result = milp(
        objective,
        constraints=LinearConstraint(matrix, low, high),
        integrality=program.integral,
        bounds=Bounds(program.lower, program.upper),
        options={"time_limit": seconds, "mip_rel_gap": 1e-6},
    )
    return -result.fun, -result.mip_dual_bound

"""The truth about tiny networks, by exhaustive enumeration in rational arithmetic."""

from fractions import Fraction
from itertools import product

import mpmath
import numpy as np

exact = np.frompyfunc(Fraction, 1, 1)


def has_interior(rows):
    """Whether `row . v > 0` for all rows has a solution, by Fourier-Motzkin elimination."""
    for column in range(len(rows[0]) if len(rows) else 0):
        above, below = ([row / abs(row[column]) for row in rows if sign * row[column] > 0] for sign in (1, -1))
        rows = [row for row in rows if row[column] == 0] + [a + b for a in above for b in below]
        rows = [np.array(row, object) for row in {tuple(row) for row in rows}]
    return not len(rows)


def jacobians(weights, biases, lower=None, upper=None):
    """The exact Jacobian of every linear piece of a ReLU network that has an interior in the box."""
    size = weights[0].shape[1]
    eye = exact(np.eye(size + 1))
    faces = [eye[-1]]
    if lower is not None:
        faces += [eye[i] - Fraction(side) * eye[-1] for i, side in enumerate(lower) if np.isfinite(side)]
        faces += [Fraction(side) * eye[-1] - eye[i] for i, side in enumerate(upper) if np.isfinite(side)]
    pieces = [(eye[:-1], faces)]
    for depth, (weight, bias) in enumerate(zip(weights, biases), 1):
        pieces = [(exact(weight) @ h + np.outer(exact(bias), eye[-1]), rows) for h, rows in pieces]
        for neuron in range(len(weight) if depth < len(weights) else 0):
            off = exact(1.0 * (np.arange(len(weight)) != neuron))[:, None]
            both = [
                (z * off if sign < 0 else z, [*rows, sign * z[neuron]] if z[neuron].any() else rows)
                for z, rows in pieces
                for sign in ((1, -1) if z[neuron].any() else (1,))
            ]
            pieces = [(z, rows) for z, rows in both if has_interior(rows)]
    return [z[:, :-1] for z, _ in pieces]


def operator_norm(matrix, p, q):
    """For the norms where it has a formula."""
    matrix = np.array(matrix, float)
    dual = np.inf if p == 1 else 1 if p == np.inf else p / (p - 1)
    if p == 1 or matrix.shape[1] == 1:
        return np.linalg.norm(matrix, q, axis=0).max()
    if q == np.inf or len(matrix) == 1:
        return np.linalg.norm(matrix, dual, axis=1).max()
    if p == np.inf:
        return max(np.linalg.norm(matrix @ signs, q) for signs in product((1, -1), repeat=matrix.shape[1]))
    if q == 1:
        return operator_norm(matrix.T, np.inf, dual)
    assert p == q == 2
    return np.linalg.norm(matrix, 2)


def precise_norm(matrix):
    """The 2-norm of a matrix of Fractions, to 60 digits."""
    with mpmath.workdps(60):
        entries = mpmath.matrix([[mpmath.mpf(x.numerator) / x.denominator for x in row] for row in matrix])
        return max(mpmath.svd_r(entries, compute_uv=False))


def ratio(net, witness, p=2, q=None, outputs=slice(None)):
    """What a user sees on evaluating the pair."""
    change = (net(witness.x) - net(witness.y))[outputs]
    return np.linalg.norm(change, q or p) / np.linalg.norm((witness.x - witness.y).ravel(), p)

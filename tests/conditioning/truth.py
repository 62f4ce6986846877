"""Answers worked out without lipscope."""

from fractions import Fraction

import numpy as np

import lipscope as ls

QUICK = {"budget": 0.1, "workers": 1}


def relu_layer(A, b=None):
    return lambda x: np.maximum(x @ np.transpose(A) + (0 if b is None else b), 0)


def ratios(f, x, y):
    return np.linalg.norm(f(x) - f(y), axis=-1) / np.linalg.norm(x - y, axis=-1)


def exact(values):
    return np.frompyfunc(Fraction, 1, 1)(np.asarray(values, float))


def exact_squared_ratio(A, b, witness):
    x, y = exact(witness.x), exact(witness.y)
    change = np.maximum(exact(A) @ x + exact(b), 0) - np.maximum(exact(A) @ y + exact(b), 0)
    return (change @ change) / ((x - y) @ (x - y))


def plane_patterns(A):
    """Without a bias, the least and largest singular value over the sectors of the plane."""
    kinks = np.sort((np.arctan2(A[:, 1], A[:, 0])[:, None] + [np.pi / 2, -np.pi / 2]).ravel() % (2 * np.pi))
    middles = (kinks + np.append(kinks[1:], kinks[0] + 2 * np.pi)) / 2
    values = np.array([np.linalg.svd(A * (A @ [np.cos(t), np.sin(t)] > 0)[:, None])[1] for t in middles])
    return values[:, 1].min(), values[:, 0].max()


def sweep(f, points):
    """The least and largest ratio over all pairs of the points."""
    first, second = np.triu_indices(len(points), 1)
    outputs = f(points)
    found = np.linalg.norm(outputs[first] - outputs[second], axis=1)
    found /= np.linalg.norm(points[first] - points[second], axis=1)
    return found.min(), found.max()


def verified(result, f=None):
    """Check the certificate, and evaluate both pairs again."""
    claim = ls.check(result.network, result.certificate)
    assert ((result.U.lower, result.U.upper), (result.L.lower, result.L.upper)) == (claim.U, claim.L)
    assert claim.injective is result.injective
    for bracket in (result.U, result.L, result.beta):
        assert 0 <= bracket.lower <= bracket.upper
    if f is not None:
        steep, flat = (ratios(f, side.witness.x, side.witness.y) for side in (result.U, result.L))
        assert result.U.lower * (1 - 1e-7) <= steep <= result.U.upper * (1 + 1e-7)
        assert result.L.lower * (1 - 1e-7) <= flat <= result.L.upper * (1 + 1e-7) + 1e-10 * result.U.upper
    return result


def holds(bracket, value, within=2e-3):
    """Whether the bracket holds the value, and is narrow."""
    inside = bracket.lower <= value * (1 + 1e-12) and value * (1 - 1e-12) <= bracket.upper
    return inside and bracket.upper - bracket.lower <= within * value

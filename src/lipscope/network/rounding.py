"""Bounds on float64 rounding. docs/methods.md derives the constants."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import eigsh

from lipscope.network.arrays import Floats
from lipscope.runtime.threads import one_blas_thread

EPS = 2.0**-52  # twice the unit roundoff, so n * EPS covers n operations with room for second-order terms
TINY = 2.0**-960  # covers all the underflow of any one step


def up(value: Any, operations: float = 1) -> Any:
    """Bound from above a nonnegative quantity that was computed in so many operations, with no cancellation."""
    return value * (1 + (operations + 1) * EPS) + TINY


def down(value: Any, operations: float = 1) -> Any:
    """Bound from below a nonnegative quantity that was computed in so many operations, with no cancellation."""
    return np.maximum(value * (1 - (operations + 1) * EPS) - TINY, 0.0)


def power_of_two(value: Any) -> Any:
    """The power of two just above |value|, and 1 for 0. Scaling by it is exact."""
    return np.ldexp(1.0, np.minimum(np.frexp(value)[1], 1023))


def largest_eigenvalue(symmetric: Floats) -> Floats:
    """Bound from above the top eigenvalue of symmetric or Hermitian matrices (..., n, n) with entries near 1.

    An eigensolver proposes t, and a Cholesky factorisation of t I - X proves it.
    """
    n = symmetric.shape[-1]
    if not (finite := np.asarray(np.isfinite(symmetric).all((-2, -1)))).all():
        return np.where(finite, largest_eigenvalue(np.where(finite[..., None, None], symmetric, 0)), np.inf)
    size = np.abs(symmetric).sum(-1).max(-1)
    if n == 1 or not size.any():
        return up(size, n)
    if symmetric.ndim == 2 and n > 400:
        start = np.random.default_rng(0).standard_normal(n)
        with one_blas_thread(n < 2000):  # it alternates between SciPy's BLAS and NumPy's, whose threads would fight
            guess = eigsh(symmetric, 1, which="LA", v0=start, tol=1e-10, return_eigenvectors=False)[0]
    else:
        guess = np.linalg.eigvalsh(symmetric)[..., -1]
    diagonal = np.arange(n)
    for margin in (8 * n * EPS, 1e-9, 1e-6, 1e-3):
        shift = guess + margin * size + 2.0**-500
        gap = -symmetric
        gap[..., diagonal, diagonal] += np.asarray(shift)[..., None]
        try:
            if np.isfinite(np.linalg.cholesky(gap)).all():
                trace = np.trace(gap, axis1=-2, axis2=-1).real
                return shift + 2 * (n + 4) * EPS * (trace + np.abs(shift))
        except np.linalg.LinAlgError:
            continue
    return up(size, n)


def spectral_norm(matrix: Any) -> Floats:
    """Bound from above the largest singular value of real or complex matrices (..., m, n)."""
    if matrix.shape[-2] > matrix.shape[-1]:
        matrix = matrix.mT
    unit = power_of_two(np.abs(matrix).max((-2, -1), keepdims=True))
    scaled = matrix / unit
    gram = scaled @ (scaled.conj() if np.iscomplexobj(scaled) else scaled).mT
    error = 2 * (matrix.shape[-1] + 2) * EPS * np.trace(gram, axis1=-2, axis2=-1).real
    return up(np.sqrt(largest_eigenvalue(gram) + error) * unit[..., 0, 0], 3)

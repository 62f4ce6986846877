"""What the studies of a single layer share."""

from collections.abc import Callable

import numpy as np

from lipscope.network.arrays import Floats
from lipscope.theory.draws import sampler

POPULATION = 64


def random_layer(m: int, n: int, weights: str, seed: int) -> Floats:
    """An m x n matrix of the given law."""
    return sampler(weights)(np.random.default_rng([seed, m, n]), (m, n))


def worst_pair(score: Callable[[Floats, Floats], Floats], n: int, steps: int, seed: int) -> float:
    """The largest `score(x, y)` that differential evolution finds in the cube [-1, 1]^n; it takes batches.

    The witness search climbs only ratios of distances, and these scores are gaps to a formula.
    """
    from scipy.optimize import differential_evolution

    rng = np.random.default_rng([seed, 2])
    result = differential_evolution(
        lambda pairs: -score(pairs[:n].T, pairs[n:].T),
        [(-1, 1)] * (2 * n),
        init=rng.uniform(-1, 1, (POPULATION, 2 * n)),
        maxiter=steps,
        tol=0,
        polish=False,
        vectorized=True,
        updating="deferred",
        rng=rng,
    )
    return float(-result.fun)

"""Bounds that multiply along the graph: operator norms, and the entries' magnitudes."""

import math

import numpy as np

from lipscope.network.arrays import Floats
from lipscope.network.layer import Layer
from lipscope.network.norms import dual, inclusion, norm_above
from lipscope.network.rounding import EPS, up
from lipscope.proof.system import System


def norm_product(system: System, p: float, q: float, *, tight: bool) -> float:
    """The product of the layers' norms. Without `tight`, 2-norms are bounded without factorising anything."""
    norms = [np.ones(3)]
    for layer, gain in zip(system.layers[1:], system.gain[1:]):
        total = sum(norms[s] * (m.sums[0], m.norm if tight else m.quick_norm, m.sums[1]) for s, m in layer.terms)
        total = up(total * gain.max(), len(layer.terms) + 3)
        if layer.shortcut:
            total = np.minimum(total, up(norms[layer.shortcut.source] * layer.shortcut[1:], 4))
        norms.append(np.nan_to_num(total, nan=math.inf, posinf=math.inf))
    one, two, most = norms[-1]

    def through(r: float) -> float:
        same = interpolate(one, two, 2 - 2 / r) if r <= 2 else interpolate(two, most, 1 - 2 / r)
        return float(up(inclusion(system.inputs, p, r) * same * inclusion(system.outputs, r, q), 2))

    return min(through(r) for r in {1.0, 2.0, math.inf, p, q})


def interpolate(first: float, second: float, weight: float) -> float:
    """first^(1 - weight) second^weight, rounded up even if the weight is a few roundings off."""
    if weight in (0, 1):
        return second if weight else first
    return float(up(first ** (1 - weight) * second**weight, 8192))


def entrywise(system: System, p: float, q: float) -> float:
    """Interval propagation of the Jacobian, from the narrower side."""
    if system.inputs > system.outputs:
        system, p, q = system.transposed, dual(q), dual(p)
    middle, error = [np.eye(system.inputs)], [np.zeros((system.inputs, system.inputs))]
    for layer, center, radius in zip(system.layers[1:], system.center[1:], system.radius[1:]):
        z, lost = enclose(layer, middle, error)
        middle.append(center * z)
        error.append(up((np.abs(center) + radius) * lost + (radius + EPS * np.abs(center)) * np.abs(z), 5))
    return float(entry_norm(up(np.abs(middle[-1]) + error[-1]).T, p, q))


def enclose(layer: Layer, middle: list[Floats], error: list[Floats]) -> tuple[Floats, Floats]:
    """A layer's linear part and its error, given the earlier layers' outputs within `error` of `middle`."""
    summing = len(layer.terms) * EPS
    lost = sum(m.spread(error[s] + (m.error + summing) * np.abs(middle[s])) for s, m in layer.terms)
    return layer.linear_part(middle), up(lost, len(layer.terms) + 3)


def add_bias(layer: Layer, z: Floats, error: Floats) -> tuple[Floats, Floats]:
    """Complete `enclose` to the pre-activation."""
    z = z + layer.bias
    return z, up(error + layer.bias_error + EPS * np.abs(z), 3)


def entry_norm(sizes: Floats, p: float, q: float) -> Floats:
    """Bound the p-to-q norm of matrices (..., m, n) from their entries' sizes; exact for one row or column."""
    by_rows, by_columns = norm_above(norm_above(sizes, dual(p)), q), norm_above(norm_above(sizes.mT, q), dual(p))
    return np.nan_to_num(np.minimum(by_rows, by_columns), nan=math.inf, posinf=math.inf)



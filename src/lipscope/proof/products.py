"""Bounds that multiply along the graph: operator norms, and the entries' magnitudes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lipscope.network.arrays import Floats
from lipscope.network.layer import Layer
from lipscope.network.maps.base import LinearMap
from lipscope.network.norms import dual, inclusion, norm_above
from lipscope.network.rounding import EPS, up
from lipscope.proof.system import Ends, System


def norm_product(system: System, p: float, q: float, two_norm: Callable[[LinearMap], float]) -> float:
    """The product of the layers' norms, given a bound on each map's 2-norm."""
    norms = [np.ones(3)]
    for layer, gain in zip(system.layers[1:], system.gain[1:]):
        total = sum(norms[s] * (m.sums[0], two_norm(m), m.sums[1]) for s, m in layer.terms)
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
    middle, error = interval_pass(system.layers, np.eye(system.inputs), system.center, system.radius)[1]
    return float(entry_norm(up(np.abs(middle) + error).T, p, q))


def interval_pass(
    layers: Sequence[Layer], start: Floats, center: Sequence[Floats], radius: Sequence[Floats]
) -> tuple[list[Ends], Ends]:
    """The derivatives along the `start` vectors as middles and errors: of each pre-activation, and of the output."""
    middle, error = [start], [np.zeros_like(start)]
    before = [(middle[0], error[0])]
    for layer, c, r in zip(layers[1:], center[1:], radius[1:]):
        z, lost = enclose(layer, middle, error)
        before.append((z, lost))
        middle.append(c * z)
        error.append(sloped_error(z, lost, c, r))
    return before, (middle[-1], error[-1])


def sloped_error(z: Floats, error: Floats, center: Floats, radius: Floats) -> Floats:
    """The error of `center * z`, where the true slope is within `radius` of the centre."""
    return up((np.abs(center) + radius) * error + (radius + EPS * np.abs(center)) * np.abs(z), 5)


def enclose(layer: Layer, middle: Sequence[Floats], error: Sequence[Any]) -> tuple[Floats, Floats]:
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

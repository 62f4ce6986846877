"""The proof steps that bound a whole system. docs/certificate.md lists their fields.

Each also holds for the same matrices acting on complex vectors, which interpolation needs.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lipscope.network.arrays import Floats
from lipscope.network.norms import dual, exponent, inclusion
from lipscope.network.rounding import EPS, up
from lipscope.proof.ellipsoid import ellipsoid_norm, enclose_outputs
from lipscope.proof.products import entrywise, interpolate, norm_product
from lipscope.proof.system import System
from lipscope.runtime.errors import CertificateError

Step = dict[str, Any]


def verify(step: Step, system: System, p: float, q: float) -> float:
    """The bound on the p-to-q norm of the system's matrices that a step proves; infinity if it proves none."""
    if step["kind"] not in RULES:
        raise CertificateError(f"Unknown proof step {step['kind']!r}. Upgrade lipscope to check this certificate.")
    bound = RULES[step["kind"]](step, system, p, q)
    return bound if bound >= 0 else math.inf


def row_bounds(axes: Floats, system: System, p: float) -> Floats:
    """The bound that one set of multipliers proves for each single output."""
    ellipsoid = enclose_outputs(system, _by_layer(axes, system), p)
    return np.full(system.outputs, math.inf) if ellipsoid is None else ellipsoid.extent()


def chained(bounds: Sequence[float]) -> float:
    """The bound on a composition."""
    total = 1.0
    for bound in bounds:
        total = float(up(total * bound))
    return total


def interpolated(step: Step, bounds: Sequence[float], system: System, p: float, q: float) -> float:
    """The Riesz-Thorin bound between a step's two ends, carried to p and q by the inclusions of norms."""
    weight = float(step["weight"])
    if not 0 <= weight <= 1:
        return math.inf
    first, second = step["ends"]
    a, b = ((1 - weight) / exponent(first[key]) + weight / exponent(second[key]) for key in "pq")
    carried = inclusion(system.inputs, p, 1 / a if a else math.inf) * inclusion(
        system.outputs, 1 / b if b else math.inf, q
    )
    return float(up(interpolate(bounds[0], bounds[1], weight) * carried * (1 + 256 * EPS)))


def _norms(step: Step, system: System, p: float, q: float) -> float:
    return norm_product(system, p, q, lambda linear: linear.norm if step["tight"] else linear.quick_norm)


def _ellipsoid(step: Step, system: System, p: float, q: float) -> float:
    ellipsoid = enclose_outputs(system, _by_layer(step["axes"], system), p)
    output_axes = _positive(step["output_axes"], system.outputs)
    return math.inf if ellipsoid is None else ellipsoid_norm(ellipsoid, output_axes, q)


def _rows(step: Step, system: System, p: float, q: float) -> float:
    best = np.min([row_bounds(axes, system, p) for axes in step["axes"]], axis=0)
    return float(up(best.max() * inclusion(system.outputs, math.inf, q)))


def _interpolation(step: Step, system: System, p: float, q: float) -> float:
    bounds = [verify(end["proof"], system, exponent(end["p"]), exponent(end["q"])) for end in step["ends"]]
    return interpolated(step, bounds, system, p, q)


def _chain(step: Step, system: System, p: float, q: float) -> float:
    cuts, norms = [0, *step["cuts"], len(system.layers) - 1], [p, *map(exponent, step["norms"]), q]
    parts = zip(step["parts"], cuts[:-1], cuts[1:], norms[:-1], norms[1:], strict=True)
    return chained([verify(part, system.part(start, stop), r, s) for part, start, stop, r, s in parts])


def _by_layer(axes: Floats, system: System) -> list[Floats]:
    sizes = [layer.size for layer in system.layers]
    return np.split(_positive(axes, sum(sizes)), np.cumsum(sizes)[:-1])


def _positive(values: Floats, size: int) -> Floats:
    values = np.asarray(values, np.float64)
    if values.shape != (size,) or not ((values > 0) & (values < math.inf)).all():
        raise CertificateError(f"The certificate should hold {size} positive multipliers here, and does not.")
    return values


RULES: dict[str, Callable[[Step, System, float, float], float]] = {
    "zero": lambda step, system, p, q: 0.0 if system.vanishes else math.inf,
    "norms": _norms,
    "entrywise": lambda step, system, p, q: entrywise(system, p, q),
    "transposed": lambda step, system, p, q: verify(step["proof"], system.transposed, dual(q), dual(p)),
    "ellipsoid": _ellipsoid,
    "rows": _rows,
    "interpolation": _interpolation,
    "chain": _chain,
}

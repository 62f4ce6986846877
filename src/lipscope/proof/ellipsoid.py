"""The LipSDP bound, checked layer by layer by propagating an ellipsoid that holds every increment."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import blas, lapack

from lipscope.network.arrays import Floats
from lipscope.network.norms import norm_above
from lipscope.network.rounding import EPS, largest_eigenvalue, power_of_two, up
from lipscope.proof.system import System
from lipscope.runtime.threads import one_blas_thread

FLOOR = 2.0**-500  # on the diagonal, in units where it is at most about 1, this covers underflow


class Ellipsoid:
    """The set {unit * (X^1/2 u) : |u| <= 1}, over the latest layer and the earlier ones that are still to be read.

    Any larger X also holds the increments, so each step adds a bound on its own rounding to the diagonal.
    """

    def __init__(self, system: System, axes: Floats) -> None:
        self.system, self.unit = system, axes
        self.places = {0: slice(0, len(axes))}
        self.latest = self.places[0]
        self.X: Floats | None = None  # the identity

    @property
    def shape(self) -> Floats:
        if self.X is None:
            self.X = np.eye(len(self.unit))
        return self.X

    def extent(self) -> Floats:
        """How far each coordinate can reach."""
        return self.unit if self.X is None else up(np.sqrt(self.X.diagonal()) * self.unit, 2)

    def advance(self, index: int) -> None:
        """Append layer `index`'s linear part, and forget the layers that nothing later reads."""
        layer, places, unit = self.system.layers[index], self.places, self.unit
        kept = [source for source in places if self.system.last_reader[source] > index]
        extent = self.extent()
        reach = layer.spread({source: extent[place] for source, place in places.items()})
        new_unit = power_of_two(reach)

        def mapped(rows: Floats) -> Floats:
            return layer.linear_part({s: rows[:, places[s]] * unit[places[s]] for s, _ in layer.terms}) / new_unit

        if self.X is None and not kept and unit.max() < 2.0**100:
            factor = sum(linear.matrix() for _, linear in layer.terms) * unit / new_unit[:, None]
            cross, block = factor.T, factor @ factor.T
        else:
            cross = mapped(self.shape)
            block = mapped(cross.T)
            block = (block + block.T) / 2
        rows = np.r_[(*(places[source] for source in kept), slice(0))]
        if kept:
            block = np.block([[self.shape[np.ix_(rows, rows)], cross[rows]], [cross[rows].T, block]])
        self.X, self.unit = block, np.concatenate([unit[rows], new_unit])
        sizes = np.concatenate([extent[rows], reach]) / self.unit
        error = max(linear.error for _, linear in layer.terms) + (len(layer.terms) + len(unit) + 4) * EPS
        self._add_to_diagonal(3 * error * len(sizes) * sizes**2 + FLOOR)
        ends = np.cumsum([0, *(self.system.layers[source].size for source in [*kept, index])])
        self.places = {source: slice(a, b) for source, a, b in zip([*kept, index], ends, ends[1:])}
        self.latest = self.places[index]

    def gate(self, center: Floats, radius: Floats, axes: Floats) -> bool:
        """Pass the latest layer through its slopes, with multipliers `axes**2`. False if they are too small."""
        if not radius.any() and (center == 1).all():
            return True
        X, chosen = self.shape, np.flatnonzero(radius)
        free, r = chosen + self.latest.start, radius[chosen]
        c = np.concatenate([np.ones(self.latest.start), center])
        s = np.minimum(axes[chosen] / self.unit[free], 2.0**50) ** 2 + FLOOR  # capped for neurons that nothing moves
        margin = 2 * (len(free) + 8) * (len(free) + len(X)) * EPS
        P = np.outer(c, c)
        P *= X
        if len(free):
            rows = X * r[:, None] if len(free) == len(X) else X[free] * r[:, None]
            K = rows * -r if len(free) == len(X) else rows[:, free] * -r
            K[np.diag_indices_from(K)] += (1 - margin) * s
            # SciPy's BLAS has threads of its own, which fight NumPy's for longer than a small solve takes.
            with one_blas_thread(100 < len(free) < 2000):
                factor, failed = lapack.dpotrf(K.T, lower=True, overwrite_a=True, clean=False)
                if failed or not np.isfinite(factor.diagonal()).all():
                    return False
                rows *= c
                T = blas.dtrsm(1.0, factor, rows.T, side=1, lower=True, trans_a=1, overwrite_b=True)
            del K, factor
            P += T @ T.T
            P[free, free] += s
        self.X = P
        self._add_to_diagonal(margin * P.diagonal() + FLOOR)
        return True

    def widen(self, error: Floats, share: float) -> None:
        """Add a box of half-widths `error` to the latest layer, at the price of growing X by `share`."""
        extra = np.concatenate([np.zeros(self.latest.start), error / self.unit[self.latest]])
        self.X = self.shape * (1 + share)
        rounding = 4 * len(extra) * EPS * self.X.diagonal()
        self._add_to_diagonal(up((1 + 1 / share) * len(error) * extra**2, 8) + rounding)

    def _add_to_diagonal(self, amount: Floats) -> None:
        X = self.shape
        X[np.diag_indices_from(X)] = (X.diagonal() + amount) * (1 + 2 * EPS)


def enclose_outputs(system: System, axes: Sequence[Floats], p: float) -> Ellipsoid | None:
    """An ellipsoid around the images of the unit p-ball, or None if the multipliers fail.

    `axes` holds the roots of the multipliers: the input's, then each layer's.
    """
    ellipsoid = Ellipsoid(system, axes[0])
    for index in range(1, len(system.layers)):
        ellipsoid.advance(index)
        if not ellipsoid.gate(system.center[index], system.radius[index], axes[index]):
            return None
    ellipsoid.unit = up(ellipsoid.unit * input_factor(axes[0], p))
    return ellipsoid if np.isfinite(ellipsoid.shape).all() and np.isfinite(ellipsoid.unit).all() else None


def ellipsoid_norm(ellipsoid: Ellipsoid, output_axes: Floats, q: float) -> float:
    """The largest q-norm in the ellipsoid, bounded through one whose axes are proportional to `output_axes`."""
    scale = up(ellipsoid.unit / output_axes)
    unit = power_of_two((scale * np.sqrt(ellipsoid.shape.diagonal())).max())
    weighted = ellipsoid.shape * np.outer(scale / unit, scale / unit)
    top = largest_eigenvalue(weighted) + 4 * EPS * np.trace(weighted)
    return float(up(np.sqrt(top) * unit * output_factor(output_axes, q), 8))


def input_factor(axes: Floats, p: float) -> Floats:
    """The largest |x / axes|_2 with |x|_p <= 1, by Hölder's inequality."""
    return up(norm_above(1 / axes, math.inf if p <= 2 else 1 / (0.5 - 1 / p)))


def output_factor(axes: Floats, q: float) -> Floats:
    """The largest |y|_q with |y / axes|_2 <= 1."""
    return norm_above(axes, math.inf if q >= 2 else 1 / (1 / q - 0.5))

"""For each cell, a point inside it or the weights that show there is none."""

import numpy as np
from scipy.optimize import nnls

from lipscope.network.arrays import Bools, Floats, Ints
from lipscope.network.norms import norm
from lipscope.proof.circuit import affine_pieces
from lipscope.proof.leaves import DEGENERATE, SEPARATED, Leaves, Survey
from lipscope.proof.tree import Evidence
from lipscope.proof.zonotopes import Columns, Forms

MAX_EXACT = 64  # inputs, up to which each cell gets its own least-squares problem
STATS = dict(nnls=0, exact=0, sep=0, fail=0)


def locate(leaves: Leaves, survey: Survey, which: Ints, guess: Floats, central: Bools) -> tuple[Floats, Bools, Evidence]:
    """For some cells: a point, whether the cell is proven empty, and the evidence if so.

    A `guess` that lies inside is kept, unless the cell needs a `central` point.
    """
    cells, size = survey.cells.take(which), leaves.circuit.inputs
    forms, chosen = (survey.forms, which) if survey.forms else (_affine_forms(leaves, survey, which), np.arange(len(which)))
    origin, half = forms.origin[chosen], forms.half[chosen]
    rows, value, slack = forms.rows(chosen) * half[:, None], forms.value[chosen], forms.slack[chosen]
    # Constraints H . (u, 1) >= 0 on u = (x - origin) / half: first the lower bounds, then the upper.
    room = np.concatenate([value + slack - cells.lower, cells.upper - value + slack], 1)
    H = np.concatenate([np.concatenate([rows, -rows], 1), room[..., None]], 2)
    length = norm(H, 2)
    active = np.isfinite(length) & (length > 0)
    flat = np.tile(~rows.any(-1) & (value == cells.lower), 2) & (np.arange(H.shape[1]) < rows.shape[1])
    H = np.where(active[..., None], H / length[..., None], 0)
    u = (guess - origin) / half
    inside = (((H[..., :-1] @ u[..., None])[..., 0] + H[..., -1] > 1e-9) | ~active).all(-1) & ~central
    if leaves.ball:
        inside &= leaves.ball.contains(guess)
    weights, empty = np.zeros(active.shape), np.zeros(len(which), bool)
    kind = np.full(len(which), SEPARATED, np.uint8)

    def evidence() -> Evidence:
        signed = np.where(active, weights / length, weights)
        signed = signed[:, : rows.shape[1]] - signed[:, rows.shape[1] :]
        data = np.zeros((len(which), leaves.width), np.float32)
        data[:, : signed.shape[1]] = np.nan_to_num(signed / np.abs(signed).max(-1, keepdims=True))
        data[kind == DEGENERATE, : signed.shape[1]] = np.sign(signed[kind == DEGENERATE])
        return Evidence(kind, data)

    def judge(some: Ints, how: int) -> None:
        if len(some):
            kind[some] = how
            empty[some] = leaves.are_empty(survey, which[some], evidence().take(some))
            STATS["exact" if how == DEGENERATE else "sep"] += len(some)

    if survey.forms and (leaves.ball or size > MAX_EXACT) and len(some := np.flatnonzero(~inside)):
        u[some], weights[some], inside[some] = _descend(leaves, H[some], active[some], u[some], origin[some], half[some])
        inside &= ~central | (size > MAX_EXACT) | bool(leaves.ball)
        judge(some[~inside[some]], SEPARATED)
    if size <= MAX_EXACT:
        doubtful = []
        for cell in np.flatnonzero(~inside & ~empty):
            STATS["nnls"] += 1
            point, weights[cell] = _centre(H[cell], active[cell])
            if flat[cell].any():
                point, weights[cell] = None, np.arange(H.shape[1]) == flat[cell].argmax()
            if point is None:
                doubtful.append(cell)
            elif not leaves.ball or leaves.ball.contains(origin[cell] + half[cell] * point):
                u[cell] = point
        some = np.array(doubtful, np.int64)
        if survey.forms:
            judge(some, SEPARATED)
        judge(some[~empty[some]], DEGENERATE)
        STATS["fail"] += int((~empty[some]).sum())
    return origin + half * u, empty, evidence()


def _centre(H: Floats, active: Bools) -> tuple[Floats | None, Floats]:
    """The point of least norm in the hull of a cone's unit rows is deepest inside the cone, or 0 if it is empty."""
    chosen, size = np.flatnonzero(active), H.shape[1]
    system, target = np.zeros((size + 1, len(chosen) + 1)), np.zeros(size + 1)
    system[:-1, :-1] = H[chosen].T
    system[-2, -1] = system[-1] = target[-1] = 1  # the last column is the constraint t > 0
    weights = np.zeros(len(H))
    try:
        y = nnls(system, target, maxiter=20 * system.shape[1])[0]
    except RuntimeError:
        return None, weights
    point = system[:-1] @ y
    weights[chosen] = y[:-1] * (y[:-1] > 1e-13)
    return (point[:-1] / point[-1] if (point @ system[:-1]).min() > 0 and point @ point > 1e-26 else None), weights


def _descend(
    leaves: Leaves, H: Floats, active: Bools, u: Floats, origin: Floats, half: Floats
) -> tuple[Floats, Floats, Bools]:
    """Projected gradient steps on the constraints' shortfalls, all cells at once. The shortfalls are the weights."""
    ball, size = leaves.ball, u.shape[1]
    if not ball:  # clipping takes care of the box's faces
        active = active & (np.arange(H.shape[1]) % (H.shape[1] // 2) >= size)
    order = np.argsort(~active, axis=1, kind="stable")[:, : max(active.sum(1).max(), 1)]
    cell = np.arange(len(H))[:, None]
    rows, used = H[cell, order, :-1], active[cell, order]
    scale = np.where(used, 1 / (norm(rows, 2) + 1e-300), 0)
    rows, room = rows * scale[..., None], np.where(used, H[cell, order, -1] * scale, 1)
    rate = 1 / (np.abs(rows @ rows.mT).sum(-1).max(-1, keepdims=True) + 1e-9)

    def project(v: Floats) -> Floats:
        return (ball.project(origin + half * v) - origin) / half if ball else np.clip(v, -1, 1)

    ahead = u = project(u)
    for turn in range(40):
        shortfall = np.maximum(0.02 * 0.9**turn - room - (rows @ ahead[..., None])[..., 0], 0)
        previous, u = u, project(ahead + rate * (shortfall[:, None] @ rows)[:, 0])
        ahead = u + turn / (turn + 3) * (u - previous)
    slack = room + (rows @ u[..., None])[..., 0]
    weights = np.zeros(active.shape)
    weights[cell, order] = np.maximum(-slack, 0) * scale
    return u, weights, (slack > 0).all(-1)


def _affine_forms(leaves: Leaves, survey: Survey, which: Ints) -> Forms:
    """On an unbounded domain, the variables that are affine in each cell; the others get infinite slack."""
    circuit = leaves.circuit
    origin = np.zeros((len(which), circuit.inputs))
    first = circuit.layers[1]
    reach = norm(first.bias, 2) / (norm(first.terms[0].map.matrix().ravel(), 2) + 1e-300)
    half = origin + (reach if 0 < reach < 1e100 else 1.0)
    columns, outputs, unknown = Columns(half, diagonal=True), [origin], [origin]
    values, slacks, generators = [origin], [origin], []
    for layer, place in zip(circuit.layers[1:-1], circuit.places[1:]):
        z, value = columns.arriving(layer), layer.linear_part(outputs) + layer.bias
        tainted = sum(unknown[source] @ (linear.matrix() != 0).T for source, linear in layer.terms) > 0
        slope, offset = affine_pieces(layer.activation, survey.lower[which, place], survey.upper[which, place])
        unknown.append((np.isnan(slope) | (tainted & (slope != 0))).astype(float))
        slope = np.where(unknown[-1], 0, slope)
        columns.leave(z, slope, np.zeros(slope.shape, bool), slope)
        outputs.append(slope * value + offset)
        values.append(value)
        slacks.append(np.where(tainted, np.inf, 0))
        generators.append(z)
    return Forms(origin, half, np.concatenate(values, 1), np.concatenate(slacks, 1), generators)

"""Vector p-norms: parsing, duality, and values that allow for rounding."""

import math
from typing import Any

import numpy as np

from lipscope.network.arrays import Array, Floats, namespace
from lipscope.network.rounding import down, up
from lipscope.runtime.errors import InputError


def exponent(value: Any, name: str = "p") -> float:
    """Read a user's norm: a number from 1 to infinity, or its name."""
    text = str(value).strip().lower().removeprefix("l")
    try:
        p = math.inf if text in ("max", "∞") else float(text)
    except ValueError:
        p = math.nan
    if not p >= 1:
        raise InputError(f"{name} must be a number from 1 to inf, such as 1, 2 or inf, not {value!r}.")
    return p


def dual(p: float) -> float:
    """The exponent p* with 1/p + 1/p* = 1."""
    return math.inf if p == 1 else 1.0 if p == math.inf else p / (p - 1)


def norm(x: Array, p: float) -> Array:
    """The p-norm along the last axis, safe from overflow and underflow."""
    xp = namespace(x)
    if p == 2 and x.dtype in (xp.float32, xp.float64):
        with np.errstate(over="ignore"):
            squares = xp.einsum("...i,...i->...", x, x)
        if bool(((squares > 1e-25) & (squares < math.inf)).all()):
            return xp.sqrt(squares)
    size = xp.abs(x)
    if p == 1:
        return xp.sum(size, axis=-1)
    top = xp.max(size, axis=-1)
    if p == math.inf:
        return top
    unit = xp.where((top > 0) & xp.isfinite(top), top, xp.ones_like(top))
    return xp.sum((size / unit[..., None]) ** p, axis=-1) ** (1 / p) * unit


def norm_above(x: Floats, p: float) -> Floats:
    """An upper bound on the p-norm along the last axis, even if p itself is a few roundings off."""
    return up(norm(x, p), x.shape[-1] + 64)


def norm_below(x: Floats, p: float) -> Floats:
    """A lower bound on the p-norm along the last axis."""
    return down(norm(x, p), x.shape[-1] + 64)


def inclusion(size: int, p: float, q: float) -> float:
    """An upper bound on |x|_q / |x|_p over vectors of this size."""
    return 1.0 if q >= p or size == 1 else float(up(size ** (1 / q - 1 / p), 64))


def steepest(gradient: Array, p: float) -> Array:
    """The vector of p-norm 1 that has the largest product with `gradient`, along the last axis."""
    xp = namespace(gradient)
    size = xp.abs(gradient)
    if p == math.inf:
        return xp.sign(gradient)
    if p == 1:
        place = xp.arange(size.shape[-1], device=size.device)
        return xp.sign(gradient) * (place == xp.argmax(size, axis=-1)[..., None])
    floor = float(np.finfo(np.float32 if size.itemsize == 4 else np.float64).tiny)
    length = norm(gradient, dual(p))[..., None] + floor
    return gradient / length if p == 2 else xp.sign(gradient) * (size / length) ** (dual(p) - 1)

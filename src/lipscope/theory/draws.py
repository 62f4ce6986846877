"""Random numbers for weights and biases, and the checks on what users ask to have drawn."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from lipscope.network.arrays import Floats, as_floats
from lipscope.runtime.errors import InputError

Shape = tuple[int, ...]
Draw = Callable[[np.random.Generator, Shape], Floats]

MOST_NUMBERS = 10**8  # in one network or one sample: 0.8 GB

LAWS: dict[str, Draw] = {  # each has mean square 1, if it has one
    "zero": lambda rng, shape: np.zeros(shape),
    "gaussian": lambda rng, shape: rng.standard_normal(shape),
    "uniform": lambda rng, shape: rng.uniform(-math.sqrt(3), math.sqrt(3), shape),
    "rademacher": lambda rng, shape: rng.choice([-1.0, 1.0], shape),
    "positive": lambda rng, shape: np.abs(rng.standard_normal(shape)),
    "peaked": lambda rng, shape: rng.standard_normal(shape) * np.where(rng.random(shape) < 0.01, 9.95, 0.1),
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
}


def sampler(law: Any) -> Draw:
    """A user's law: a name, a SciPy distribution of either interface, or a function of (rng, shape)."""
    if isinstance(law, str) and law in LAWS:
        return LAWS[law]
    if hasattr(law, "rvs"):
        return lambda rng, shape: _checked(law.rvs(size=shape, random_state=rng), shape)
    if hasattr(law, "sample"):
        return lambda rng, shape: _checked(law.sample(shape, rng=rng), shape)
    if callable(law):
        return lambda rng, shape: _checked(law(rng, shape), shape)
    raise InputError(f"Unknown law {law!r}. Choose from {', '.join(LAWS)}, or pass a SciPy distribution.")


def _checked(values: Any, shape: Shape) -> Floats:
    drawn = as_floats(values, "The draw from your law")
    if drawn.shape != shape:
        raise InputError(f"Your law must give an array of the shape asked for, {shape}, not {drawn.shape}.")
    return drawn


def whole(value: Any, what: str, most: int = 10**15, least: int = 1) -> int:
    """A user's size or count. 1e6 is as good as 1000000."""
    exact = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not exact or not least <= value <= most:
        raise InputError(f"{what} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


def generator(seed: Any) -> np.random.Generator:
    """The random stream for a user's seed."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise InputError(f"The seed must be a whole number, zero or more, not {seed!r}.") from error


def check_memory(numbers: int, what: str) -> None:
    if numbers > MOST_NUMBERS:
        raise InputError(
            f"{what} holds {numbers:,} numbers, which is too large for memory: the limit is {MOST_NUMBERS:,}. "
            "Choose smaller sizes."
        )

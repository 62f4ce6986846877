"""What a model may ask for, checked before the memory is taken."""

import math
from collections.abc import Iterable

from lipscope.runtime.errors import ModelError

MAX_ENTRIES = 2**27  # in one tensor
MAX_TOTAL = 2**28  # in all the tensors that depend on the input
MAX_STEPS = 100_000  # operators in one model
MAX_NESTING = 16  # models within models, or dicts within dicts
MAX_TAPS = 2**16  # entries in one window of a convolution or a pool

JUMPS = "jumps, so the model has no finite Lipschitz constant"
TRAINING = "is in training mode; export the model in evaluation mode"
UNKNOWN = "is not supported"


class Unsupported(ModelError):
    """One operator cannot be read. The message completes the sentence that begins with its name."""


def checked(shape: Iterable[int]) -> tuple[int, ...]:
    """The shape as plain numbers, if a tensor may be that large."""
    sizes = tuple(int(size) for size in shape)
    if any(size < 0 for size in sizes):
        raise ModelError(f"A tensor has the impossible shape {sizes}.")
    if math.prod(size or 1 for size in sizes) > MAX_ENTRIES:
        raise ModelError(f"A tensor of shape {sizes} is past the limit of {MAX_ENTRIES:,} entries.")
    return sizes

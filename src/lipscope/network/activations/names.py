"""Activations by the names that users type."""

from lipscope.network.activations.base import Activation
from lipscope.network.activations.piecewise import LINEAR, RELU, LeakyRelu
from lipscope.network.activations.smooth import Tanh
from lipscope.runtime.errors import InputError

NAMED: dict[str, Activation] = {"linear": LINEAR, "relu": RELU, "leaky_relu": LeakyRelu(), "tanh": Tanh()}


def named(name: str | Activation) -> Activation:
    """The activation that a user named."""
    if isinstance(name, Activation):
        return name
    if name not in NAMED:
        raise InputError(f"Unknown activation {name!r}. Choose from {', '.join(NAMED)}.")
    return NAMED[name]

"""Networks from arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lipscope.network.activations.base import Activation
from lipscope.network.activations.names import for_layers
from lipscope.network.arrays import as_floats
from lipscope.network.graph import Network
from lipscope.network.layer import Layer, Term
from lipscope.network.maps.dense import Dense
from lipscope.runtime.errors import InputError


def mlp(
    weights: Sequence[Any],
    biases: Sequence[Any] | None = None,
    *,
    activation: str | Activation | Sequence[str | Activation] = "relu",
) -> Network:
    """A chain of dense layers, each weight outputs x inputs.

    One `activation` goes between the layers. A list gives one for each gap, or for each layer including the last.
    """
    weights = list(weights)
    biases = [None] * len(weights) if biases is None else list(biases)
    if not weights or len(biases) != len(weights):
        raise InputError(f"Give one or more weights, with a bias each or none: got {len(weights)} and {len(biases)}.")
    activations = for_layers(activation, len(weights))
    layers: list[Layer] = []
    for index, (given, bias, function) in enumerate(zip(weights, biases, activations)):
        weight = as_floats(given, f"Weight {index}")
        if weight.ndim != 2 or not weight.size:
            raise InputError(f"Weight {index} must be a non-empty matrix, outputs x inputs, not {weight.shape}.")
        rows, columns = weight.shape
        layers = layers or [Layer((), np.zeros(columns), name="input")]
        if columns != layers[-1].size:
            raise InputError(
                f"Weight {index} takes {columns} inputs, but the layer before gives {layers[-1].size}. "
                "Weights are outputs x inputs; transpose them if yours are the other way."
            )
        bias = np.zeros(rows) if bias is None else as_floats(bias, f"Bias {index}").ravel()
        if len(bias) != rows:
            raise InputError(f"Bias {index} has {len(bias)} entries, but its weight has {rows} rows.")
        layers.append(Layer((Term(index, Dense(weight)),), bias, function, name=f"layer{index + 1}"))
    return Network(layers)


def linear(matrix: Any, bias: Any = None) -> Network:
    """x -> matrix @ x + bias."""
    return mlp([matrix], [bias])


def identity(size: int) -> Network:
    """x -> x."""
    if not isinstance(size, int | np.integer) or size < 1:
        raise InputError(f"The size must be a positive whole number, not {size!r}.")
    return Network([Layer((), np.zeros(size), name="input")])

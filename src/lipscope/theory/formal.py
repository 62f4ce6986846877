"""The objects in the proofs of [D], for chains of ReLU layers. Points are single or in a batch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lipscope.network.arrays import Bools, Floats, Ints
from lipscope.network.graph import Network
from lipscope.network.layer import Layer, backward, evaluate, forward
from lipscope.runtime.errors import InputError
from lipscope.theory.draws import generator, whole


def gates(net: Network, x: Any) -> list[Bools]:
    """For each hidden layer, which neurons have a strictly positive pre-activation at `x`."""
    return [z > 0 for z in _pre_activations(net, x)]


def decoupled_gates(net: Network, seed: Any = 0) -> list[Bools]:
    """A fair coin for every neuron. At a fixed point they give the gradient the same law ([D] 2.11)."""
    rng = generator(seed).spawn(1)[0]  # not the stream that drew a network with the same seed
    return [rng.random(layer.size) < 0.5 for layer in _chain(net)[1:-1]]


def randomised_gates(net: Network, x: Any, seed: Any = 0) -> list[Bools]:
    """The gates at `x`, with a fair coin wherever a pre-activation is exactly zero ([D] 2.9)."""
    return [np.where(z == 0, coin, z > 0) for z, coin in zip(_pre_activations(net, x), decoupled_gates(net, seed))]


def formal_jacobian(
    net: Network, x: Any = None, *, start: int = 0, stop: int | None = None, pattern: Sequence[Bools] | None = None
) -> Floats:
    """The product of gates and weights from the output of layer `start` to that of layer `stop` ([D] 2.5).

    Layer 0 is the input, 1 to L are hidden, and L + 1 is the output, which is the default for `stop`.
    The gates are those at `x`, or else `pattern`. At a kink the result need not be a derivative ([D] 2.7).
    """
    layers = _chain(net)
    if (x is None) == (pattern is None):
        raise InputError("Give either a point or a pattern of gates.")
    opened = gates(net, x) if pattern is None else [np.asarray(gate) for gate in pattern]
    if [gate.shape[-1:] for gate in opened] != [(layer.size,) for layer in layers[1:-1]]:
        raise InputError("The pattern must hold one array for each hidden layer, with one gate for each neuron.")
    stop = whole(len(layers) - 1 if stop is None else stop, "The layer to stop at", len(layers) - 1, least=0)
    start = whole(start, "The layer to start from", stop, least=0)
    part = [
        layer.renumbered({start + i - 1: i - 1}) if i else layer for i, layer in enumerate(layers[start : stop + 1])
    ]
    batch = opened[0].shape[:-1]
    slopes = [None, *opened, np.ones((*batch, 1))][start:]
    size = min(part[0].size, part[-1].size)
    units = np.broadcast_to(np.eye(size).reshape(size, *[1] * len(batch), size), (size, *batch, size))
    if size == part[-1].size:
        return np.moveaxis(backward(part, units, lambda i, a: a * slopes[i]), 0, -2)
    return np.moveaxis(forward(part, units, lambda i, z: z * slopes[i]), 0, -1)


def formal_gradient(net: Network, x: Any = None, *, pattern: Sequence[Bools] | None = None) -> Floats:
    """The formal Jacobian of a network with one output, as a vector."""
    if net.output_size != 1:
        raise InputError(f"A gradient needs one output, and this network has {net.output_size}. Use formal_jacobian.")
    return formal_jacobian(net, x, pattern=pattern)[..., 0, :]


def zero_bias(net: Network) -> Network:
    """The associated zero-bias network: the same weights, which it resembles far from the origin ([D] 6.2)."""
    return Network(replace(layer, bias=np.zeros(layer.size), bias_error=0.0) for layer in net.layers)


def separating_hyperplanes(net: Network, x: Any, y: Any) -> Ints:
    """For each hidden layer, along the last axis, how many gates differ between `x` and `y` ([D] 2.4)."""
    return np.stack([(here != there).sum(-1) for here, there in zip(gates(net, x), gates(net, y))], axis=-1)


def _pre_activations(net: Network, x: Any) -> list[Floats]:
    return evaluate(_chain(net), net.flatten(x))[1][1:-1]


def _chain(net: Network) -> tuple[Layer, ...]:
    layers = net.fused
    in_line = all([term.source for term in layer.terms] == [index] for index, layer in enumerate(layers[1:]))
    if not in_line or {layer.activation.name for layer in layers[1:-1]} != {"relu"} or not layers[-1].is_linear:
        raise InputError("This needs a chain of ReLU layers with a linear last one. For any other, use net.jacobian.")
    return layers

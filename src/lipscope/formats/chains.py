"""The chain of dense layers in a file of weights alone, or a message that says what else must be known."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lipscope.formats.naming import Stored, dense_layers, families, shared_prefix, single_chain, under
from lipscope.formats.options import Options, listed, spelled
from lipscope.formats.program import Chain, Program
from lipscope.network.activations.names import for_layers
from lipscope.network.tensors.limits import MAX_STEPS
from lipscope.runtime.errors import InputError, ModelError

MAX_NAME = 1000  # characters
OTHER_LAYERS = "For a model with other layers, load the module itself or export it to ONNX."
CHOOSE = f"Choose with {spelled('prefix', 'NAME')}, and repeat it to chain several parts"


def from_arrays(format: str, arrays: Mapping[str, Any], options: Options) -> Program:
    """The one chain in these arrays, or those that the prefixes choose, joined."""
    if len(arrays) > MAX_STEPS or max(map(len, arrays), default=0) > MAX_NAME:
        raise ModelError(f"The file holds more than {MAX_STEPS:,} arrays, or a name past {MAX_NAME:,} characters.")
    parts: list[Mapping[str, Any]] = [under(arrays, prefix) for prefix in listed(options.prefix)] or [arrays]
    for prefix, part in zip(listed(options.prefix), parts):
        if not part:
            raise InputError(f"No array's name begins with {prefix!r}. {_choices(dense_layers(arrays)[0])}")
    program = from_layers(format, [layer for part in parts for layer in _chain(part)], options)
    if others := [key for key in arrays if not any(key in part for part in parts)]:
        program.notes.append(f"These arrays were left out: {_some(others)}.")
    return program


def from_layers(
    format: str, layers: Sequence[Stored], options: Options, activations: Any = None, transposed: bool | None = None
) -> Program:
    """Dense layers in order. The user's options override what the file records."""
    transposed = _orientation(layers, transposed if options.transposed is None else options.transposed)
    weights = [layer.weight.T if transposed else layer.weight for layer in layers]
    names = options.activation or activations
    if not names and len(layers) > 1:
        how = spelled("activation", "relu")
        raise InputError(f"The file holds only weights. Say what goes between its {len(layers)} layers, as in {how}.")
    if len({layer.label for layer in layers}) < len(layers):
        raise InputError("The prefixes choose the same layer twice. Give each part once.")
    chain, steps = Chain(format, (weights[0].shape[1],), "x"), [str(weights[0].shape[1])]
    for layer, weight, activation in zip(layers, weights, for_layers(names or "linear", len(layers))):
        chain.dense(layer.label, weight, layer.bias, activation)
        steps.append(f"{layer.label} ({len(weight)}{'' if activation.name == 'linear' else ', ' + activation.name})")
    if options.activation or not activations:
        layout = "inputs x outputs" if transposed else "outputs x inputs"
        chain.program.notes.append(f"Assumed chain: {' -> '.join(steps)}, with weights stored {layout}.")
    if all(layer.bias is None for layer in layers):
        chain.program.notes.append("The file has no biases, so they are taken as zero.")
    chain.program.weights_alone = True
    return chain.program


def _chain(arrays: Mapping[str, Any]) -> list[Stored]:
    layers, strays = dense_layers(arrays)
    if not layers:
        raise ModelError(f"No dense layer is among the arrays ({_some(arrays) or 'there are none'}). {OTHER_LAYERS}")
    if strays:
        raise ModelError(
            f"These arrays belong to no dense layer, and may be part of the function: {_some(strays)}. "
            f"{OTHER_LAYERS}\n{_choices(layers)}"
        )
    if (chain := single_chain(layers)) is None:
        raise InputError(f"The file holds several networks or heads. {_choices(layers)}")
    return chain


def _orientation(layers: Sequence[Stored], told: bool | None) -> bool:
    """Whether the weights are inputs x outputs. Where both ways fit, PyTorch's word and Keras's decide."""
    fitting = [flipped for flipped in ([False, True] if told is None else [told]) if _fits(layers, flipped)]
    if not fitting:
        shapes = _some(f"{layer.label} {layer.weight.shape}" for layer in layers)
        raise ModelError(f"The shapes of the weights and biases do not form one chain: {shapes}. {CHOOSE}.")
    words = {layer.word for layer in layers}
    if len(fitting) == 2 and words not in ({"weight"}, {"kernel"}):
        raise InputError(
            "The weights fit either way round. Give --transposed if they are inputs x outputs, and otherwise "
            "--not-transposed (in Python, transposed=)."
        )
    return fitting[0] if len(fitting) == 1 else words == {"kernel"}


def _fits(layers: Sequence[Stored], flipped: bool) -> bool:
    shapes = [layer.weight.shape[:: -1 if flipped else 1] for layer in layers]
    biased = all(layer.bias is None or layer.bias.size == shape[0] for layer, shape in zip(layers, shapes))
    return biased and all(before[0] == after[1] for before, after in itertools.pairwise(shapes))


def _choices(layers: Sequence[Stored]) -> str:
    lines = [f"{CHOOSE}:"]
    for family in families(layers)[:40]:
        shapes = _some("x".join(map(str, layer.weight.shape)) for layer in family)
        lines.append(f"  --prefix {shared_prefix(family)!r}: weights of {shapes}")
    return "\n".join(lines)


def _some(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")

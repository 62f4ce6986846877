"""`lipscope inspect`: what was read from a model."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from lipscope.cli.model_options import ModelArgument, with_model
from lipscope.cli.output import say, say_json

if TYPE_CHECKING:
    from lipscope.network.graph import Network


@with_model
def inspect(
    model: ModelArgument, as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False
) -> None:
    """Show what was read: each tensor at which the graph can be cut, and what was assumed."""
    net = model.load()
    tensors = _tensors(net)
    if as_json:
        sizes = {"input_size": net.input_size, "output_size": net.output_size, "neurons": net.neurons}
        say_json({**vars(net.source), **sizes, "fingerprint": net.fingerprint, "tensors": tensors})
        return
    say(
        f"{net.source.name} ({net.source.format}): "
        f"{net.input_size} inputs, {net.neurons} neurons, {net.output_size} outputs\n"
    )
    rows = [("tensor", "shape", "steps", "from")]
    for previous, tensor in zip([{"name": None}, *tensors], tensors):
        sources = "" if tensor["from"] == [previous["name"]] else ", ".join(map(repr, tensor["from"]))
        rows.append((repr(tensor["name"]), " x ".join(map(str, tensor["shape"])), ", ".join(tensor["steps"]), sources))
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())
    if net.source.notes:
        say("\n" + "\n".join(f"Note: {note}" for note in net.source.notes))


def _tensors(net: "Network") -> list[dict[str, Any]]:
    """Each named layer, with the steps that lead to it from other named layers."""
    tensors: list[dict[str, Any]] = []
    trails: list[tuple[list[str], list[str]]] = []  # for each layer, the named layers behind it and the steps since
    for index, layer in enumerate(net.layers):
        sources = [name for source, _ in layer.terms for name in trails[source][0]]
        steps = [step for source, _ in layer.terms for step in trails[source][1]]
        steps += [_kind(linear) for _, linear in layer.terms]
        steps += ["sum" * (len(layer.terms) > 1), "bias" * bool(layer.bias.any())]
        steps += [] if layer.is_linear else [layer.activation.name]
        sources, steps = list(dict.fromkeys(sources)), list(dict.fromkeys(filter(None, steps)))
        if layer.name or index in (0, len(net.layers) - 1):
            name = layer.name or ("(output)" if index else "(input)")
            tensors.append({"name": name, "shape": layer.shape or (layer.size,), "steps": steps, "from": sources})
            sources, steps = [name], []
        trails.append((sources, steps))
    return tensors


def _kind(linear: Any) -> str:
    name = type(linear).__name__.lower()
    if name in ("repeated", "adjoint"):
        return "transposed " * (name == "adjoint") + _kind(linear.of)
    return {"identity": "", "diagonal": "scale", "division": "scale"}.get(name, name)

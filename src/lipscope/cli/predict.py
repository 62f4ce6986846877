"""`lipscope predict`."""

import math
from typing import TYPE_CHECKING, Annotated

import typer

from lipscope.cli.model_options import ModelArgument, with_model
from lipscope.cli.output import columns, say, say_json
from lipscope.runtime.errors import InputError

if TYPE_CHECKING:
    from lipscope.theory import Drift, Prediction


@with_model
def predict(
    model: ModelArgument | None,
    inputs: Annotated[int | None, typer.Option(metavar="D", help="The number of inputs.")] = None,
    width: Annotated[str | None, typer.Option(metavar="N", help="The hidden width, or each, as in 512,128.")] = None,
    depth: Annotated[int | None, typer.Option(metavar="L", help="The number of hidden layers.")] = None,
    p: Annotated[str, typer.Option("-p", metavar="P", help="The norm on inputs, from 1 to inf.")] = "2",
    init: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="paper, kaiming, xavier or torch.  [default: paper; torch for a MODEL]"),
    ] = None,
    bias: Annotated[
        bool | None, typer.Option("--bias/--no-bias", help="Whether biases are random.  [default: only for torch]")
    ] = None,
    select: Annotated[int, typer.Option(metavar="I", help="The output of MODEL to measure.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """What theory expects of a ReLU architecture at initialisation: estimates, not bounds.

    Give --inputs, --width and --depth, or a MODEL to see as well how far training has moved it.
    """
    if (model is None) == (inputs is None) or (inputs is None) != (width is None):
        raise InputError("Give either a MODEL, or --inputs, --width and --depth.")
    from lipscope import theory

    net = model and model.load()
    prediction = theory.predict(net or inputs or 0, _widths(width), depth, p=p, init=init, bias=bias)
    drift = net and theory.drift(net, p=p, init=prediction.init, output=select)
    if as_json:
        return say_json(prediction.to_dict() | {"drift": drift})
    remarks = [f"Extrapolated: {reason}." for reason in prediction.extrapolations]
    remarks += [*prediction.notes, *(net.source.notes if net else ())]
    parts = _describe(prediction), _describe_drift(drift) if drift else "", "\n".join(remarks)
    return say("\n\n".join(filter(None, parts)))


def _widths(text: str | None) -> int | list[int] | None:
    if text is None:
        return None
    try:
        numbers = [float(word) for word in text.split(",")]
    except ValueError as error:
        raise InputError(f"--width takes whole numbers, such as 256 or 512,128, not {text!r}.") from error
    widths: list = [int(number) if number.is_integer() else number for number in numbers]  # the rest are refused later
    return widths[0] if len(widths) == 1 else widths


def _describe(found: "Prediction") -> str:
    shape = "-".join(map(str, (found.inputs, *found.widths, found.outputs)))
    slopes = [("Slope at a typical point", str(found.typical)), ("Largest that a search finds", str(found.largest))]
    rates = [("Rate", "theorem", "grows as", "times an unknown constant", "N / width assumed")]
    rates += [(r.side, r.theorem, r.formula, f"{r.scale:.3g}", f"{r.width_ratio:.2g}") for r in found.rates]
    layers = [("Layer", "shape", "expected beta", "injective from width")]
    for index, layer in enumerate(found.layers, 1):
        beta = f"about {layer.beta:.3g}" if layer.beta < math.inf else "infinite"
        layers.append((str(index), f"{layer.rows} x {layer.columns}", beta, f"about {layer.injective_width}"))
    heading = (
        f"A random {shape} ReLU network: {found.init} initialisation, {'random' if found.bias else 'zero'} biases.\n"
        f"Estimates for one output and the {found.p:g}-norm on inputs. None is a bound."
    )
    return "\n\n".join([heading, columns(slopes), columns(rates), columns(layers)])


def _describe_drift(drift: "Drift") -> str:
    changes = [("Slope at a typical point", drift.typical), ("Largest that a short search finds", drift.largest)]
    for index, layer in enumerate(drift.layers, 1):
        changes += [(f"Layer {index}: size of weights", layer.size), (f"Layer {index}: operator norm", layer.norm)]
    rows = [(f"Measured on output {drift.output}", "this model", "a fresh network", "ratio")]
    return columns(rows + [(name, f"{c.now:.3g}", f"{c.initial:.3g}", f"{c.ratio:.3g}") for name, c in changes])

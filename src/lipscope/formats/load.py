"""`load`: one entry point for every kind of model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lipscope.formats.lowering import lower
from lipscope.formats.options import Options
from lipscope.network.graph import Network

Names = str | Sequence[str] | None


def load(
    source: Any,
    *,
    activation: Names = None,
    prefix: Names = None,
    transposed: bool | None = None,
    example_input: Any = None,
    input: Names = None,
    output: Names = None,
    fix: Mapping[str, Any] | None = None,
    input_shape: Sequence[int] | Mapping[str, Sequence[int]] | None = None,
    input_scale: Any = None,
    output_scale: Any = None,
) -> Network:
    """Read a model."""
    options = Options.of(
        activation=activation,
        prefix=prefix,
        transposed=transposed,
        input=input,
        output=output,
        fix=fix,
        input_shape=input_shape,
        input_scale=input_scale,
        output_scale=output_scale,
    )
    if isinstance(source, Network):
        return source
    from lipscope.formats.onnx.reader import read

    net = lower(read(Path(source), options), options)
    net.source = replace(net.source, name=Path(source).name, options=options.given())
    return net

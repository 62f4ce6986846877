"""Comparing a network with the source that it was read from."""

import math
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from lipscope.formats.files import brief
from lipscope.formats.program import Runner
from lipscope.network.arrays import Floats
from lipscope.network.graph import Network
from lipscope.network.tensors.builder import Shape
from lipscope.runtime.errors import ModelError

SCALES = (1.0, 0.1, 10.0)  # of the random inputs, so that saturated and quiet neurons both show
TOLERANCE = 1e-5  # of the largest output; sources run in float64, but some keep float32 constants
FLOOR = 1e-8  # for outputs that are nothing but rounding
LARGE = 100_000  # neurons beyond which one input must do


def compare(
    net: Network, run: Runner, inputs: Mapping[str, Shape], fixed: Mapping[str, Floats], outputs: Sequence[str]
) -> list[str]:
    """Refuse a network whose outputs differ from the source's. Gives a note if the source cannot be run."""
    random = np.random.default_rng(0)
    ends = np.cumsum([math.prod(shape) for shape in inputs.values()])
    points = [scale * random.standard_normal(net.input_size) for scale in SCALES[: 1 if net.neurons > LARGE else None]]
    results = []
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for x in points:
            given = {name: part.reshape(shape) for (name, shape), part in zip(inputs.items(), np.split(x, ends))}
            try:
                results.append(np.concatenate([np.ravel(y) for y in run({**given, **fixed}, outputs)], dtype=float))
            except Exception as error:  # other people's code, which may raise anything
                return [f"The outputs were not compared with the source's, which could not be run ({brief(error)})."]
        found, expected = net(np.array(points)), np.array(results)
        if found.shape != expected.shape:
            raise ModelError(
                f"The model gives {expected[0].size} outputs, but was read with {found[0].size}. {_ADVICE}"
            )
        usable = np.isfinite(expected)
        gap, size = np.abs(found - expected)[usable].max(initial=0), np.abs(expected[usable]).max(initial=0)
    if not gap <= TOLERANCE * size + FLOOR:
        raise ModelError(f"As read, the outputs differ from the model's own by {gap:.3g} in {size:.3g}. {_ADVICE}")
    return []


_ADVICE = "It is refused rather than bounded as another function. Check that it is deterministic, or export it anew."

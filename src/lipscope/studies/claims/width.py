"""Whether the Lipschitz constant grows with the width, as the logarithm in the upper rate allows."""

import math
from typing import Any

from lipscope import theory
from lipscope.analysis.lipschitz import lower_bound
from lipscope.studies.design import SEARCHED, Design, Finding, near
from lipscope.studies.figures import Axes, curves, finish
from lipscope.studies.table import Table


def trial(width: int, depth: int, d: int, steps: int, weights: str, seed: int) -> dict[str, Any]:
    net = theory.random_network(d, width, depth, seed=[seed, width], weights=weights)
    budget = steps * 1e-9 * width * (d + 40 * depth + (depth - 1) * width)
    found = lower_bound(net, budget=budget).value
    product = math.prod(layer.terms[0].map.norm for layer in net.layers[1:])
    return {"found": found, "over_rate": found / math.sqrt(d), "log": math.log(width / d), "norm_product": product}


def findings(table: Table) -> list[Finding]:
    found = []
    for depth, rows in table.groups("depth"):
        found += [
            Finding(f"exponent of ln(N/d) in the slope found, L = {depth}", rows.exponent("found", "log"), most=0.5),
            Finding(f"slope found over sqrt(d), L = {depth}", rows.mean("over_rate")),
        ]
    return [*found, near("exponent of N in the product of norms", table.exponent("norm_product", "width"), 0.5, 0.15)]


def slopes(axes: Axes, table: Table) -> None:
    curves(axes, table, "over_rate", "width", "depth", "$L = {}$")
    finish(axes, "The steepest pair found", "width $N$", r"slope / $\sqrt{d}$", "x")


def products(axes: Axes, table: Table) -> None:
    curves(axes, table, "norm_product", "width", "depth", "$L = {}$")
    finish(axes, "The product of norms", "width $N$", "slope")


DESIGN = Design(
    source="[D] 4.1",
    claim="the constant is at most of order sqrt(d ln(N/d)), where the logarithm may be an artefact",
    trial=trial,
    grid={"width": [32, 64, 128, 256, 512, 1024], "depth": [1, 2, 3], "d": [4], "steps": [1000]},
    seeds=8,
    quick={},
    findings=findings,
    panels=(slopes, products),
    caveat=SEARCHED,
)

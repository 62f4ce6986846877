"""What biases of several laws add to the Lipschitz constant, as the network deepens."""

import math
from typing import Any

import numpy as np

from lipscope import theory
from lipscope.analysis.lipschitz import lower_bound
from lipscope.studies.design import SEARCHED, Design, Finding, near
from lipscope.studies.figures import Axes, curves, finish, guide
from lipscope.studies.table import Table


def trial(
    depth: int, bias: str, d: int, width: int, rescale: float, budget: float, weights: str, seed: int
) -> dict[str, Any]:
    def search(scale: float) -> float:
        net = theory.random_network(d, width, depth, bias, seed, bias_scale=scale, weights=weights)
        return lower_bound(net, budget=budget).value

    found = search(1)
    row = {"found": found, "over_rate": found / math.sqrt(d)}
    return row | {"rescaled": search(rescale)} if bias == "gaussian" else row


def _beside_zero_bias(table: Table) -> Table:
    """Add the slope over that of the same weights without biases."""
    plain = {(row["depth"], row["seed"]): row["found"] for row in table.where(bias="zero")}
    return table.adding(
        gain=table["found"] / np.array([plain.get((row["depth"], row["seed"])) or math.nan for row in table])
    )


def findings(table: Table) -> list[Finding]:
    found = []
    for bias, rows in _beside_zero_bias(table).groups("bias"):
        found.append(Finding(f"exponent of L, {bias} biases", rows.exponent("found", "depth"), -0.5, 0.5))
        if bias != "zero":
            found.append(Finding(f"slope over the zero-bias one, {bias}", rows.mean("gain"), least=0.9))
    rescaled = table.where(bias="gaussian").estimate(lambda rows: rows["rescaled"].sum() / rows["found"].sum())
    return [*found, near("ratio after rescaling the biases", rescaled, 1, 0.03)]


def slopes(axes: Axes, table: Table) -> None:
    curves(axes, table, "over_rate", "depth", "bias", "{}")
    depths, means = table.means("over_rate", "depth")
    guide(axes, depths, means[0] * (depths / depths[0]) ** 0.5, r"upper rate, $\sqrt{L}$")
    guide(axes, depths, means[0] * (depths / depths[0]) ** -0.5, r"lower rate, $1/\sqrt{L}$", ":")
    finish(axes, "The steepest pair found, by law of the biases", "depth $L$", r"slope / $\sqrt{d}$")


def gains(axes: Axes, table: Table) -> None:
    curves(axes, _beside_zero_bias(table), "gain", "depth", "bias", "{}")
    finish(axes, "Against the same weights without biases", "depth $L$", "ratio of slopes found", "x")


DESIGN = Design(
    source="[D] 6.3 to 6.7",
    claim="biases of any law keep the lower rates, and symmetric ones cost at most sqrt(L) more",
    trial=trial,
    grid={
        "depth": [1, 2, 4, 8],
        "bias": ["zero", "gaussian", "uniform", "positive", "peaked", "cauchy"],
        "d": [8],
        "width": [256],
        "rescale": [1000.0],
        "budget": [0.4],
    },
    seeds=6,
    quick={"depth": [1, 2, 4], "width": [128], "budget": [0.08]},
    findings=findings,
    panels=(slopes, gains),
    caveat=SEARCHED,
)

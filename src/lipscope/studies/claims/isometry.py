"""What the hidden layers do to lengths and to distances, as they deepen."""

from typing import Any

import numpy as np

from lipscope import theory
from lipscope.network.norms import norm
from lipscope.studies.design import SEARCHED, Design, Finding, near
from lipscope.studies.figures import Axes, curves, finish, guide
from lipscope.studies.searching import steepest_found
from lipscope.studies.table import Table

POINTS = 32


def trial(depth: int, width: int, d: int, passes: int, weights: str, seed: int) -> dict[str, Any]:
    net = theory.random_network(d, width, depth, seed=[seed, depth, width], weights=weights)
    hidden, x = net.between(None, f"layer{depth}"), np.random.default_rng([seed, 1]).standard_normal((POINTS, d))
    lengths = norm(hidden(x), 2) / norm(x, 2)
    return {
        "crowding": d * depth**2 / width,
        "length": lengths.mean(),
        "length_error": np.abs(lengths - 1).mean(),
        "at_point": np.linalg.norm(theory.formal_jacobian(net, x, stop=depth), 2, axis=(1, 2)).mean(),
        "found": steepest_found(hidden, passes),
    }


def findings(table: Table) -> list[Finding]:
    table = table.adding(excess=table["found"] - 1, thinness=table["depth"] / table["width"])
    wide, crowded = table.where(table["crowding"] <= 0.5), table.where(table["crowding"] >= 8)
    return [
        near("length ratio, N >= 2 d L^2", wide.mean("length"), 1, 0.1),
        Finding("Jacobian's norm at a point, there", wide.mean("at_point"), 1, 1.5),
        Finding("largest slope found, there", wide.mean("found"), 1, 2),
        Finding("exponent of d L^2/N in its excess over 1, there", wide.exponent("excess", "crowding"), least=0.15),
        Finding(
            "exponent of L in it, at the largest N", wide.where(width=table["width"].max()).exponent("found", "depth")
        ),
        near("exponent of L/N in the error of lengths", table.exponent("length_error", "thinness"), 0.5, 0.15),
        Finding("error of lengths, N <= d L^2 / 8", crowded.mean("length_error")),
        Finding(
            "slope found over length ratio, there", crowded.estimate(lambda t: t["found"].sum() / t["length"].sum())
        ),
    ]


def lengths(axes: Axes, table: Table) -> None:
    curves(axes, table, "length_error", "depth", "width", "$N = {}$")
    finish(axes, "Lengths", "depth $L$", r"mean of $|\,\|h(x)\| / \|x\| - 1|$")


def slopes(axes: Axes, table: Table) -> None:
    curves(axes, table, "found", "depth", "width", "$N = {}$")
    finish(axes, "The steepest pair found", "depth $L$", "slope of the hidden layers")


def crowding(axes: Axes, table: Table) -> None:
    alive = table.where(table["length"] > 0)
    curves(axes, alive.adding(stretch=alive["found"] / alive["length"]), "stretch", "crowding", "width", "$N = {}$")
    guide(axes, [table["crowding"].min(), table["crowding"].max()], 1, "isometry")
    finish(axes, "Where it breaks", "$d L^2 / N$", "slope found / length ratio")


DESIGN = Design(
    source="[D] 3.1 to 3.3, 4.1",
    claim="hidden layers keep lengths and are O(1)-Lipschitz while N >> d L^2",
    trial=trial,
    grid={"depth": [1, 2, 4, 8, 16], "width": [32, 128, 512], "d": [4], "passes": [100]},
    seeds=6,
    quick={"depth": [1, 2, 4, 16], "width": [32, 256], "passes": [60]},
    findings=findings,
    panels=(lengths, slopes, crowding),
    caveat=SEARCHED,
)

"""The slope along one fixed direction: where it is steepest, against a fixed point."""

import math
from typing import Any

import numpy as np

from lipscope import theory
from lipscope.studies.design import Design, Finding, near
from lipscope.studies.figures import Axes, curves, finish, power_guide
from lipscope.studies.searching import steepest_found
from lipscope.studies.table import Table

POINTS = 256


def trial(d: int, depth: int, width: int, passes: int, weights: str, seed: int) -> dict[str, Any]:
    net = theory.random_network(d, width, depth, seed=[seed, d], weights=weights)
    direction, *points = np.random.default_rng([seed, 0, 1]).standard_normal((POINTS + 1, d))
    direction /= np.linalg.norm(direction)
    found = steepest_found(net, passes, direction=direction)
    at_point = np.abs(theory.formal_gradient(net, points) @ direction).mean()
    return {"found": found, "over_rate": found / math.sqrt(d / depth), "at_point": at_point}


def findings(table: Table) -> list[Finding]:
    return [
        *(
            Finding(f"exponent of d, L = {depth}", rows.exponent("found", "d"), 0.3, 0.65)
            for depth, rows in table.groups("depth")
        ),
        Finding("exponent of L", table.exponent("found", "depth"), least=-0.5),
        Finding("slope found over sqrt(d/L)", table.mean("over_rate")),
        near("mean slope at a fixed point", table.mean("at_point"), math.sqrt(2 / math.pi), 0.2),
        near("its exponent of d", table.exponent("at_point", "d"), 0, 0.15),
    ]


def slopes(axes: Axes, table: Table) -> None:
    curves(axes, table, "found", "d", "depth", "steepest found, $L = {}$")
    power_guide(axes, table, "found", "d", 0.5, r"$\sqrt{d}$")
    curves(axes, table, "at_point", "d", "depth", "fixed point, $L = {}$", linestyle=":", fillstyle="none")
    finish(axes, "Along a fixed direction", "inputs $d$", "slope")


def constants(axes: Axes, table: Table) -> None:
    curves(axes, table, "over_rate", "d", "depth", "$L = {}$")
    axes.update_datalim([(table["d"][0], 0)])
    finish(axes, "Against the lower rate", "inputs $d$", r"slope found / $\sqrt{d/L}$", "x")


DESIGN = Design(
    source="[D] 5.1",
    claim="along any fixed direction, the slope reaches sqrt(d/L) somewhere",
    trial=trial,
    grid={"d": [8, 16, 32, 64], "depth": [1, 2, 3], "width": [1024], "passes": [130]},
    seeds=6,
    quick={"d": [8, 24, 64], "depth": [1, 2]},
    findings=findings,
    panels=(slopes, constants),
)

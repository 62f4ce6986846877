"""How the Lipschitz constant grows with the number of inputs, in each norm."""

import math
from typing import Any

from lipscope import theory
from lipscope.network.norms import dual
from lipscope.studies.design import SEARCHED, Design, Finding, near
from lipscope.studies.figures import Axes, curves, finish, guide, power_guide
from lipscope.studies.searching import steepest_found
from lipscope.studies.table import Table
from lipscope.theory.rate import growth


def trial(d: int, p: float, width: int, depth: int, passes: int, weights: str, seed: int) -> dict[str, Any]:
    found = steepest_found(theory.random_network(d, width, depth, seed=[seed, d], weights=weights), passes, p=p)
    at_point = theory.gradient_law(d, width, depth).mean(dual(p))
    return {"found": found, "over_rate": found / growth(d, p), "at_point": at_point, "gain": found / at_point}


def _power(p: float) -> float:
    return max(0.5, 1 - 1 / p)


def findings(table: Table) -> list[Finding]:
    found = []
    for p, rows in table.groups("p"):
        name, exponent = f"exponent of d, p = {p:g}", rows.exponent("found", "d")
        if p >= 2:  # one point already has the order of the supremum
            gain = Finding(f"slope found over that at a fixed point, p = {p:g}", rows.mean("gain"), 1, 5)
            found += [near(name, exponent, _power(p), 0.1), gain]
        else:  # the rate sets in slowly, but must leave the fixed point's behind
            gain = Finding("its excess over that at a fixed point", rows.exponent("gain", "d"), 0.1 * (2 - p))
            found += [Finding(name, exponent, 0.3, 0.6), gain]
        found.append(Finding(f"slope found over the rate, p = {p:g}", rows.mean("over_rate")))
    return found


def slopes(axes: Axes, table: Table) -> None:
    curves(axes, table, "found", "d", "p", "$p = {}$")
    for index, (p, rows) in enumerate(table.groups("p")):
        power_guide(axes, rows, "found", "d", _power(p), None if index else r"rate: $\sqrt{d}$ or $d^{1-1/p}$")
    finish(axes, "The steepest pair found", "inputs $d$", "slope")


def gains(axes: Axes, table: Table) -> None:
    curves(axes, table, "gain", "d", "p", "$p = {}$")
    guide(axes, table.means("found", "d")[0], 1, "a fixed point")
    finish(axes, "What searching gains", "inputs $d$", "slope found / mean slope at a point", "x")


DESIGN = Design(
    source="[D] 3.6, 4.2, 5.1",
    claim="the Lipschitz constant grows as sqrt(d) for p <= 2, and as d^(1-1/p) for p >= 2",
    trial=trial,
    grid={"d": [8, 16, 32, 64, 128], "p": [1.0, 2.0, math.inf], "width": [1024], "depth": [2], "passes": [160]},
    seeds=5,
    quick={"d": [8, 32, 128], "width": [768], "passes": [120]},
    findings=findings,
    panels=(slopes, gains),
    caveat=SEARCHED,
)

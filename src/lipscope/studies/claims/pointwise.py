"""The gradient at a fixed point, against its exact law."""

import math
from typing import Any

import numpy as np

from lipscope import theory
from lipscope.network.norms import norm
from lipscope.studies.design import Design, Finding, near
from lipscope.studies.figures import Axes, curves, finish, guide
from lipscope.studies.table import Table

NORMS = 1.0, 2.0, 4.0, math.inf


def trial(d: int, bias: str, width: int, depth: int, networks: int, weights: str, seed: int) -> list[dict[str, Any]]:
    gradients: dict[str, list[Any]] = {"own": [], "decoupled": []}
    for index in range(networks):
        stream = [seed, d, index, *bias.encode()]
        net = theory.random_network(d, width, depth, bias, stream, weights=weights)
        gradients["own"].append(theory.formal_gradient(net, np.ones(d)))
        gradients["decoupled"].append(theory.formal_gradient(net, pattern=theory.decoupled_gates(net, stream)))
    law, rows = theory.gradient_law(d, width, depth), []
    for gates, drawn in gradients.items():
        for q in NORMS:
            norms, exact = norm(np.array(drawn), q), law.mean(q)
            for index, (size, level) in enumerate(zip(norms, law.cdf(norms, q))):
                rows.append({"network": index, "gates": gates, "q": q, "norm": size, "exact": exact, "level": level})
    return rows


def findings(table: Table) -> list[Finding]:
    central = np.abs(table["level"] - 0.5) < 0.4
    table = table.adding(ratio=table["norm"] / table["exact"], central=central)
    found = []
    for gates, rows in table.groups("gates"):
        found += [
            near(f"norm over its exact mean, {gates} gates", rows.mean("ratio"), 1, 0.04),
            near(f"share within the law's central 80%, {gates} gates", rows.mean("central"), 0.8, 0.04),
        ]
    own = table.where(gates="own")
    for q in NORMS[:-1]:
        found.append(near(f"exponent of d in the {q:g}-norm", own.where(q=q).exponent("norm", "d"), 1 / q, 0.06))
    largest = own.adding(log=np.log(own["d"])).where(q=math.inf)
    return [*found, near("exponent of ln d in the max-norm", largest.exponent("norm", "log"), 0.5, 0.2)]


def growth(axes: Axes, table: Table) -> None:
    own = table.where(gates="own")
    curves(axes, own, "norm", "d", "q", "$q = {}$", linestyle="")
    for q, rows in own.groups("q"):
        guide(axes, *rows.means("exact", "d"), "exact law" if q == math.inf else None)
    finish(axes, "Three regimes of the norm", "inputs $d$", r"mean of $\|\nabla f(x_0)\|_q$")


def calibration(axes: Axes, table: Table) -> None:
    levels = np.linspace(0, 1, 21)
    rows = [
        {"gates": gates, "seed": seed, "level": level, "excess": np.mean(part["level"] <= level) - level}
        for gates, kind in table.where(q=2.0).groups("gates")
        for seed, part in kind.groups("seed")
        for level in levels
    ]
    curves(axes, Table.of(rows), "excess", "level", "gates", "{} gates")
    guide(axes, levels, 0, "exact law")
    axes.update_datalim([(0, -0.08), (1, 0.08)])
    finish(
        axes, "The whole distribution, $q = 2$", "level of the exact quantile", "share below it, minus the level", ""
    )


DESIGN = Design(
    source="[D] 2.10, 2.11, 3.4, 3.5",
    claim="the gradient at a fixed point behaves as a Gaussian vector",
    trial=trial,
    grid={"d": [16, 64, 256, 1024], "bias": ["zero", "gaussian"], "width": [64], "depth": [3], "networks": [40]},
    seeds=10,
    quick={"networks": [20]},
    findings=findings,
    panels=(growth, calibration),
    size=lambda d, width, depth, networks, **_: width * (d + depth * width) + networks * (4 * d + 1000),
)

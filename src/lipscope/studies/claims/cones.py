"""On a cone, the rows that a layer needs follow the cone's Gaussian width, not the dimension around it."""

from typing import Any

import numpy as np

from lipscope import theory
from lipscope.proof.conditioning.cones import Sparse, Subspace
from lipscope.runtime.errors import InputError
from lipscope.studies.design import SEARCHED, Design, Finding
from lipscope.studies.figures import Axes, curve, finish, power_guide
from lipscope.studies.layers import examined, random_layer, shortfall
from lipscope.studies.table import Table


def rows_for(cone: str, k: int, n: int, oversampling: int, **_: Any) -> int:
    if cone not in ("subspace", "sparse"):
        raise InputError(f"The cone must be subspace or sparse, not {cone!r}.")
    return round(oversampling * theory.gaussian_width(cone, n, k) ** 2)


def trial(cone: str, k: int, n: int, oversampling: int, budget: float, weights: str, seed: int) -> dict[str, Any]:
    m = rows_for(cone, k, n, oversampling)
    domain = Sparse(k) if cone == "sparse" else Subspace(np.random.default_rng([seed, 1]).standard_normal((n, k)))
    effort = budget * max(m * (n if cone == "sparse" else k) / 50_000, 1)
    return {"m": m, "shortfall": shortfall(examined(random_layer(m, n, weights, seed), domain=domain, budget=effort))}


def findings(table: Table) -> list[Finding]:
    found = []
    for cone, rows in table.groups("cone"):
        constant = rows.adding(scaled=rows["shortfall"] * np.sqrt(rows["oversampling"])).mean("scaled")
        found += [
            Finding(
                f"{cone}: exponent of m/w^2 in 1 - sqrt(2)/beta", rows.exponent("shortfall", "oversampling"), -0.7, -0.3
            ),
            Finding(f"{cone}: exponent of k at fixed m/w^2", rows.exponent("shortfall", "k")),
            Finding(f"{cone}: exponent of n at fixed m/w^2", rows.exponent("shortfall", "n"), most=0.2),
            Finding(f"{cone}: 1 - sqrt(2)/beta over sqrt(w^2/m)", constant),
        ]
    ratio = table.estimate(
        lambda t: t.where(cone="sparse")["shortfall"].mean() / t.where(cone="subspace")["shortfall"].mean()
    )
    return [*found, Finding("sparse over subspace at the same m/w^2", ratio, most=1.25)]


def _against(axes: Axes, table: Table, x: str) -> None:
    """A colour for each k, and a line style for each cone, at the largest n."""
    for style, (cone, kind) in zip(("-", ":"), table.where(n=table["n"].max()).groups("cone")):
        for index, (k, rows) in enumerate(kind.groups("k")):
            fill = "full" if style == "-" else "none"
            curve(axes, rows, "shortfall", x, f"{cone}, $k = {k}$", index, linestyle=style, fillstyle=fill)


def by_rows(axes: Axes, table: Table) -> None:
    _against(axes, table, "m")
    finish(axes, f"By rows, $n = {table['n'].max()}$", "rows $m$", r"$1 - \sqrt{2}/\beta$ for the pairs found")


def by_width(axes: Axes, table: Table) -> None:
    _against(axes, table, "oversampling")
    power_guide(axes, table, "shortfall", "oversampling", -0.5, r"$w/\sqrt{m}$")
    finish(axes, "By rows over the squared Gaussian width", "$m / w^2$", r"$1 - \sqrt{2}/\beta$ for the pairs found")


DESIGN = Design(
    source="[X] 3.1, 3.2",
    claim="on a cone, the rows need only scale with its squared Gaussian width w^2",
    trial=trial,
    grid={
        "cone": ["subspace", "sparse"],
        "k": [2, 4, 8],
        "n": [24, 72],
        "oversampling": [16, 48, 144],
        "budget": [0.3],
    },
    seeds=4,
    quick={"k": [2, 4], "n": [16, 32], "oversampling": [16, 96], "budget": [0.2]},
    findings=findings,
    panels=(by_rows, by_width),
    size=lambda **point: rows_for(**point) * (point["n"] + 256),
    caveat=SEARCHED,
)

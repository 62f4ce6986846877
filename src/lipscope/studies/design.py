"""What each study of a claim consists of, and how its verdict follows from the data."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lipscope.network.norms import exponent
from lipscope.runtime.errors import InputError
from lipscope.studies.table import Estimate, Table
from lipscope.theory.draws import sampler, whole
from lipscope.theory.ensemble import MOST_LAYERS

CONSISTENT, UNDECIDED, CONTRADICTED, REPORTED = "consistent", "undecided", "contradicted", "reported"

SEARCHED = "A search gives lower bounds on a supremum: it can contradict an upper rate, but never confirm one."


@dataclass(frozen=True)
class Finding:
    """A measured quantity, and the range in which the claim puts it. With no range it is only reported."""

    name: str
    estimate: Estimate
    least: float = -math.inf
    most: float = math.inf

    @property
    def verdict(self) -> str:
        """Consistent if the value is in the range, and contradicted if the whole confidence interval is outside."""
        if self.least == -math.inf and self.most == math.inf:
            return REPORTED
        if self.least <= self.estimate.value <= self.most:
            return CONSISTENT
        return CONTRADICTED if self.estimate.high < self.least or self.estimate.low > self.most else UNDECIDED

    @property
    def expected(self) -> str:
        if self.least == -math.inf:
            return "" if self.most == math.inf else f"at most {self.most:.3g}"
        return f"at least {self.least:.3g}" if self.most == math.inf else f"{self.least:.3g} to {self.most:.3g}"

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"verdict": self.verdict}


def near(name: str, estimate: Estimate, value: float, tolerance: float) -> Finding:
    return Finding(name, estimate, value - tolerance, value + tolerance)


def network_size(d: int, width: int, depth: int = 1, **_: Any) -> int:
    """The weights in a trial's network."""
    return width * (d + (depth - 1) * width + 1)


@dataclass(frozen=True)
class Design:
    """A claim of the papers, as an experiment."""

    source: str
    claim: str
    trial: Callable[..., Any]  # takes the grid's names, `weights` and `seed`
    grid: dict[str, list[Any]]  # a name with one value is a setting, which a run cannot vary
    seeds: int
    quick: dict[str, list[Any]]  # what a quick run changes
    findings: Callable[[Table], list[Finding]]
    panels: Sequence[Callable[[Any, Table], None]]  # each draws on one pair of axes
    size: Callable[..., float] = network_size  # about how many numbers a trial holds, given its point
    caveat: str = ""

    def settings(self, changes: Mapping[str, Any], quick: bool, seeds: int | None, first: int) -> dict[str, list[Any]]:
        """The grid to run, with a user's changes checked."""
        grid = self.grid | {"weights": ["gaussian"]}
        chosen = grid | (self.quick if quick else {})
        for name, given in changes.items():
            if name not in grid:
                raise InputError(f"This study has no {name!r} in its grid. Choose from {', '.join(grid)}.")
            values = [given] if isinstance(given, str | int | float) else given
            chosen[name] = list(dict.fromkeys(_like(grid[name][0], name, value) for value in values))
            if len(grid[name]) == 1 and len(chosen[name]) > 1:
                raise InputError(f"This study holds {name} fixed. Give one value, and run it again for another.")
        default = max(self.seeds // 2, 3) if quick else self.seeds
        count = whole(default if seeds is None else seeds, "The number of seeds", 100_000, least=2)
        first = whole(first, "The first seed", least=0)
        return chosen | {"seed": list(range(first, first + count))}


def _like(example: Any, name: str, value: Any) -> Any:
    """A user's value, perhaps as text, of the kind that the default grid has there."""
    if name == "p":
        return exponent(value)
    if isinstance(example, str):
        if name in ("weights", "bias"):
            sampler(value)
        return value
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 < number < math.inf:
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    return whole(number, name, MOST_LAYERS if name == "depth" else 10**9) if isinstance(example, int) else number

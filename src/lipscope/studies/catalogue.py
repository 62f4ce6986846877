"""Running the studies of the papers' claims by name."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from lipscope.runtime.errors import InputError
from lipscope.runtime.files import PathLike, atomic_write
from lipscope.runtime.pool import Where
from lipscope.runtime.runner import Progress
from lipscope.runtime.text import jsonable
from lipscope.studies.design import CONSISTENT, CONTRADICTED, UNDECIDED, Design, Finding
from lipscope.studies.figures import save_figure
from lipscope.studies.names import NAMES
from lipscope.studies.sweep import expand, study
from lipscope.studies.table import Table
from lipscope.theory.draws import check_memory

REVISION = 1  # raise it when a trial changes, so that old and new trials are never mixed in one folder


def design(name: str) -> Design:
    if name not in NAMES:
        raise InputError(f"Unknown study {name!r}. Choose from {', '.join(NAMES)}.")
    return import_module(f"lipscope.studies.claims.{name.replace('-', '_')}").DESIGN


@dataclass(frozen=True)
class Outcome:
    """What a study found."""

    plan: "Plan"
    table: Table
    findings: list[Finding]

    @property
    def verdict(self) -> str:
        """The worst of the findings' verdicts."""
        verdicts = {finding.verdict for finding in self.findings}
        return next((verdict for verdict in (CONTRADICTED, UNDECIDED, CONSISTENT) if verdict in verdicts), UNDECIDED)

    def to_dict(self) -> dict[str, Any]:
        about = {key: getattr(self.plan.design, key) for key in ("source", "claim", "caveat")}
        found = {"findings": self.findings, "verdict": self.verdict}
        return {"version": 1, "name": self.plan.name, **about, "grid": self.plan.grid, **found}


@dataclass(frozen=True)
class Plan:
    """A study with its grid chosen and checked."""

    name: str
    design: Design
    grid: dict[str, list[Any]]

    @classmethod
    def of(
        cls,
        name: str,
        changes: Mapping[str, Any] | None = None,
        *,
        quick: bool = False,
        seeds: int | None = None,
        first_seed: int = 0,
    ) -> "Plan":
        """`changes` replaces the values of some of the grid's names."""
        chosen = design(name)
        grid = chosen.settings(changes or {}, quick, seeds, first_seed)
        for point in expand(grid)[1]:
            check_memory(int(chosen.size(**point)), f"One trial of {name}")
        return cls(name, chosen, grid)

    def run(
        self,
        out: PathLike | None = None,
        *,
        executor: Where = None,
        workers: int | None = None,
        progress: Progress | None = None,
    ) -> Outcome:
        """Run or resume the trials, as `ls.study` does. `out` also gets `summary.json` and the figure."""
        label = f"{self.name} {REVISION}"
        table = study(self.design.trial, self.grid, executor, out, workers=workers, name=label, progress=progress)
        outcome = Outcome(self, table, self.design.findings(table))
        if out is not None:
            with atomic_write(Path(out) / "summary.json") as file:
                file.write(json.dumps(jsonable(outcome), indent=1).encode())
            save_figure(Path(out) / "figure", self.design.panels, table)
        return outcome

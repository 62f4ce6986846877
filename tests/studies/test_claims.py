"""Each study on a small grid: it agrees with the papers on their ensemble, and can tell a wrong one."""

import math

import pytest

from lipscope.studies.catalogue import Plan
from lipscope.studies.design import Finding
from lipscope.studies.names import NAMES
from lipscope.studies.table import Estimate

SMALL = {  # changes to the grid, and a law of weights under which the claim is false
    "pointwise": ({"d": [16, 256], "bias": ["zero"], "width": 32, "networks": 40}, "cauchy"),
    "isometry": ({"depth": [1, 2, 4], "width": [32, 128], "passes": 40}, "positive"),
    "regimes": ({"d": [4, 16], "p": [2, "inf"], "width": 128, "passes": 80}, "positive"),
    "direction": ({"d": [4, 16], "depth": [1, 2], "width": 128, "passes": 80}, "positive"),
    "width": ({"width": [64, 256], "depth": [1], "passes": 80}, "positive"),
    "depth": ({"depth": [1, 3], "bias": ["zero", "gaussian", "peaked"], "d": 4, "width": 48, "passes": 80}, "positive"),
    "shallow": ({"d": [8, 24], "p": [2], "budget": 0.08}, "positive"),
    "far-field": ({"radius": [4, 64], "width": 128, "points": 100}, "zero"),
    "tessellation": ({"m": [64, 1024], "steps": 12}, "positive"),
    "distortion": ({"m": [128, 1024], "steps": 8}, "positive"),
    "condition": ({"n": [2], "ratio": [16, 128], "budget": 0.08}, "positive"),
    "cones": ({"k": [2], "n": [8, 16], "oversampling": [12, 72], "budget": 0.05}, "positive"),
    "injectivity": ({"n": [6], "ratio": [2, 5, 8, 12], "budget": 0.03}, "positive"),
}


@pytest.mark.parametrize("name", NAMES)
def test_the_papers_ensemble_is_not_contradicted(name, tmp_path):
    outcome = Plan.of(name, SMALL[name][0], seeds=3).run(tmp_path, workers=1)
    verdicts = [finding.verdict for finding in outcome.findings]
    assert "contradicted" not in verdicts
    assert verdicts.count("consistent") >= verdicts.count("undecided")
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", NAMES)
def test_a_wrong_ensemble_is_contradicted(name, tmp_path):
    changes, wrong = SMALL[name]
    assert Plan.of(name, changes | {"weights": wrong}, seeds=3).run(tmp_path, workers=1).verdict == "contradicted"


@pytest.mark.parametrize(
    ("estimate", "verdict"),
    [
        ((0.5, 0.1, 0.9), "consistent"),
        ((0.7, 0.55, 0.85), "undecided"),
        ((0.7, 0.65, 0.75), "contradicted"),
        ((0.3, 0.25, 0.35), "contradicted"),
        ((math.nan,) * 3, "undecided"),
    ],
)
def test_verdicts(estimate, verdict):
    assert Finding("exponent", Estimate(*estimate), 0.4, 0.6).verdict == verdict
    assert Finding("constant", Estimate(*estimate)).verdict == "reported"


@pytest.mark.parametrize("name", NAMES)
def test_the_default_grids_are_within_the_limits(name):
    assert len(Plan.of(name, quick=True).grid["seed"]) < len(Plan.of(name).grid["seed"])

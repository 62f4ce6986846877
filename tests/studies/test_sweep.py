import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import lipscope as ls
from lipscope.runtime.runner import run

STORED = Path(__file__).parent / "stored_v1"  # never regenerate it: every release must read what this one wrote


def test_every_combination_becomes_a_row(tmp_path):
    table = ls.study(
        lambda a, b, c: {"sum": a + b}, {"a": np.array([1, 2]), "b": range(2), "c": "x"}, out=tmp_path, workers=1
    )
    assert (tmp_path / "results.csv").read_text() == "a,b,c,sum\n1,0,x,1\n1,1,x,2\n2,0,x,2\n2,1,x,3\n"
    assert list(ls.load_study(tmp_path)) == list(table)


def test_listed_points_single_values_and_several_rows():
    assert list(ls.study(lambda n: n / 2, [{"n": 1}], workers=1)) == [{"n": 1, "value": 0.5}]
    several = ls.study(lambda n: [{"i": i} for i in range(n)], {"n": [0, 1, 2]}, workers=1)
    assert several.to_dict() == {"n": [1, 2, 2], "i": [0, 0, 1]}


def test_results_do_not_depend_on_the_executor():
    def trial(d, seed):
        return ls.lower_bound(ls.theory.random_network(d, 24, 2, seed=seed), budget=0.02).value

    grid = {"d": [3, 6], "seed": range(2)}
    alone = ls.study(trial, grid, workers=1).to_dict()
    assert len(set(alone["value"])) == 4
    assert ls.study(trial, grid, workers=2).to_dict() == alone
    with ThreadPoolExecutor(3) as threads:
        assert ls.study(trial, grid, threads).to_dict() == alone


def scaled(factor):
    return lambda n: factor * n


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda n: n + 1, lambda n: n + 2),
        (lambda n: math.sin(n), lambda n: math.cos(n)),
        (scaled(2), scaled(3)),
        (partial(lambda n, k: n * k, k=2), partial(lambda n, k: n * k, k=3)),
    ],
)
def test_a_folder_refuses_another_trial_or_grid(tmp_path, first, second):
    here = {"out": tmp_path, "workers": 1}
    rows = list(ls.study(first, {"n": [1, 2]}, **here))
    with pytest.raises(ls.InputError, match="differs in trial"):
        ls.study(second, {"n": [1, 2]}, **here)
    with pytest.raises(ls.InputError, match="differs in grid"):
        ls.study(first, {"n": [1, 3]}, **here)
    assert list(ls.study(first, {"n": [1, 2]}, **here)) == rows


def test_a_named_study_resumes_after_its_trial_is_mended(tmp_path):
    here = {"out": tmp_path, "workers": 1, "name": "inverses"}
    with pytest.raises(ZeroDivisionError, match="'n': 0"):
        ls.study(lambda n: 1 / n, {"n": [2, 0]}, **here)
    assert len(ls.load_study(tmp_path)) == 1
    assert ls.study(lambda n: math.inf, {"n": [2, 0]}, **here)["value"].tolist() == [0.5, math.inf]


def test_results_stored_by_the_first_release_open_and_resume(tmp_path):
    assert list(ls.load_study(STORED)) == [
        {"p": 2.0, "law": "gaussian", "slope": 1.5},
        {"p": math.inf, "law": "gaussian", "slope": math.inf},
    ]
    folder, grid = shutil.copytree(STORED, tmp_path / "copy"), {"p": [2.0, math.inf, 1.0], "law": "gaussian"}
    table = ls.study(lambda p, law: {"slope": 7}, grid, out=folder, name="sample", workers=1)
    assert table["slope"].tolist() == [1.5, math.inf, 7]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"n": []}, "empty"),
        ({"m": [1]}, "arguments"),
        ([1, 2], "list of dicts"),
        ({"n": [object()]}, "Cannot store"),
        ({"n": range(10**12)}, "too large"),
        ({"n": range(10**30)}, "too large"),
        ({"n": range(10**4), "m": range(10**4)}, "too large"),
    ],
)
def test_bad_grids(grid, message):
    with pytest.raises(ls.InputError, match=message):
        ls.study(lambda n: n, grid, workers=1)


def test_loading_what_is_no_study(tmp_path):
    with pytest.raises(ls.InputError, match="Cannot read"):
        ls.load_study(tmp_path)
    run(abs, [1], identity={}, out=tmp_path, workers=1)
    with pytest.raises(ls.InputError, match="not a study"):
        ls.load_study(tmp_path)

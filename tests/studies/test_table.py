import csv
import math

import numpy as np
import pytest
from scipy import stats

from lipscope import InputError
from lipscope.studies.table import Table


def test_a_mean_has_students_interval_over_the_seeds():
    values = np.random.default_rng(0).standard_normal((6, 4))
    table = Table.of([{"seed": seed, "y": y} for seed, row in enumerate(values) for y in row])
    found = table.mean("y")
    assert (found.low, found.high) == pytest.approx(stats.ttest_1samp(values.mean(1), 0).confidence_interval())


def test_intervals_on_exponents_cover_the_truth_despite_dependence_within_a_seed():
    rng, hits = np.random.default_rng(1), []
    x, seeds = np.tile([1.0, 2, 4, 8], 5), np.repeat(np.arange(5), 4)
    for _ in range(400):
        y = x**0.5 * (1 + 0.05 * rng.standard_normal(20) + 0.1 * rng.standard_normal(5)[seeds] * np.log(x))
        found = Table({"x": x, "y": y, "seed": seeds}).exponent("y", "x")
        hits.append(found.low <= 0.5 <= found.high)
    assert 0.92 < np.mean(hits) < 0.98


def test_too_little_data_gives_nan():
    table = Table.of([{"seed": 0, "x": 1, "y": 2}, {"seed": 0, "x": 4, "y": 8}])
    assert table.exponent("y", "x").value == pytest.approx(1)
    assert math.isnan(table.exponent("y", "x").low)
    assert math.isnan(table.where(x=1).exponent("y", "x").value)
    assert math.isnan(table.where(x=3).mean("y").value)


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    Table.of([{"=name": "=1+1", "y": -1.5}, {"=name": 'a,"b"\x1b[2J'}]).to_csv(tmp_path / "rows.csv")
    with (tmp_path / "rows.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["'=name", "y"], ["'=1+1", "-1.5"], ['a,"b"\\x1b[2J', "nan"]]


def test_bad_columns():
    table = Table.of([{"name": "a", "y": 1}])
    with pytest.raises(InputError, match="name, y"):
        table.mean("z")
    with pytest.raises(InputError, match="numbers"):
        table.mean("name")

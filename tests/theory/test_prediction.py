import json
import math
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import lipscope as ls
from lipscope import theory
from lipscope.cli.app import app


def command(line):
    return CliRunner().invoke(app, ["predict", *line.split()], catch_exceptions=False).stdout


def test_the_estimate_matches_the_search_on_fresh_networks():
    errors, inside = [], []
    for seed, (d, width, depth, p, init) in enumerate(
        [
            (12, 100, 1, 2, "paper"),
            (40, 150, 1, 1, "torch"),
            (24, 80, 2, "inf", "kaiming"),
            (70, 90, 2, 2, "xavier"),
            (16, 120, 1, "inf", "torch"),
        ]
    ):
        found = ls.lower_bound(theory.random_network(d, width, depth, init=init, seed=1000 + seed), p=p).value
        largest = theory.predict(d, width, depth, p=p, init=init).largest
        errors.append(abs(largest.median / found - 1))
        inside.append(largest.low < found < largest.high)
    assert np.median(errors) < 0.15
    assert sum(inside) >= 3


@pytest.mark.parametrize(("init", "p", "order"), [("paper", 1, math.inf), ("torch", "inf", 1), ("xavier", 2, 2)])
def test_the_typical_slope_is_that_of_real_networks(init, p, order):
    nets = (theory.random_network(10, [60, 40], outputs=1, init=init, seed=seed) for seed in range(500))
    slopes = [np.linalg.norm(net.jacobian(np.ones(10))[0], order) for net in nets]
    typical = theory.predict(10, [60, 40], p=p, init=init).typical
    assert np.median(slopes) == pytest.approx(typical.median, rel=0.06)
    assert np.quantile(slopes, [0.05, 0.95]) == pytest.approx([typical.low, typical.high], rel=0.15)


def test_expected_beta():
    found = ls.conditioning(ls.init.gaussian(1200, 20, seed=0), budget=0.5, workers=1)
    assert theory.expected_beta(1200, 20) == pytest.approx(found.beta.lower, rel=0.1)
    assert theory.expected_beta(14, 2) > theory.expected_beta(15, 2) > theory.expected_beta(20, 2)
    assert theory.injective_width(100) == 670
    betas = [theory.expected_beta(rows, 100) for rows in (669, 670, 1000, 10**4, 10**12)]
    assert betas == sorted(set(betas), reverse=True)
    assert (betas[0], betas[-1]) == (math.inf, pytest.approx(math.sqrt(2), rel=1e-3))


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"d": 784}, "inputs 784"),
        ({"width": 10**6}, "width 1e+06"),
        ({"depth": 50}, "depth 50"),
        ({"width": [100, 300]}, "harmonic mean, 150"),
        ({"p": 3}, "p = 3"),
        ({"d": 100, "width": 1000}, "beta"),
    ],
)
def test_it_says_when_it_extrapolates(arguments, reason):
    inside = {"d": 16, "width": 256, "depth": 2}
    assert not theory.predict(**inside).extrapolations
    beyond = theory.predict(**inside | arguments)
    assert any(reason in line for line in beyond.extrapolations)
    assert 0 < beyond.typical.median < beyond.largest.median < math.inf


def test_the_command_prints_estimates_and_json_that_mirrors_the_result():
    line = "--inputs 64 --width 512 --depth 2 -p inf --init kaiming"
    expected, printed = theory.predict(64, 512, 2, p="inf", init="kaiming"), json.loads(command(f"{line} --json"))
    assert printed["largest"] == expected.largest.to_dict()
    assert [layer["beta"] for layer in printed["layers"]] == [expected.layers[0].beta, None]
    text = command(line)
    assert str(expected.largest) in text
    assert text.count("bound") == text.count("None is a bound") == 1


def test_the_command_compares_a_model(tmp_path):
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "net.npz", W0=rng.uniform(-1, 1, (80, 25)), W1=rng.uniform(-1, 1, (3, 80)))
    line = f"{tmp_path / 'net.npz'} --activation tanh"
    printed = json.loads(command(f"{line} --json"))
    assert (printed["inputs"], printed["widths"], printed["outputs"], printed["init"]) == (25, [80], 3, "torch")
    assert printed["drift"]["layers"][0]["size"]["ratio"] == pytest.approx(5, rel=0.05)
    assert "Extrapolated: the model uses tanh" in command(line)


def test_a_prediction_loads_nothing_slow():
    code = "import sys, lipscope as ls; ls.theory.predict(8, 64, 2); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"scipy.stats", "scipy.optimize", "matplotlib", "onnx", "torch"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "either"),
        ("--inputs 4", "either"),
        ("net.onnx --inputs 4 --width 4", "either"),
        ("--inputs 0 --width 4 --depth 1", "inputs"),
        ("--inputs 4 --width -4 --depth 1", "width"),
        ("--inputs 4 --width wide --depth 1", "width"),
        ("--inputs 4 --width 4", "depth"),
        ("--inputs 4 --width 4 --depth 1 -p 0", "from 1 to inf"),
        ("--inputs 4 --width 4 --depth 1 --init lecun", "xavier"),
    ],
)
def test_bad_input(line, message):
    with pytest.raises(ls.InputError, match=message):
        command(line)

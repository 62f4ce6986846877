import math

import numpy as np
import pytest
from scipy import stats

import lipscope as ls
from lipscope.theory.draws import LAWS


def parameters(net):
    return [layer.terms[0].map.weight for layer in net.layers[1:]], [layer.bias for layer in net.layers[1:]]


def test_the_papers_ensemble():
    weights, biases = parameters(ls.theory.random_network(50, 400, 2))
    assert [w.shape for w in weights] == [(400, 50), (400, 400), (1, 400)]
    for weight, variance in zip(weights, [2 / 400, 2 / 400, 1]):
        assert stats.kstest(weight.ravel() / math.sqrt(variance), "norm").pvalue > 0.01
    assert not np.concatenate(biases).any()


@pytest.mark.parametrize("init", ["torch", "kaiming", "xavier"])
def test_schemes_match_pytorch(init):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    for weight, bias in zip(*parameters(ls.theory.random_network(60, [300, 100], outputs=200, init=init))):
        layer = torch.nn.Linear(*weight.shape[::-1]).requires_grad_(False)
        if init == "torch":
            assert stats.ks_2samp(bias, layer.bias.numpy()).pvalue > 0.001
        else:
            {"kaiming": torch.nn.init.kaiming_normal_, "xavier": torch.nn.init.xavier_uniform_}[init](layer.weight)
        assert stats.ks_2samp(weight.ravel(), layer.weight.numpy().ravel()).pvalue > 0.001


@pytest.mark.parametrize(
    ("bias", "truth"),
    [
        ("gaussian", stats.norm(0, 2)),
        ("uniform", stats.uniform(-2 * 3**0.5, 4 * 3**0.5)),
        (stats.expon(), stats.expon(scale=2)),
        (stats.Normal(mu=1, sigma=3), stats.norm(2, 6)),
        (lambda rng, shape: rng.laplace(size=shape), stats.laplace(scale=2)),
    ],
)
def test_bias_laws_leave_the_weights_alone(bias, truth):
    weights, biases = parameters(ls.theory.random_network(3, 2000, 1, bias=bias, bias_scale=2, seed=5))
    assert stats.kstest(biases[0], truth.cdf).pvalue > 0.001
    np.testing.assert_array_equal(weights[1], parameters(ls.theory.random_network(3, 2000, 1, seed=5))[0][1])


@pytest.mark.parametrize("name", sorted(set(LAWS) - {"zero", "cauchy"}))
def test_named_laws_keep_the_schemes_variance(name):
    weights, _ = parameters(ls.theory.random_network(1000, 1000, 1, weights=name))
    assert np.mean(weights[0] ** 2) == pytest.approx(2 / 1000, rel=0.05)


def test_other_activations():
    net = ls.theory.random_network(3, 5, 1, activation="tanh", outputs=2)
    (first, last), _ = parameters(net)
    np.testing.assert_allclose(net(np.ones(3)), last @ np.tanh(first.sum(1)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"d": 0}, "inputs"),
        ({"width": -4}, "width"),
        ({"width": 2.5}, "width"),
        ({"depth": 0}, "depth"),
        ({"depth": None}, "depth"),
        ({"width": [4, 4, 4]}, "3 widths"),
        ({"width": 10**6}, "too large for memory"),
        ({"init": "he"}, "kaiming"),
        ({"bias": "normal"}, "gaussian"),
        ({"bias": lambda rng, shape: 1.0}, "shape"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ls.InputError, match=message):
        ls.theory.random_network(**{"d": 3, "width": 4, "depth": 2} | change)

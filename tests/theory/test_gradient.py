import math

import numpy as np
import pytest
from scipy import stats

import lipscope as ls
from lipscope import theory

NORMS = [1, 1.5, 2, 4, math.inf]


@pytest.mark.parametrize(("init", "bias"), [("paper", None), ("kaiming", "uniform")])
def test_the_law_is_that_of_real_networks(init, bias):
    nets = [theory.random_network(5, [14, 20], bias=bias, init=init, seed=seed) for seed in range(1500)]
    real = np.array([net.jacobian(np.arange(5.0))[0] for net in nets])
    coins = [theory.formal_gradient(net, pattern=theory.decoupled_gates(net, i)) for i, net in enumerate(nets)]
    law = theory.gradient_law(5, [14, 20], init=init)
    assert stats.ks_2samp(real[:, 0], law.sample(20_000)[:, 0]).pvalue > 0.01
    for p in NORMS:
        for gradients in real, coins:
            assert stats.kstest(np.linalg.norm(gradients, p, axis=1), law.cdf, args=(p,)).pvalue > 0.001
    lengths = np.linalg.norm(real, axis=1)
    assert stats.kstest(lengths, theory.gradient_law(5, 10**6, 2, init=init).cdf).pvalue < 1e-6  # width matters


@pytest.mark.parametrize("p", NORMS)
@pytest.mark.parametrize("sizes", [(1, 3, 2), (7, 16, 3), (30, 1e6, 5)])
def test_moments_and_quantiles_agree_with_sampling(sizes, p):
    law = theory.gradient_law(*sizes)
    norms, levels = np.linalg.norm(law.sample(100_000), p, axis=1), np.array([0.3, 0.5, 0.9, 0.99])
    for order in 1, 2:
        assert abs(law.moment(order, p) - (norms**order).mean()) < 4 * stats.sem(norms**order)
    np.testing.assert_allclose((norms[:, None] <= law.quantile(levels, p)).mean(0), levels, atol=0.006)
    assert stats.ks_2samp(norms[:30_000], law.sample_norm(30_000, p, seed=1)).pvalue > 0.001


@pytest.mark.parametrize("width", [1, 5, 300, 10**6, 10**9, 10**15])
def test_the_mean_square_is_d_at_any_width(width):
    law = theory.gradient_law(64, width, 4)
    assert law.moment(2) == pytest.approx(64, rel=1e-9)
    assert law.moment(4) == pytest.approx(64 * 66 * (1 + 5 / width) ** 4, rel=1e-8)


def test_a_very_wide_network_has_a_gaussian_gradient():
    law, levels = theory.gradient_law(1000, 10**12, 3), np.array([0.01, 0.5, 0.99])
    np.testing.assert_allclose(law.quantile(levels), stats.chi(1000).ppf(levels), rtol=1e-3)
    np.testing.assert_allclose(law.quantile(levels, "inf"), stats.halfnorm.ppf(levels**0.001), rtol=1e-3)
    assert law.mean(1) == pytest.approx(1000 * math.sqrt(2 / math.pi), rel=1e-3)
    assert law.moment(4, 4) == pytest.approx(3000, rel=2e-3)


def test_narrow_layers_can_be_dead():
    law = theory.gradient_law(3, 2, 2)
    assert law.dead == law.cdf(0) == pytest.approx(7 / 16)
    assert (law.sample_norm(50_000) == 0).mean() == pytest.approx(7 / 16, abs=0.01)
    assert law.quantile(0.4) == 0 < law.quantile(0.5)


@pytest.mark.parametrize(
    "call",
    [
        lambda law: law.sample(0),
        lambda law: law.sample(10**9),
        lambda law: law.quantile(1),
        lambda law: law.moment(-1),
        lambda law: law.sample_norm(5, p=0.5),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(ls.InputError):
        call(theory.gradient_law(3, 4, 2))

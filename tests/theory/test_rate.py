import math

import pytest

import lipscope as ls
from lipscope import theory


def by_theorem(*sizes, **options):
    return {(rate.theorem, rate.side): rate for rate in theory.rates(*sizes, **options)}


def test_zero_bias_rates_and_their_widths():
    log = math.log(64)
    rates = by_theorem(16, 1024, 2, p=4)
    assert {key: (rate.scale, 1024 / rate.width_ratio) for key, rate in rates.items()} == {
        ("3.4", "point"): pytest.approx((8, 4 * math.log(2 * math.e))),
        ("3.6", "lower"): pytest.approx((8, 4 * math.log(2 * math.e))),
        ("5.1", "lower"): pytest.approx((math.sqrt(8), 16 * log**2 * 2**18)),
        ("4.2", "upper"): pytest.approx((8 * math.sqrt(log), 16 * (8 * log**2 + 4 * log**3))),
    }


def test_biases_cost_the_root_of_the_depth():
    rates = by_theorem(16, 1024, 9, p=1, bias=True, spread=4)
    assert set(rates) == {("3.4", "point"), ("6.6", "lower"), ("6.4", "upper")}
    assert rates["6.4", "upper"].scale == pytest.approx(4 * (3 + math.sqrt(math.log(256))))
    assert rates["3.4", "point"].scale == pytest.approx(math.sqrt(math.log(16)))


@pytest.mark.parametrize(("p", "scale"), [(1, 4), (1.5, 4), (2, 4), ("inf", 16)])
def test_shallow_rates_match(p, scale):
    rates = by_theorem(16, 1024, 1, p=p)
    assert rates["6.8", "lower"].scale == rates["6.8", "upper"].scale == pytest.approx(scale)


def test_narrow_and_deep_networks_are_far_from_the_assumptions():
    assert all(0 <= rate.width_ratio < 0.01 and math.isfinite(rate.scale) for rate in theory.rates(784, 10, 500))


def test_a_rate_does_not_pass_for_a_bound():
    rate = theory.rates(16, 1024, 2)[-1]
    assert "unknown constant" in str(rate)
    assert "bound" not in str(rate)
    with pytest.raises(TypeError):
        float(rate)
    with pytest.raises(ls.InputError, match="spread"):
        theory.rates(16, 1024, 2, spread=0)

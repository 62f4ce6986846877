import numpy as np
import pytest
import torch

import lipscope as ls


@pytest.mark.parametrize("draw, within", [(ls.init.gaussian, 0.05), (ls.init.mirrored, 1e-12)])
def test_norms_are_kept(draw, within):
    x = np.random.default_rng(0).standard_normal((50, 6))
    gains = (np.maximum(x @ draw(20_000, 6, seed=1).T, 0) ** 2).sum(1) / (x**2).sum(1)
    assert gains == pytest.approx(1, abs=within)
    assert np.array_equal(draw(12, 6, seed=2), draw(12, 6, seed=np.random.default_rng(2)))


@pytest.mark.parametrize("fill", [ls.init.gaussian_, ls.init.mirrored_])
def test_a_linear_layer_is_filled_in_place(fill):
    layer, weight = torch.nn.Linear(3, 4000), torch.empty(4000, 3)
    parameter = layer.weight
    assert fill(layer, generator=torch.Generator().manual_seed(5)) is layer
    torch.manual_seed(5)
    assert torch.equal(fill(weight), layer.weight) and layer.weight is parameter and parameter.requires_grad
    assert not layer.bias.any() and float((weight**2).sum()) == pytest.approx(6, rel=0.05)


def test_the_mirrored_layer_stays_optimal_in_float32():
    weight = ls.init.mirrored_(torch.nn.Linear(16, 40)).weight
    assert ls.conditioning(weight).beta.upper == pytest.approx(2**0.5, rel=1e-5)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: ls.init.mirrored(7, 2), "even number"),
        (lambda: ls.init.mirrored(6, 4), "at least twice"),
        (lambda: ls.init.gaussian(0, 2), "rows"),
        (lambda: ls.init.gaussian(2, 2, seed=-1), "seed"),
        (lambda: ls.init.gaussian_(np.zeros((2, 2))), "without the underscore"),
        (lambda: ls.init.gaussian_(torch.nn.Conv1d(1, 1, 1)), "torch.nn.Linear"),
        (lambda: ls.init.gaussian_(torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(2, 2))), "computed"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ls.LipscopeError, match=message):
        call()

import numpy as np
import pytest

import lipscope as ls
from lipscope import theory

NET = theory.random_network(4, [6, 3, 7], bias="gaussian", bias_scale=0.2, seed=3)
POINTS = np.random.default_rng(0).standard_normal((5, 4))


def test_the_formal_gradient_is_the_derivative_off_the_kinks():
    steps = 1e-6 * np.eye(4)
    differences = [(NET(x + steps) - NET(x - steps))[:, 0] / 2e-6 for x in POINTS]
    assert np.abs(differences).max() > 0.01
    np.testing.assert_allclose(theory.formal_gradient(NET, POINTS), differences, atol=1e-8)


def test_at_a_kink_it_need_not_be():
    identity = ls.mlp([[[1], [-1]], [[1, -1]]])
    assert identity([[-2.0], [3.0]]).tolist() == [[-2], [3]]
    assert theory.formal_gradient(identity, [[0.0], [1.0]]).tolist() == [[0], [1]]


@pytest.mark.parametrize(("start", "stop"), [(start, stop) for stop in range(5) for start in range(stop + 1)])
def test_jacobians_between_layers(start, stop):
    for x, found in zip(POINTS, theory.formal_jacobian(NET, POINTS, start=start, stop=stop)):
        product, h = np.eye(NET.layers[start].size), x
        for index, layer in enumerate(NET.layers[1:], 1):
            weight = layer.terms[0].map.weight
            gate = (weight @ h + layer.bias > 0) | (index == 4)
            h = gate * (weight @ h + layer.bias)
            product = gate[:, None] * weight @ product if start < index <= stop else product
        np.testing.assert_allclose(found, product, atol=1e-14)


def test_randomised_gates_toss_coins_only_at_zero():
    for own, randomised in zip(theory.gates(NET, POINTS), theory.randomised_gates(NET, POINTS)):
        np.testing.assert_array_equal(own, randomised)
    wide = theory.random_network(2, 4000, 1)
    assert not theory.gates(wide, [0, 0])[0].any()
    assert theory.randomised_gates(wide, [0, 0])[0].mean() == pytest.approx(0.5, abs=0.03)


def test_the_zero_bias_network_is_the_limit_far_away():
    np.testing.assert_allclose(theory.zero_bias(NET)(POINTS), NET(1e10 * POINTS) / 1e10, atol=1e-8)


def test_separating_hyperplanes():
    steps = ls.mlp([np.ones((4, 1)), np.ones((1, 4))], [-np.arange(4.0), None])  # kinks at 0, 1, 2 and 3
    assert theory.separating_hyperplanes(steps, [0.5], [[0.7], [2.5], [9], [-1]]).tolist() == [[0], [2], [3], [1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.gates(theory.random_network(4, 3, 1, activation="tanh"), POINTS), "chain of ReLU"),
        (lambda: theory.gates(NET + NET, POINTS), "chain of ReLU"),
        (lambda: theory.formal_gradient(theory.random_network(4, 3, 1, outputs=2), POINTS), "one output"),
        (lambda: theory.formal_jacobian(NET), "either"),
        (lambda: theory.formal_jacobian(NET, pattern=[np.ones(6)]), "each hidden layer"),
        (lambda: theory.formal_jacobian(NET, POINTS, start=3, stop=2), "start"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ls.InputError, match=message):
        call()

"""Branch and bound against exhaustive enumeration, and against sampled Jacobians where that is impossible."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from lipschitz.oracles import jacobians, operator_norm, ratio
from peers import he_layers, lipmip

import lipscope as ls

INF = np.inf
NORMS = [(2, 2), (1, 1), (INF, INF), (INF, 1), (1, INF), (INF, 2), (2, 1), (1, 2), (2, INF), (3, INF), (1, 1.5)]


@st.composite
def tiny_networks(draw):
    """Small whole weights, often zero biases, and neurons that repeat or oppose each other."""
    sizes = [
        draw(st.integers(1, 2)),
        *draw(st.lists(st.integers(1, 4), min_size=1, max_size=3)),
        draw(st.integers(1, 2)),
    ]
    biased, weights, biases = draw(st.booleans()), [], []
    for columns, rows in pairwise(sizes):
        layer = draw(arrays(float, (rows, columns + 1), elements=st.integers(-2, 2), fill=st.nothing()))
        layer[-1] = draw(st.sampled_from([1, -1])) * layer[0] if draw(st.booleans()) else layer[-1]
        weights.append(layer[:, :-1])
        biases.append(layer[:, -1] * biased)
    return weights, biases


@settings(max_examples=150, phases=[Phase.generate])
@given(tiny_networks(), st.sampled_from(NORMS), st.sampled_from([None, (-1, 1), (0, 2), (0, INF), (-INF, 0.5)]))
def test_closes_on_the_enumerated_constant(layers, norms, sides):
    net, (p, q) = ls.mlp(*layers), norms
    box = [np.full(net.input_size, side, float) for side in sides or ()]
    truth = max(operator_norm(jacobian, p, q) for jacobian in jacobians(*layers, *box))
    result = ls.lipschitz(net, p=p, q=q, domain=sides and ls.Box(*box), rtol=1e-7, atol=1e-9)
    assert truth * (1 - 1e-6) <= result.lower <= truth * (1 + 1e-14)
    assert truth * (1 - 1e-14) <= result.upper <= truth * (1 + 1e-6) + 1e-8
    assert ls.check(net, result.certificate).upper == result.upper


@pytest.mark.parametrize("seed", range(4))
def test_agrees_with_a_mixed_integer_solver(seed):
    weights, biases = he_layers([4, 7, 7, 1], seed, bias_scale=0.3)
    truth = lipmip(weights, biases, -np.ones(4), np.ones(4))[0]
    result = ls.lipschitz(ls.mlp(weights, biases), p=INF, domain=ls.Box(-1, 1), rtol=1e-6)
    assert (result.lower, result.upper) == pytest.approx((truth, truth), rel=1e-5)


DOMAINS = [
    ls.Box([-1, 0], [0.5, 2]),
    ls.Box([-1, 0.3], [0.5, 0.3]),
    ls.Ball([0.2, -0.1], 0.7, p=1),
    ls.Ball([0.2, -0.1], 0.7, p=2),
    ls.Ball([0.2, -0.1], 0.7, p=INF),
]


def grid_in(domain):
    points = np.stack(np.meshgrid(*np.linspace(domain.lower, domain.upper, 301).T), -1).reshape(-1, 2)
    return points[domain.contains(points)]


@pytest.mark.parametrize("domain", DOMAINS, ids=["box", "segment", "diamond", "disc", "square"])
@pytest.mark.parametrize("activation", ["relu", "leaky_relu", "tanh", "gelu", "elu", "sin", "hardtanh"])
def test_closes_on_what_a_fine_grid_shows(domain, activation):
    weights, biases = he_layers([2, 6, 6, 2], seed=3, bias_scale=0.5)
    net = ls.mlp(weights, biases, activation=activation) + ls.linear([[0.1, 0], [0, -0.2]])
    sampled = np.linalg.norm(net.jacobian(grid_in(domain))[..., domain.lower < domain.upper], 2, axis=(1, 2)).max()
    result = ls.lipschitz(net, domain=domain)
    assert result.status == "closed"
    assert sampled <= result.upper <= 1.03 * sampled
    assert domain.contains(np.stack([result.witness.x, result.witness.y])).all()
    assert ratio(net, result.witness) >= result.lower
    assert ls.check(net, result.certificate).domain == domain


@pytest.mark.parametrize("p", [1, 2, INF])
@pytest.mark.parametrize("domain", [None, ls.Box(-1, 1)])
def test_along_a_direction(p, domain):
    layers, direction = he_layers([2, 5, 4, 2], seed=1, bias_scale=0.3), np.array([0.3, -1.7])
    box = [np.full(2, side) for side in (-1.0, 1.0)] if domain else []
    truth = max(np.linalg.norm(J.astype(float) @ direction, p) for J in jacobians(*layers, *box))
    result = ls.lipschitz(net := ls.mlp(*layers), p=p, domain=domain, direction=direction, rtol=1e-6)
    assert (result.lower, result.upper) == pytest.approx([truth / np.linalg.norm(direction, p)] * 2, rel=2e-6)
    step = result.witness.x - result.witness.y
    assert step / step[0] == pytest.approx(direction / direction[0])
    assert ls.check(net, result.certificate).direction == direction.tolist()


def test_closes_where_the_weights_are_only_known_to_rounding():
    """A division by 3 is inexact in float64, so neither proof of emptiness may rely on exact coefficients."""
    weights, biases = he_layers([2, 5, 5, 1], seed=2, bias_scale=0.3)
    truth = max(operator_norm(jacobian, 2, 2) for jacobian in jacobians(weights, biases))
    result = ls.lipschitz(ls.load(ls.mlp(weights, biases), input_scale=3), rtol=1e-6)
    assert (result.lower, result.upper) == pytest.approx([truth / 3] * 2, rel=2e-6)


def test_many_inputs_on_a_small_box():
    net, domain = ls.mlp(*he_layers([100, 30, 20, 1], seed=0, bias_scale=0.1)), ls.Box(0.49, 0.51)
    result = ls.lipschitz(net, p=INF, domain=domain)
    corners = 0.5 + 0.01 * np.random.default_rng(0).choice([-1, 1], (2000, 100))
    assert result.status == "closed"
    assert np.abs(net.jacobian(corners)).sum((1, 2)).max() <= result.upper

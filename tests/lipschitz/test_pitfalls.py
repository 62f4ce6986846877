"""Small networks on which tools of this kind go wrong, with the right answers."""

import numpy as np
import pytest
from lipschitz.oracles import ratio
from peers import he_layers

import lipscope as ls

RELU = ls.mlp([[[1.0]]], activation=["relu"])


def hinge(shift=0.0, sign=1.0):
    return RELU @ ls.linear([[sign]], [-shift])


def assert_closes_on(net, truth, **options):
    result = ls.lipschitz(net, rtol=1e-7, **options)
    assert truth * (1 - 1e-6) <= result.lower <= truth * (1 + 1e-12)
    assert truth * (1 - 1e-12) <= result.upper <= truth * (1 + 1e-6)
    assert ls.check(net, result.certificate).upper == result.upper
    return result


@pytest.mark.parametrize(
    ("net", "truth"),
    [
        (hinge() - hinge(sign=-1), 1),
        (ls.mlp([[[1], [-1]], [[1, -1]]]), 1),
        (ls.mlp([[[1], [-1]], [[1, -1]]], [[-1e-9, 0], [0]]), 1),
        (ls.mlp([[[1], [-1]], np.eye(2), [[1, 5]]]), 5),
        (RELU @ hinge() + 5 * (RELU @ hinge(sign=-1)), 5),
        (1e6 * (hinge(0.3) - hinge(0.3 + 1e-7)), 1e6),
        (ls.mlp([[[1], [1]], [[1e6, -1e6]]], [[-0.3, -0.3 - 1e-7], [0]]), 1e6),
        (hinge(-1) - hinge(1), 1),
        (ls.linear([[1e-5]]), 1e-5),
        (RELU, 1),
        (ls.identity(3), 1),
        (ls.mlp([[[2]], [[3]], [[-4]]], activation="linear"), 24),
        (ls.mlp([np.diag([10.0] + [1.0] * 783)], activation=["relu"]), 10),
        (ls.mlp([np.full((4, 4), 0.5)], activation=["relu"]), 2),
        ((ls.identity(1) + RELU) @ (ls.identity(1) + RELU) @ (ls.identity(1) + RELU), 8),
    ],
)
def test_closes_on_the_true_constant(net, truth):
    assert_closes_on(net, truth)


@pytest.mark.parametrize(
    "net", [hinge() - hinge(), ls.mlp([[[1], [1]], [[1, -1]]]), ls.identity(1) - hinge() + hinge(sign=-1)]
)
def test_terms_that_cancel_leave_nothing(net):
    result = ls.lipschitz(net)
    assert result.lower == 0
    assert result.upper < 1e-6


@pytest.mark.parametrize("box", [(0, 1), (2, 3)])
def test_flat_boxes_beside_a_ramp(box):
    assert ls.lipschitz(hinge(1) - hinge(2), domain=ls.Box(*box)).upper < 1e-9
    assert_closes_on(hinge(1) - hinge(2), 1, domain=ls.Box(0, 3))


@pytest.mark.parametrize("seed", range(6))
def test_zero_bias_networks_agree_with_a_sweep_over_angles(seed):
    net = ls.mlp(*he_layers([2, 4, 4, 1], seed))
    angles = np.linspace(0, 2 * np.pi, 200_001) + 1e-3
    truth = np.linalg.norm(net.jacobian(np.column_stack([np.cos(angles), np.sin(angles)]))[:, 0], axis=1).max()
    assert_closes_on(net, truth)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_extreme_scales_scale_the_constant(scale, p):
    weights = he_layers([2, 3, 3, 3, 3, 3, 1], seed=4)[0]
    truth = ls.lipschitz(ls.mlp(weights), p=p, rtol=1e-8)
    assert truth.lower > 0
    scaled = ls.lipschitz(ls.mlp([scale * weight for weight in weights]), p=p, rtol=1e-6)
    assert scaled.lower / scale**6 == pytest.approx(truth.lower, rel=1e-5)
    assert scaled.upper / scale**6 == pytest.approx(truth.upper, rel=1e-5)


def test_constants_beyond_float64_stay_sound():
    assert ls.lipschitz(ls.mlp([[[1e200]], [[1e200]]]), budget=0.1).upper == np.inf
    assert ls.lipschitz(ls.mlp([[[1e-200]], [[1e-200]]]), budget=0.1).upper > 0


def test_rows_of_very_different_scale_change_nothing():
    first, second, third = he_layers([4, 12, 12, 2], seed=1)[0]
    scales = 2.0 ** np.linspace(-80, 80, 12).round()
    skewed = ls.mlp([first * scales[:, None], second / scales, third])
    assert ls.upper_bound(skewed).value == pytest.approx(ls.upper_bound(ls.mlp([first, second, third])).value, rel=2e-3)


def test_orthogonal_float32_layer_far_from_the_origin():
    matrix = np.linalg.qr(np.random.default_rng(0).standard_normal((8, 8)))[0].astype(np.float32)
    net = ls.linear(matrix)
    result = assert_closes_on(net, np.linalg.norm(matrix.astype(float), 2), domain=ls.Box(999.9, 1000.1))
    assert ratio(net, result.witness) == pytest.approx(1, abs=1e-6)


def test_a_fixed_coordinate_does_not_count():
    assert_closes_on(ls.linear([[3, 4]]), 3, domain=ls.Box([0, 1], [1, 1]))


@pytest.mark.parametrize("domain", [ls.Box([1, 2], [1, 2]), ls.Ball([1, 2], 0)])
def test_one_point_has_constant_zero(domain):
    result = ls.lipschitz(net := ls.linear([[3, 4]]), domain=domain)
    assert (result.lower, result.upper, result.witness) == (0, 0, None)
    assert ls.check(net, result.certificate).upper == 0


def test_dead_layers_and_zero_matrices_give_zero():
    assert ls.lipschitz(ls.mlp([np.ones((3, 2)), np.zeros((3, 3)), np.ones((1, 3))])).upper == 0
    assert ls.lipschitz(ls.mlp([np.ones((3, 2)), np.ones((1, 3))], [[-9] * 3, [0]]), domain=ls.Box(-1, 1)).upper == 0
    dead = ls.mlp([np.eye(2), -np.ones((2, 2)), np.ones((1, 2))], [[0, 0], [-1, -1], [0]])
    assert ls.lipschitz(dead).upper < 1e-9


@pytest.mark.parametrize("exponents", [(200, -200, -200, 200), (300, -170, -170, 40), (-200, -200, 200, 200)])
@pytest.mark.parametrize("activation", [["relu", "linear", "relu"], ["linear", "linear", "relu"], "relu"])
@pytest.mark.parametrize("domain", [None, ls.Box(-1, 1)])
def test_underflow_on_the_way_never_lowers_a_bound(exponents, activation, domain):
    net = ls.mlp([[[10.0**exponent]] for exponent in exponents], activation=activation)
    assert ls.upper_bound(net, p=1, domain=domain).value >= 1 - 1e-12


def test_underflow_of_a_linear_bound_never_fixes_a_gate():
    net = ls.mlp([[[1e170]], [[1e-170]], [[1e-170]], [[1e170]]], [[0], [0], [-0.25e-170], [0]])
    assert ls.upper_bound(net, domain=ls.Box(-1, 1)).value >= 1 - 1e-12


def test_a_direction_in_a_small_ball():
    assert_closes_on(ls.linear([[1, 2, 3]]), 6 / 3**0.5, domain=ls.Ball([2, 1, 0], 0.01), direction=[1, 1, 1])


@pytest.mark.parametrize("p", [1, 2])
def test_a_steep_cell_just_outside_a_ball_is_dropped(p):
    reach = 0.5 * np.linalg.norm([1, 2, 3], np.inf if p == 1 else 2)
    net = ls.mlp([[[1, 2, 3], [1, 0, 0]], np.eye(2), [[9, 1]]], [[5, 5], [-5 - 1.003 * reach, 0], [0]])
    steep = ls.mlp([[[1, 2, 0], [0, 0, 3], [-1, -2, 0]], [[1, 1, -1]], [[9]]], [[0, 5, 0], [-5 - 1.003 * reach], [0]])
    assert_closes_on(net, 1, domain=ls.Ball(0, 0.5, p=p))
    assert_closes_on(steep + ls.linear([[1, 0, 0]]), 1, domain=ls.Ball(0, 0.5, p=p))


def test_a_constant_network_closes():
    assert ls.lipschitz(RELU @ -RELU).status == "closed"


def test_a_free_neuron_that_nothing_moves():
    weights = [np.r_[np.eye(2), [[1, 1], [1, -1]]], 5 * np.eye(4)[:2], np.ones((1, 2))]
    assert_closes_on(ls.mlp(weights, [[2, 2, -5, 0], None, None]), 50**0.5, domain=ls.Box(-1, 1))

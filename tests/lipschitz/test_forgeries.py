"""Proofs built to make the checker accept what is false."""

import numpy as np
import pytest

import lipscope as ls
from lipscope.proof.check import certify
from lipscope.proof.problem import Question

BOX = ls.Box(-1, 1)
FIVE = ls.mlp([[[1]], [[5]]])


def forged(net, proof, *, lower=0.0, upper=0.0, domain=None, outputs=None, direction=None):
    claim = Question.about(net, 2, 2, domain, outputs, direction).to_dict()
    proof = {"ranges": None, "pair": None, **proof}
    return certify(net, {"kind": "lipschitz", **claim, "lower": lower, "upper": upper}, proof)


def one_leaf(kept, kinds, counts=(0,)):
    arrays = {"parent": [-1], "variable": [-1], "threshold": [0.0], "kinds": kinds, "counts": counts, "values": []}
    kept = [{"layer": layer, "neurons": np.array(neurons)} for layer, neurons in kept.items()]
    return {"kind": "tree", "kept": kept, "places": np.zeros(0, int), **{k: np.array(v) for k, v in arrays.items()}}


@pytest.mark.parametrize(
    "tree",
    [one_leaf({1: [0]}, [np.nan]), one_leaf({1: [0]}, [0], [2**55]), one_leaf({0: [0]}, [2]), one_leaf({-2: [0]}, [2])],
)
def test_malformed_leaves(tree):
    with pytest.raises(ls.CertificateError):
        ls.check(FIVE, forged(FIVE, {"upper": tree}, upper=1e-3))


def test_a_bound_on_a_sum_is_not_one_on_each_neuron():
    net = ls.mlp([[[1], [-1]], [[5, 3]]], [[-0.1, -0.1], [0]])
    proof = {"ranges": [{"layer": 1, "bounds": np.array([[0, 1]]), "mixes": []}], "upper": {"kind": "zero"}}
    with pytest.raises(ls.CertificateError, match="malformed"):
        ls.check(net, forged(net, proof, domain=BOX))


def test_a_neuron_that_cannot_matter_cannot_make_a_cell_empty():
    net = ls.mlp([[[1], [1]], np.eye(2), np.diag([5, 1])], [[0, 3], [0, 0], [0, 0]])
    proof = {"ranges": [], "upper": one_leaf({1: [0], 2: [0, 1]}, [2])}
    with pytest.raises(ls.CertificateError, match="live neuron"):
        ls.check(net, forged(net, proof, domain=BOX, outputs=[0]))


def test_a_pair_must_follow_the_direction_inside_the_domain():
    """On the box this is relu(a . x + c), which is constant along the direction; outside it is not."""
    a, b = np.array([-0.125, 1, -0.9375]), np.array([-1, 0, 0.75])
    least = ls.linear([b[:2]], b[2:]) - ls.mlp([[(b - a)[:2]]], [(b - a)[2:]], activation=["relu"])
    net, pair = ls.mlp([[[1]]], activation=["relu"]) @ least, {"x": [0, 1], "y": [2, 1], "careful": False}
    proof = {"upper": {"kind": "norms", "tight": False}, "pair": pair}
    certificate = forged(net, proof, lower=0.03, upper=99, domain=ls.Box(0, [4, 1]), direction=[1, 0.125])
    with pytest.raises(ls.CertificateError, match="pair shows"):
        ls.check(net, certificate)


def test_multipliers_cannot_hide_the_output_in_underflow():
    net = ls.linear([[weight := 1.45 * 2.0**-51]])
    proof = {"upper": {"kind": "ellipsoid", "axes": np.ones(2), "output_axes": np.array([2.0**1023])}}
    with pytest.raises(ls.CertificateError):
        ls.check(net, forged(net, proof, upper=0.9 * weight))

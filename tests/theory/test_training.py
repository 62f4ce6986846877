import json

import numpy as np
import pytest

import lipscope as ls
from lipscope import theory
from lipscope.runtime.text import jsonable


def scaled(net, factors, **options):
    weights = [factor * layer.terms[0].map.weight for factor, layer in zip(factors, net.layers[1:])]
    return ls.mlp(weights, **options)


def test_drift_finds_the_layers_that_grew():
    start = theory.random_network(20, [200, 150], outputs=3, init="kaiming", seed=7)
    still, moved = (
        theory.drift(scaled(start, factors), init="kaiming", output=2) for factors in ([1, 1, 1], [1, 4, 2])
    )
    assert [layer.size.ratio for layer in moved.layers] == pytest.approx([1, 4, 2], rel=0.1)
    assert [layer.norm.ratio for layer in moved.layers] == pytest.approx([1, 4, 2], rel=0.15)
    assert moved.layers[1].norm.now == pytest.approx(4 * np.linalg.norm(start.layers[2].terms[0].map.weight, 2))
    assert [still.typical.ratio, still.largest.ratio] == pytest.approx([1, 1], rel=0.3)
    assert [moved.typical.ratio, moved.largest.ratio] == pytest.approx([8, 8], rel=0.3)
    assert json.loads(json.dumps(jsonable(moved)))["layers"][1]["size"]["ratio"] == moved.layers[1].size.ratio


def test_drift_compares_like_activations_and_leaves_out_a_final_squashing():
    start = theory.random_network(20, 200, 3, init="xavier", seed=7)
    found = theory.drift(scaled(start, [1] * 4, activation=["tanh"] * 4), init="xavier")
    assert found.typical.ratio == pytest.approx(1, rel=0.3)
    assert "left out" in found.notes[0]


def test_drift_refuses_what_is_no_dense_chain():
    net = theory.random_network(3, 4, 2, outputs=3)
    for other in ls.linear(np.eye(2)), net + ls.identity(3), net + net, net @ (net + ls.identity(3)):
        with pytest.raises(ls.InputError, match="plain chains"):
            theory.drift(other)
    with pytest.raises(ls.InputError, match="output"):
        theory.drift(net, output=3)

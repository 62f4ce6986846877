"""Arithmetic on constants, against exact arithmetic."""

from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest

from lipscope.network.activations.names import named
from lipscope.network.tensors.builder import Builder
from lipscope.network.tensors.constant import Constant
from lipscope.network.tensors.linear import batch_norm, matmul

reals = np.frompyfunc(mp.mpf, 1, 1)


def holds(constant, truth):
    return (np.abs(reals(constant.value) - truth) <= constant.radius).all()


@pytest.mark.parametrize("size", [1e-160, 1.0, 1e50])
def test_the_error_covers_every_rounding(size):
    a, b, c = np.random.default_rng(0).standard_normal((3, 5, 5)) * [[[size]], [[size]], [[1]]]
    x, y, z = map(Constant.of, (a, b, c))
    a, b, c = reals(a), reals(b), reals(c)
    with mp.workdps(400):
        assert holds(x * y + z, a * b + c)
        assert holds((x * y * z).summed(), (a * b * c).sum(0))
        assert holds((x + z) @ (y * z), (a + c) @ (b * c))
        assert holds(x @ y, a @ b)
        assert holds((z * z + x * x).sqrt().reciprocal(), (c * c + a * a) ** -0.5)
        assert holds((z * z).monotone(np.exp), np.frompyfunc(mp.exp, 1, 1)(c * c))
        assert holds((z * z).activated(named("tanh")), np.frompyfunc(mp.tanh, 1, 1)(c * c))
        assert holds((z * z * z).activated(named("leaky_relu")), np.maximum(c**3, 0.01 * c**3))


def test_exact_results_stay_exact():
    a, b = (Constant.of(np.float32([0.1, 3])) for _ in "ab")
    assert (a * b).error is (a + b).error is Constant.of(4.0).sqrt().reciprocal().error is None


def test_a_computed_weight_that_cancels_keeps_its_error():
    left, right = np.array([[1e16, 1.0, -1e16], [1.0, 1.0, 1.0]]), np.array([[1.0, 0.1], [1.0, 0.2], [1.0, 0.3]])
    builder = Builder((2,))
    matmul(matmul(Constant.of(left), Constant.of(right)), builder.input)
    linear = builder.layers[1].terms[0].map
    assert linear.matrix()[0, 0] == 0  # the true entry is 1
    assert linear.inexact * linear.magnitude.matrix()[0, 0] >= 1


def test_batch_norm_states_the_rounding_of_its_factor():
    builder, variance = Builder((1, 1)), 0.3
    batch_norm(builder.input, None, None, Constant.of([0.0]), Constant.of([variance]), 1e-5)
    scaling = builder.layers[-1].terms[0].map
    square = Fraction(scaling.factor[0]) ** 2 * (Fraction(variance) + Fraction(1e-5))
    assert 0 < abs(square - 1) <= 2 * scaling.inexact < 1e-14

import math

import mpmath
import numpy as np
import pytest

import lipscope as ls
from lipscope import theory


def test_phi_and_the_angle_map_describe_a_wide_layer():
    rng = np.random.default_rng(0)
    layer, x, y = rng.standard_normal((400_000, 3)), rng.standard_normal((6, 3)), rng.standard_normal((6, 3))
    u, v = np.maximum(x @ layer.T, 0), np.maximum(y @ layer.T, 0)
    np.testing.assert_allclose(((u - v) ** 2).mean(1) / ((x - y) ** 2).sum(1), 0.5 - theory.phi(x, y), atol=0.005)
    cosines = (u * v).sum(1) / np.linalg.norm(u, axis=1) / np.linalg.norm(v, axis=1)
    np.testing.assert_allclose(np.arccos(cosines), theory.angle_map(theory.angle(x, y)), atol=0.005)


@pytest.mark.parametrize("rise", [1e-100, 1e-12, 1e-6, 0.01, 0.19, 0.21, 5])
def test_nearby_points_lose_no_digits(rise):
    with mpmath.workdps(400):
        t = mpmath.atan(rise)
        bend = (mpmath.sin(t) - t * mpmath.cos(t)) / mpmath.pi
        phi, after = bend * mpmath.hypot(1, rise) / mpmath.mpf(rise) ** 2, mpmath.acos(mpmath.cos(t) + bend)
    assert theory.phi([1, 0], [1, rise]) == pytest.approx(float(phi), rel=1e-12, abs=0)
    assert theory.angle_map(float(t)) == pytest.approx(float(after), rel=1e-12, abs=0)


def test_the_ends_of_phi():
    assert theory.phi([1, 2], [[-1, -2], [1, 2], [3, 6], [0, 0]]) == pytest.approx([0.25, 0, 0, 0])
    assert theory.angle_map([0, math.pi]) == pytest.approx([0, math.pi / 2])


def test_gaussian_widths_against_sampling():
    g = np.random.default_rng(1).standard_normal((100_000, 20))
    ranked = -np.sort(-np.abs(g))
    for best, arguments, differences in [
        (g, ("space", 20), True),
        (g, ("orthant", 20), True),
        (np.maximum(g, 0), ("orthant", 20), False),
        (g[:, :3], ("subspace", 20, 3), True),
        (ranked[:, :3], ("sparse", 20, 3), False),
        (ranked[:, :6], ("sparse", 20, 3), True),
        (g, ("sparse", 20, 15), True),
    ]:
        sampled = np.linalg.norm(best, axis=1).mean()
        assert theory.gaussian_width(*arguments, differences=differences) == pytest.approx(sampled, rel=0.005)


@pytest.mark.parametrize(
    "call",
    [
        lambda: theory.phi([1, 2], [1, 2, 3]),
        lambda: theory.angle([1, math.nan], [1, 2]),
        lambda: theory.angle_map(90),
        lambda: theory.gaussian_width("ice cream", 3),
        lambda: theory.gaussian_width("sparse", 3),
        lambda: theory.gaussian_width("subspace", 3, 4),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(ls.InputError):
        call()

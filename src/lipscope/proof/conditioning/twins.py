"""Rows that point in exactly opposite directions. Neither is ever surely on at their kink, yet one of them is."""

from collections import defaultdict
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from lipscope.network.arrays import Floats, Ints
from lipscope.proof.conditioning.chart import Chart


class Twins(NamedTuple):
    """Disjoint pairs of opposite rows, as (shorter, longer) x pairs."""

    covering: Ints  # at least one of the two is on
    exclusive: Ints  # at most one of the two is on


def twins(chart: Chart) -> Twins:
    """Match rows by their rounded directions, and keep the matches that hold exactly."""
    covering, exclusive = [], []
    layer, rows = chart.layer, chart.weights
    if not layer.terms[0].map.inexact and not np.any(layer.bias_error):
        pivots = rows[np.arange(len(rows)), np.abs(rows).argmax(1)]
        waiting = defaultdict(list)
        for row in np.flatnonzero(pivots):
            direction = hash((rows[row] / pivots[row] + 0.0).tobytes())
            if not (others := waiting[direction, pivots[row] < 0]):
                waiting[direction, pivots[row] > 0].append(row)
                continue
            pair = sorted([others.pop(0), row], key=lambda index: abs(pivots[index]))
            if _parallel(rows[pair], pivots[pair]):
                overlap = sum(Fraction(layer.bias[index]) / Fraction(abs(pivots[index])) for index in pair)
                covering += [pair] * (overlap >= 0)
                exclusive += [pair] * (overlap <= 0)
    return Twins(*(np.array(pairs, np.int64).reshape(-1, 2).T for pairs in (covering, exclusive)))


def _parallel(rows: Floats, pivots: Floats) -> bool:
    first, second = map(Fraction, pivots)
    return np.array_equal(rows[0], -rows[1]) or all(Fraction(a) * second == Fraction(b) * first for a, b in rows.T)

"""Nearby inputs of another class, by projecting onto linearised boundaries (after DeepFool and FAB)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lipscope.network.arrays import Array, Backend, Floats, Ints
from lipscope.network.layer import backward, evaluate
from lipscope.proof.classes import Classifier

PUSHES = (1.0, 1.05, 1.3, 2.0, 4.0)  # the lengths of successive steps to a boundary that has not been crossed yet


class Adversary:
    """Proposes points, which `Classifier.distances` has yet to verify."""

    def __init__(self, classifier: Classifier, precision: str) -> None:
        self.backend, self.p, self.valid = Backend(precision=precision), classifier.p, classifier.valid
        self.layers = [layer.to(self.backend) for layer in classifier.net.fused]
        self.lower, self.upper = self.backend.array(self.valid.lower), self.backend.array(self.valid.upper)
        self.grain = 100 * float(np.finfo(precision).eps)  # the share of a score that rounding may change
        self.limited = bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())

    def cross(
        self, x: Floats, start: Floats, classes: Ints, rivals: Ints, by: Floats, pulls: Sequence[float]
    ) -> Floats:
        """For each row, a point near x where the class is behind `by` so much, if one is found from `start`.

        Each pull goes that share of the way to the point of the rival's linearised boundary that is nearest to x.
        """
        home, z, by = self.backend.array(x), self.backend.array(start).copy(), self.backend.array(by)
        for share in pulls:
            scores, before = evaluate(self.layers, z)
            gradient, need = self._linearised(scores, before, classes, rivals, by)
            z += share * (self._projected(home, gradient, need + np.vecdot(gradient, z - home)) - z)
        rows = np.arange(len(z))
        for length in PUSHES:
            scores, before = evaluate(self.layers, z[rows])
            short = scores.max(1) - scores[np.arange(len(rows)), classes[rows]] <= by[rows] / 2
            if not len(rows := rows[short]):
                break
            before = [values[short] for values in before]
            gradient, need = self._linearised(scores[short], before, classes[rows], rivals[rows], by[rows])
            z[rows] = self._projected(z[rows], gradient, length * need)
        return self.valid.project(x + np.nan_to_num(z - home, posinf=0, neginf=0))

    def _linearised(
        self, scores: Array, before: list[Array], classes: Ints, rivals: Ints, by: Array
    ) -> tuple[Array, Array]:
        """The gradient of the rival's score less the class's, and how much that must still rise."""
        rows, signs = np.arange(len(scores)), np.zeros_like(scores)
        signs[rows, rivals], signs[rows, classes] = 1, -1
        gradient = backward(self.layers, signs, lambda i, a: a * self.layers[i].activation.derivative(before[i]))
        return gradient, by - np.vecdot(signs, scores)

    def _projected(self, x: Array, gradient: Array, need: Array) -> Array:
        """The nearest valid point at which `gradient . (point - x)` is `need`, or the closest to that."""
        size, floor = np.abs(gradient), np.finfo(x.dtype).tiny
        top = size.max(1, keepdims=True) + floor
        size, need = size / top, np.where(top > floor, np.maximum(need[:, None], 0) / top, 0)
        room: Any = np.where(gradient > 0, self.upper - x, x - self.lower) if self.limited else math.inf
        if self.p == 1:
            return x + np.copysign(_greedy(size, np.minimum(room, need / (size + floor)), need), gradient)
        rate = size if self.p == 2 else np.sign(size)
        level, move, gain = np.zeros_like(need), np.zeros_like(x), size * rate
        for _ in range(4 if self.limited else 1):  # Newton's method, from below, for the level that meets the need
            free = np.vecdot(gain, move < room)[:, None]
            level += np.divide(need - np.vecdot(size, move)[:, None], free, out=np.zeros_like(need), where=free > floor)
            move = np.minimum(level * rate, room)
        return x + np.copysign(move, gradient)


def _greedy(size: Array, room: Array, need: Array) -> Array:
    """Use up the coordinates that pay most, until the need is met."""
    order = np.argsort(-size, axis=1)
    gains = np.take_along_axis(size * room, order, 1)
    left = np.empty_like(gains)
    np.put_along_axis(left, order, need - (gains.cumsum(1) - gains), 1)
    return np.clip(np.divide(left, size, out=np.zeros_like(left), where=size > 0), 0, room)

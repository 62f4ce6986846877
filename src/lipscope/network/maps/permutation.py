"""Reordering entries, as between channels-last and channels-first layouts."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lipscope.network.arrays import Array, Backend
from lipscope.network.maps.base import LinearMap


class Permutation(LinearMap):
    """x -> x[order]."""

    error = 0.0

    def __init__(self, order: Array, inverse: Array = None) -> None:
        self.order, self.inverse = order, np.argsort(order) if inverse is None else inverse
        self.shape, self.cost = (len(order), len(order)), 4 * len(order)

    def apply(self, x: Array) -> Array:
        return _taken(x, self.order)

    def adjoint(self, y: Array) -> Array:
        return _taken(y, self.inverse)

    def absolute(self) -> LinearMap:
        return self

    def to(self, backend: Backend) -> LinearMap:
        if backend.device is None:
            return self
        import torch

        return Permutation(*(torch.tensor(order, device=backend.device) for order in (self.order, self.inverse)))

    def content(self) -> Iterator[Any]:
        yield from ("permutation", self.order)

    def stored_norm(self) -> float:
        return 1.0

    @property
    def norm_cost(self) -> int:
        return self.cost


def _taken(x: Array, order: Array) -> Array:
    return x.take(order, -1) if isinstance(x, np.ndarray) else x.index_select(-1, order)

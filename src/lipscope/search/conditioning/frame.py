"""How a search moves about a domain."""

import math

import numpy as np

from lipscope.network.arrays import Floats
from lipscope.network.domains import Ball, Box, Domain, region
from lipscope.network.norms import norm
from lipscope.proof.conditioning.cones import Sparse

INSET = 1e-4  # the share of the domain's width that a pair's centre keeps from its sides


class Frame:
    """A domain with its scale. `reach` is about how far out the kinks lie, or None where scale plays no part."""

    def __init__(self, domain: Domain | Sparse, size: int, reach: float | None) -> None:
        self.domain, self.size, self.reach = domain, size, reach
        self.hull = hull = region(None, size) if isinstance(domain, Sparse) else domain
        self.closed = np.isfinite(hull.lower) & np.isfinite(hull.upper)
        low, high = (
            np.where(self.closed, side, np.clip(0, hull.lower, hull.upper)) for side in (hull.lower, hull.upper)
        )
        self.origin, self.half = low / 2 + high / 2, high / 2 - low / 2
        if isinstance(hull, Ball):
            self.half = self.half * size ** (-1 / hull.p)

    def sample(self, rng: np.random.Generator, count: int) -> Floats:
        """Random points: where the domain is open, from near the kinks to so far out that biases do not matter."""
        radius = 1.0 if self.reach is None else self.reach * 10 ** rng.uniform(-1, 2, (count, 1))
        normal = rng.standard_normal((count, self.size)) * radius
        normal = np.where(
            np.isfinite(self.hull.lower), abs(normal), np.where(np.isinf(self.hull.upper), normal, -abs(normal))
        )
        return self.inside(self.origin + np.where(self.closed, self.half * rng.uniform(-1, 1, normal.shape), normal))

    def span(self, x: Floats) -> Floats:
        """For each point and coordinate, a step that changes much."""
        if self.hull.bounded:
            return np.broadcast_to(self.half, x.shape)
        offset = (x - self.origin)[..., ~self.closed]
        radius = np.sqrt((offset * offset).mean(-1, keepdims=True)) + (1e-9 if self.reach is None else self.reach / 30)
        return np.where(self.closed, self.half, radius)

    def inside(self, x: Floats) -> Floats:
        """Move points into the domain, and a little away from its sides."""
        if isinstance(self.domain, Ball):
            return self.origin + (self.domain.project(x) - self.origin) * (1 - INSET)
        if isinstance(self.domain, Box) and np.isfinite([self.hull.lower, self.hull.upper]).any():
            return self.domain.inset(x, INSET * self.span(x))
        return self.domain.project(x)

    def room(self, x: Floats, direction: Floats) -> float:
        """How far a pair may stretch from x along a direction: inside the domain, and no farther than is natural."""
        hull, most = self.hull, 4 * float(norm(self.span(x), 2))
        if isinstance(hull, Ball):
            return float((hull.radius - norm(x - hull.center, hull.p)) / norm(direction, hull.p))
        room = np.where(direction > 0, hull.upper - x, x - hull.lower) / np.abs(direction)
        return min(most, float(room.min(initial=math.inf, where=direction != 0)))


class Adam:
    """Steps of about unit size in each coordinate."""

    def __init__(self) -> None:
        self.mean = self.square = np.zeros(())
        self.steps = 0

    def __call__(self, gradient: Floats) -> Floats:
        gradient = np.nan_to_num(gradient / np.abs(gradient).max(-1, keepdims=True), copy=False)
        self.mean, self.square = 0.8 * self.mean + 0.2 * gradient, 0.95 * self.square + 0.05 * gradient * gradient
        self.steps += 1
        return self.mean / (np.sqrt(self.square / (1 - 0.95**self.steps)) + 1e-9)

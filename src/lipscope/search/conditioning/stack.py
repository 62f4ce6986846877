"""The search for a network's flattest pair, and for two inputs that collide."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr

from lipscope.network.arrays import Bools, Floats
from lipscope.network.domains import Domain
from lipscope.network.layer import Layer, backward, evaluate, forward
from lipscope.network.norms import norm
from lipscope.proof.conditioning.pairs import free_coordinates
from lipscope.proof.conditioning.stack import MAX_JACOBIAN
from lipscope.runtime.effort import Effort, work
from lipscope.search.conditioning.descents import extreme_pairs, quiet_points
from lipscope.search.conditioning.frame import Frame

MAX_FACTORED = 10**8  # multiplications in a Gram matrix
ITERATIONS = 150  # of a least-squares solve without a matrix


class Tangent:
    """The Jacobian of the last layer at a point, by the coordinates that are free to move there."""

    def __init__(self, layers: Sequence[Layer], x: Floats, free: Bools) -> None:
        self.layers, self.free = layers, free
        self.slopes = [layer.activation.derivative(z) for layer, z in zip(layers, evaluate(layers, x)[1])]
        self.rows = np.flatnonzero(self.slopes[-1])
        self.small = _is_small(layers, len(self.rows))

    def apply(self, v: Floats) -> Floats:
        return forward(self.layers, v * self.free, lambda i, z: z * self.slopes[i])[..., self.rows]

    def adjoint(self, u: Floats) -> Floats:
        whole = np.zeros((*u.shape[:-1], self.layers[-1].size))
        whole[..., self.rows] = u
        return backward(self.layers, whole, lambda i, a: a * self.slopes[i]) * self.free

    def matrix(self) -> Floats:
        if not len(self.rows):
            return np.zeros((0, len(self.free)))
        small = len(self.rows) < len(self.free)
        return np.nan_to_num(self.adjoint(np.eye(len(self.rows))) if small else self.apply(np.eye(len(self.free))).T)

    def solver(self) -> Callable[[Floats], Floats]:
        """The shortest step that gives a change in the moving neurons."""
        if self.small:
            inverse = np.linalg.pinv(self.matrix(), rtol=1e-13) * self.free[:, None]
            return lambda change: inverse @ change
        operator = LinearOperator((len(self.rows), len(self.free)), self.apply, self.adjoint, dtype=float)
        return lambda change: lsqr(operator, change, atol=1e-10, btol=1e-10, iter_lim=ITERATIONS)[0]


def _is_small(layers: Sequence[Layer], moving: int) -> bool:
    """Whether the Jacobian of so many neurons is quick to write out and factorise."""
    rank = min(moving, layers[0].size)
    return rank * max(layer.size for layer in layers) <= MAX_JACOBIAN and rank * rank * layers[0].size <= MAX_FACTORED


class StackWitnesses:
    """Searches on the function from the input to the last of `layers`."""

    def __init__(self, layers: Sequence[Layer], domain: Domain, effort: Effort, rng: np.random.Generator) -> None:
        self.layers, self.domain, self.effort, self.rng = layers, domain, effort, rng
        size, first = layers[0].size, layers[1]
        gain = norm(first.linear_part([rng.standard_normal(size)]), 2)
        reach = float(norm(first.bias, 2) / gain)
        self.frame = Frame(domain, size, reach if 1e-100 < reach < 1e100 else 1.0)
        self.cost = sum(linear.cost for layer in layers for _, linear in layer.terms)
        self.neurons = sum(layer.size for layer in layers)
        self.count = int(np.clip(2**13 // self.neurons, 2, 32))
        self.step_work = work(3 * (self.count + 8) * self.cost, 25 * self.count * self.neurons, 70 + 20 * len(layers))

    def steps(self, most: int, share: float = 0.4) -> int:
        return int(np.clip(share * self.effort.left / self.step_work, 1, most))

    def collision_work(self, moving: int) -> float:
        """Roughly the work of `colliding`, where so many neurons move."""
        size = self.frame.size
        if not _is_small(self.layers, moving):
            return ITERATIONS * work(16 * self.cost, 20 * self.neurons, 200)
        return work(moving * (self.cost + 12 * moving * size), calls=500 * len(self.layers))

    def quiet(self, steps: int) -> Floats:
        """Points where few of the last layer's neurons are on, the fewest first."""
        points = self.frame.sample(self.rng, self.count)
        if self.layers[-1].activation.name != "relu":
            return points
        points, counts = quiet_points(self.layers, self.frame, points, steps)
        return points[np.argsort(counts, kind="stable")]

    def flat_pairs(self, steps: int) -> list[Floats]:
        """The flattest pair from random starts, near and far, and some along the Jacobian's weakest direction."""
        frame, rng = self.frame, self.rng
        x, y = frame.sample(rng, self.count), frame.sample(rng, self.count)
        pairs = np.stack([x, x + (y - x) * 10 ** rng.uniform(-2, 0, (self.count, 1))])
        pairs, ratios = extreme_pairs(self.layers, frame, pairs, -1, 10 ** rng.uniform(-1, 0, (self.count, 1)), steps)
        best = pairs[:, int(ratios.argmin())]
        centre = frame.inside(best.mean(0))
        tangent = Tangent(self.layers, centre, free := free_coordinates(self.domain, centre))
        if not free.any() or not tangent.small or work(10 * len(centre) ** 3) > steps * self.step_work:
            return [best]
        v = np.zeros(frame.size)
        v[free] = np.linalg.svd(np.linalg.qr(tangent.matrix()[:, free], mode="r"))[2][-1]
        return [best, *(np.stack([centre, centre + frame.room(centre, v) * share * v]) for share in (0.9, 1e-2, 1e-4))]

    def colliding(self, x: Floats, hint: Floats | None = None) -> Floats | None:
        """A second input with the output of x, to within rounding; it lies towards `hint` if that is given."""
        tangent = Tangent(self.layers, x, free_coordinates(self.domain, x))
        solve, v = tangent.solver(), (self.rng.standard_normal(len(x)) if hint is None else hint) * tangent.free
        for _ in range(2):
            v = v - solve(tangent.apply(v))
        v, (target, before) = v / norm(v, 2), evaluate(self.layers, x)
        rounding = 1e-13 * (norm(before[-1], 2) + norm(self.layers[-1].bias, 2))
        for share in 0.5 * 0.125 ** np.arange(10):
            length = share * self.frame.room(x, v)
            y, missed = x + length * v, math.inf
            for _ in range(25):  # Newton's steps, which a smooth activation needs
                change = evaluate(self.layers, y)[0] - target
                missed, earlier = norm(change, 2), missed
                if missed <= rounding and self.domain.contains(y) and norm(x - y, 2) > length / 4:
                    return y
                if not missed < earlier / 3 or np.delete(change, tangent.rows).any():
                    break
                y = y - solve(change[tangent.rows])
        return None

    def strongest(self, source: int, x: Floats, count: int) -> Floats | None:
        """So many directions from x, those that move layer `source` most."""
        tangent = Tangent(self.layers[: source + 1], x, free := free_coordinates(self.domain, x))
        if not tangent.small or count > min(len(tangent.rows), free.sum()):
            return None
        return np.linalg.svd(tangent.matrix(), full_matrices=False)[2][:count] * free

"""Looking for the steepest pair: rounds of climbing, from fresh points and from the best so far."""

import math
from collections.abc import Callable
from itertools import count

import numpy as np

from lipscope.network.arrays import Backend, Floats
from lipscope.network.domains import Ball
from lipscope.network.layer import evaluate, forward
from lipscope.network.norms import norm
from lipscope.proof.problem import Problem
from lipscope.runtime.effort import work
from lipscope.search.climb import Climber, P
from lipscope.search.pairs import Pair, pair_at, pass_work, steepness
from lipscope.search.settings import Search, Settings


class WitnessSearch:
    """Finds a first pair at once, and hands that and each better one to `offer`."""

    def __init__(self, problem: Problem, settings: Settings, offer: Callable[[Pair], None]) -> None:
        self.problem, self.settings, self.offer, self.rng = problem, settings, offer, settings.rng.spawn(1)[0]
        self.best, self.tried = -1.0, 0.0  # the best pair's ratio, and the slope of the latest point made into one
        self.terrain = Terrain(problem, self.rng)
        self.elite: tuple[Floats, Floats] = np.empty((0, problem.layers[0].size)), np.empty(0)
        self.consider(self.terrain.sample(int(np.clip(0.002 / pass_work(problem.layers, 1), 1, 32))))

    def consider(self, points: Floats) -> None:
        """Make a pair at the steepest of some points, if it may beat the best."""
        layers, effort = self.problem.layers, self.settings.effort
        outputs = layers[-1].size
        slopes, outward, steps = steepness(self.problem, points, self.rng.standard_normal((len(points), outputs)), 3)
        effort.spent += pass_work(layers, len(points)) * (3 if outputs == 1 else 7)
        top = np.argsort(-slopes)[:4]
        if outputs > 1 and slopes[top[0]] > 0.9 * self.best:
            rounds = int(np.clip(0.003 / pass_work(layers, 2), 6, 40))
            slopes[top], _, steps[top] = steepness(self.problem, points[top], outward[top], rounds)
            effort.spent += rounds * pass_work(layers, 4)
        winner = top[slopes[top].argmax()]
        slope, x = slopes[winner], points[winner]
        if slope > self.best * (1 + 1e-8) and abs(slope - self.tried) >= 1e-13 * slope:
            self.tried = slope
            effort.spent += 12 * pass_work(layers, 9) + work(calls=400)
            pair = pair_at(self.problem, x, steps[winner], float(self.terrain.lengths(x[None]).max()))
            if pair and pair.ratio > self.best:
                self.best = pair.ratio
                self.offer(pair)
                self._remember(x[None], np.array([slope]))

    def search(self) -> Search:
        yield pass_work(self.problem.layers, 16)
        climber, rng = Climber(self.problem, self._backend(), self.rng), self.rng
        most = int(np.clip(min(P["flops"] // climber.cost, 2**16 // climber.size), 2, P["batch"]))
        for turn in count():
            if turn == 1:
                climber.whiten()
            batch = min(most, 32 << min(turn, 4))
            kept = round(batch * (1 - P["fresh"])) if turn and len(self.elite[1]) else 0
            chosen = (rng.random(kept) ** 2 * len(self.elite[1])).astype(int)
            start = np.concatenate([self.elite[0][chosen], self.terrain.sample(batch - kept)])
            heat, vigour = (np.exp(rng.uniform(*np.log(P[key]), (batch, 1))) for key in ("tau", "lr"))
            heat[kept:] **= 0.4
            rate, lengths = P["gain"] * vigour * heat ** P["power"], self.terrain.lengths(start)
            start = self.problem.domain.project(start + P["noise"] * rate * lengths * rng.standard_normal(start.shape))
            affordable = 0.7 * self.settings.effort.left / climber.step_work(batch) - 6
            steps = int(max(min(P["steps"] * (1 + turn % 3), affordable), 4))
            points, slopes = yield from climber.climb(start, lengths, heat, rate, steps)
            points = self.problem.domain.project(np.nan_to_num(points))
            self._remember(points, slopes)
            if slopes.max() > 0.97 * self.best:
                self.consider(points[np.argsort(-slopes)[:4]])

    def _remember(self, points: Floats, slopes: Floats) -> None:
        """Keep the steepest points, but only one of any with nearly the same slope."""
        points, slopes = np.concatenate([self.elite[0], points]), np.concatenate([self.elite[1], slopes])
        order = np.argsort(-slopes, kind="stable")
        distinct = order[np.unique(np.round(-2000 * np.log(slopes[order] + 1e-300)), return_index=True)[1]]
        self.elite = points[distinct[: P["elite"]]], slopes[distinct[: P["elite"]]]

    def _backend(self) -> Backend:
        """Float32, unless the scales are extreme or the domain is tiny beside its distance from the origin."""
        x = self.terrain.sample(2)
        sizes = [self.best, *(np.abs(z).max() for z in evaluate(self.problem.layers, x)[1])]
        tame = all(size <= 0 or 1e-8 < size < 1e8 for size in sizes)
        coarse = self.terrain.lengths(x).max() > 1e-3 * np.abs(x).max()
        return self.settings.backend if tame and coarse else Backend(self.settings.backend.device, "float64")


class Terrain:
    """Where in the domain to start, and how far it is natural to move."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.rng, domain = problem, rng, problem.domain
        self.open = ~np.isfinite(domain.upper - domain.lower)  # coordinates with an infinite side
        self.anchor = np.where(self.open, np.clip(0, domain.lower, domain.upper), domain.lower / 2 + domain.upper / 2)
        self.half = np.where(self.open, 0, domain.upper / 2 - domain.lower / 2)
        if isinstance(domain, Ball):
            self.half = self.half / len(self.half) ** (1 / domain.p)
        self.typical = self._typical_size() if self.open.any() else 0.0

    def sample(self, number: int) -> Floats:
        """Fresh points. On open sides they range from near the anchor to where biases no longer matter."""
        rng, shape = self.rng, (number, len(self.anchor))
        far = self.typical * np.exp(rng.uniform(math.log(0.01), math.log(30), (number, 1)))
        spread = np.where(self.open, far * rng.standard_normal(shape), self.half * rng.uniform(-1.2, 1.2, shape))
        return self.problem.domain.project(self.anchor + spread)

    def lengths(self, x: Floats) -> Floats:
        """For each point and coordinate: the domain's half-width, or the point's own distance from the anchor."""
        size = norm((x - self.anchor) * self.open, 2)[:, None] / math.sqrt(max(self.open.sum(), 1))
        return np.where(self.open, size + 0.01 * self.typical, self.half)

    def _typical_size(self) -> float:
        """The size of input at which it starts to outweigh the first biases, or to bend a smooth activation."""
        layers, sizes = self.problem.layers, []
        before = evaluate(layers, self.anchor)[1]

        def probe(index: int, z: Floats) -> Floats:
            if not layers[index].is_linear and np.abs(z).mean() > 0:
                sizes.append((np.abs(before[index]).mean() + (not layers[index].activation.kinks)) / np.abs(z).mean())
            return z

        forward(layers, self.rng.standard_normal((2, len(self.anchor))) * self.open, probe)
        return next((float(size) for size in sizes if 0 < size < 1e200), 1.0)

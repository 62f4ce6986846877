"""Looking for the point where the network is steepest.

The slope of a ReLU network is piecewise constant, so a batch of points climbs a slope with softened gates, which
harden as it goes. Each round restarts from the best points so far and from fresh ones.
"""

import math
from collections.abc import Callable

import numpy as np

from lipscope.network.arrays import Array, Backend, Floats, namespace, to_numpy
from lipscope.network.domains import Box
from lipscope.network.layer import backward, evaluate, forward
from lipscope.network.maps.dense import Dense
from lipscope.network.norms import dual, norm, steepest
from lipscope.proof.problem import Problem
from lipscope.runtime.effort import work
from lipscope.search.multipliers import Search, Settings
from lipscope.search.pairs import Pair, pair_at, pass_work, steepness

P = dict(steps=30, elite=16, fresh=0.4, tau=(0.01, 1.0), lr=(0.003, 0.5), fall=0.1, lrfall=0.1, mom=0.6, white=0.5, noise=1.0, batch=128)


class WitnessSearch:
    """Keeps the best pair, and hands each better one to `offer`."""

    def __init__(self, problem: Problem, settings: Settings, offer: Callable[[Pair], None]) -> None:
        self.problem, self.rng, self.offer = problem, settings.rng.spawn(1)[0], offer
        self.settings, self.best, self.steepest_seen = settings, -1.0, 0.0
        domain, size = problem.domain, problem.layers[0].size
        self.anchor = domain.center if not isinstance(domain, Box) else domain.project(np.zeros(size))
        self.open = ~np.isfinite(domain.upper - domain.lower)  # coordinates with an infinite side
        self.half = np.where(self.open, 0, domain.upper / 2 - domain.lower / 2)
        self.anchor = np.where(self.open, self.anchor, domain.lower / 2 + domain.upper / 2)
        if not isinstance(domain, Box):
            self.half = self.half / size ** (1 / domain.p)
        self.typical = self._typical_size() if self.open.any() else 0.0
        self.elite: tuple[Floats, Floats] = np.empty((0, size)), np.empty(0)

    def consider(self, points: Floats, rounds: int = 4) -> None:
        """Try the steepest of some points."""
        outward = self.rng.standard_normal((len(points), self.problem.layers[-1].size))
        slopes, steps = steepness(self.problem, points, outward, rounds)
        top = int(slopes.argmax())
        if slopes[top] < (1 - 0.03 * (outward.shape[1] > 1)) * self.best:
            return
        x, step = points[top], steps[top]
        if outward.shape[1] > 1:
            rounds = int(np.clip(0.002 / pass_work(self.problem.layers, 2), 10, 60))
            outward = np.concatenate([outward[top : top + 1], self.rng.standard_normal((3, outward.shape[1]))])
            slopes, steps = steepness(self.problem, np.tile(x, (4, 1)), outward, rounds)
            step = steps[top := int(slopes.argmax())]
        if slopes[top] > self.best * (1 + 1e-8) and abs(slopes[top] - self.steepest_seen) >= 1e-12 * slopes[top]:
            self.steepest_seen = slopes[top]
            self.settings.effort.spent += 12 * pass_work(self.problem.layers, 9) + work(calls=400)
            pair = pair_at(self.problem, x, step, float(self._lengths(x[None]).max()))
            if pair and pair.ratio > self.best:
                self.best = pair.ratio
                self.offer(pair)

    def glance(self) -> None:
        """A first pair, as cheaply as possible."""
        self.consider(self._fresh(int(np.clip(0.002 / pass_work(self.problem.layers, 1), 1, 32))), 2)

    def search(self) -> Search:
        layers = self.problem.layers
        cost, size = sum(m.cost for layer in layers for _, m in layer.terms), sum(layer.size for layer in layers)
        batch = int(np.clip(min(2**29 // cost, 2**17 // size), 2, P["batch"]))
        backend = self._backend(cost)
        self.layers = [layer.to(backend) for layer in layers]
        self.backend, self.whitener = backend, None
        step_work = work(2.5 * (batch + 4) * cost, 22 * batch * size, 36 * len(layers) + 50)
        for turn in range(10**9):
            if turn == 1:
                self.whitener = self._whitener()
            kept = min(round(batch * (1 - P["fresh"])), batch * len(self.elite[1]))
            chosen = (self.rng.random(kept) ** 2 * len(self.elite[1])).astype(int)
            start = np.concatenate([self.elite[0][chosen], self._fresh(batch - kept)])
            steps = int(min(P["steps"] * (1 + turn % 3), self.settings.effort.left / step_work - 4))
            yield from (climb := self._climb(start, kept, max(steps, 3), step_work))
            del climb

    def _climb(self, start: Floats, kept: int, steps: int, step_work: float) -> Search:
        """One round, from these points, of which the first `kept` are from the elite."""
        problem, array, rng = self.problem, self.backend.array, self.rng
        yield 3 * step_work
        tau, rate = (np.exp(rng.uniform(*np.log(P[key]), (len(start), 1))) for key in ("tau", "lr"))
        rate = np.sqrt(rate * tau) * 0.5
        tau[kept:], rate[kept:] = tau[kept:] ** 0.5, rate[kept:] ** 0.5 * 0.7
        lengths = self._lengths(start)
        start = problem.domain.project(start + P["noise"] * rate * lengths * rng.standard_normal(start.shape))
        x, lengths = array(start), array(lengths)
        xp = namespace(x)
        widths = [width * array(tau) for width in self._spreads(x, lengths)]
        rate, white = array(rate), array(rng.random((len(start), 1)) < P["white"])
        step = self._direction(array(rng.standard_normal(start.shape)))
        best, record, velocity = x, array(np.zeros(len(start))), 0.0
        for index in range(steps):
            yield step_work
            share = index / steps
            slope, step, gradient = self._gradients(x, step, widths, P["fall"] ** share)
            best, record = xp.where((slope > record)[:, None], x, best), xp.maximum(record, xp.nan_to_num(slope))
            gradient = _unit(gradient * lengths)
            if self.whitener is not None:
                gradient = _unit(white * _unit(self.whitener.apply(gradient)) + (1 - white) * gradient)
            velocity = P["mom"] * velocity + gradient
            x = self._project(x + (rate * P["lrfall"] ** share) * lengths * self._move(velocity))
        self._remember(problem.domain.project(np.asarray(to_numpy(best), np.float64)), np.asarray(to_numpy(record)))

    def _gradients(self, x: Array, step: Array, widths: list[Array], hardening: float) -> tuple[Array, Array, Array]:
        """The true slope at x, a better step, and the gradient in x of the softened slope."""
        xp, problem, seen = namespace(x), self.problem, {}

        def push(index: int, both: Array) -> Array:
            layer = self.layers[index]
            z = both[0] + layer.bias
            if layer.is_linear:
                return xp.stack([z, both[1]])
            soft, bend = layer.activation.softened(z, widths[index] * hardening)
            seen[index] = layer.activation.derivative(z), soft, bend * both[1]
            return xp.stack([layer.activation.value(z), soft * both[1]])

        def pull(index: int, three: Array) -> Array:
            if index not in seen:
                return three
            true, soft, bend = seen[index]
            return xp.stack([true * three[0], soft * three[1], true * three[2] + bend * three[1]])

        outward = steepest(forward(self.layers, xp.stack([x, step]), push)[1], dual(problem.q))
        true, soft, gradient = backward(self.layers, xp.stack([outward, outward, 0 * outward]), pull)
        return xp.abs(xp.sum(true * self._direction(true), axis=-1)), self._direction(soft), gradient

    def _direction(self, gradient: Array) -> Array:
        problem, array = self.problem, self.backend.array
        if problem.direction is None:
            return steepest(gradient * array(problem.moving), problem.p)
        return namespace(gradient).ones_like(gradient) * array(problem.direction * problem.scale)

    def _move(self, velocity: Array) -> Array:
        unit = _unit(velocity)
        return unit if self.open.any() or not isinstance(self.problem.domain, Box) else _unit(unit / (abs(unit) + 0.3))

    def _project(self, x: Array) -> Array:
        domain = self.problem.domain
        if isinstance(domain, Box):
            return namespace(x).clip(x, self.backend.array(domain.lower), self.backend.array(domain.upper))
        return self.backend.array(domain.project(np.asarray(to_numpy(x), np.float64)))

    def _spreads(self, x: Array, lengths: Array) -> list[Array]:
        """About how far each pre-activation moves when the point moves by its natural length."""
        xp, spreads = namespace(x), [x]
        before = evaluate(self.layers, x)[1]

        def probe(index: int, z: Array) -> Array:
            size = xp.mean(xp.abs(z), axis=0)
            shape = xp.mean(_unit(size), axis=0) + 1e-3
            spreads.append(shape * xp.mean(size, axis=-1, keepdims=True) + self._floor)
            return z * (self.layers[index].activation.derivative(before[index]) + 1e-3)

        forward(self.layers, self.backend.array(self.rng.standard_normal((2, *x.shape))) * lengths, probe)
        return spreads

    def _remember(self, points: Floats, slopes: Floats) -> None:
        """Keep the steepest points that are not in the same cell, and try the best new ones."""
        order = np.argsort(-slopes)[:4]
        if slopes[order[0]] > 0.98 * self.best:
            self.consider(points[order], 6)
        points, slopes = np.concatenate([self.elite[0], points]), np.concatenate([self.elite[1], slopes])
        distinct = np.unique(np.round(-np.log(slopes + 1e-300) * 2000), return_index=True)[1]
        order = np.argsort(-slopes, kind="stable")
        distinct = order[np.unique(np.round(-np.log(slopes[order] + 1e-300) * 2000), return_index=True)[1]]
        self.elite = points[distinct[: P["elite"]]], slopes[distinct[: P["elite"]]]

    def _fresh(self, count: int) -> Floats:
        shape = (count, len(self.anchor))
        far = self.typical * np.exp(self.rng.uniform(math.log(0.01), math.log(30), (count, 1)))
        spread = np.where(self.open, far * self.rng.standard_normal(shape), self.half * self.rng.uniform(-1.2, 1.2, shape))
        return self.problem.domain.project(self.anchor + spread)

    def _lengths(self, x: Floats) -> Floats:
        """The natural distance to move in each coordinate: the domain's half-width, or the point's own size."""
        size = norm((x - self.anchor) * self.open, 2)[:, None] / math.sqrt(max(self.open.sum(), 1))
        return np.where(self.open, size + 0.01 * self.typical, self.half)

    def _typical_size(self) -> float:
        """The size of input at which it starts to outweigh the biases."""
        layers, sizes = self.problem.layers, []
        before = evaluate(layers, self.anchor)[1]

        def probe(index: int, z: Floats) -> Floats:
            if not layers[index].is_linear and np.abs(z).mean() > 0:
                smooth = not layers[index].activation.kinks
                sizes.append((np.abs(before[index]).mean() + smooth) / np.abs(z).mean())
            return z

        forward(layers, self.rng.standard_normal((2, len(self.anchor))) * self.open, probe)
        return next((float(size) for size in sizes if 0 < size < 1e200), 1.0)

    def _whitener(self) -> Dense | None:
        """Undo the first layer's conditioning, so that its gates move independently."""
        terms = self.problem.layers[1].terms
        if not self.open.all() or not isinstance(terms[0].map, Dense) or len(self.anchor) > 2048:
            return None
        rows = terms[0].map.weight / (norm(terms[0].map.weight, 2)[:, None] + 1e-300)
        gram = rows.T @ rows
        return Dense(self.backend.array(np.linalg.inv(gram + (1e-3 * np.trace(gram) / len(gram) + 1e-9) * np.eye(len(gram)))))

    def _backend(self, cost: int) -> Backend:
        """Float32, unless the scales are extreme or the domain is tiny beside its distance from the origin."""
        x = self._fresh(2)
        sizes = [np.abs(z).max() for z in evaluate(self.problem.layers, x)[1]]
        fine = self._lengths(x).max() < 1e-3 * np.abs(x).max()
        tame = all(1e-8 < size < 1e8 for size in sizes) and 1e-8 < self.best < 1e8
        self._floor = 1e-30 if tame and not fine else 1e-300
        return self.settings.backend if tame and not fine else Backend(self.settings.backend.device, "float64")


def _unit(x: Array) -> Array:
    """Scale each row to a root mean square of 1."""
    xp = namespace(x)
    size = norm(x, 2)[..., None] / math.sqrt(x.shape[-1])
    return x / xp.where(size > 0, size, xp.ones_like(size))

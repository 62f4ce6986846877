"""One node of the graph, and the two passes that every algorithm makes over a list of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from lipscope.network.activations.base import Activation
from lipscope.network.activations.piecewise import LINEAR
from lipscope.network.arrays import Array, Backend
from lipscope.network.maps.base import LinearMap


class Term(NamedTuple):
    """A linear map of an earlier layer's output."""

    source: int
    map: LinearMap


class Shortcut(NamedTuple):
    """Known Lipschitz constants from layer `source` to this one, in the 1-, 2- and max-norm.

    Pooling and softmax are written out as several layers, whose norms alone would overstate them.
    """

    source: int
    one: float
    two: float
    max: float


class Ranking(Shortcut):
    """The shortcut across one softmax or log-softmax of a whole layer, which keeps the order of its entries."""


@dataclass(frozen=True, eq=False)
class Layer:
    """activation(sum of the terms + bias), as a flat vector. The model's bias is within `bias_error` of `bias`."""

    terms: tuple[Term, ...]
    bias: Array
    activation: Activation = LINEAR
    name: str = ""
    shape: tuple[int, ...] | None = None  # without a batch axis; None is flat
    bias_error: Any = 0.0
    shortcut: Shortcut | None = None

    @property
    def size(self) -> int:
        return len(self.bias)

    @property
    def is_linear(self) -> bool:
        return self.activation.name == "linear"

    def linear_part(self, outputs: Sequence[Array] | Mapping[int, Array]) -> Array:
        """The sum of the terms, given the earlier layers' outputs."""
        first, *others = (linear.apply(outputs[source]) for source, linear in self.terms)
        return sum(others, first)

    def spread(self, sizes: Sequence[Array] | Mapping[int, Array]) -> Array:
        """The largest that the linear part can be, to one rounding per term, given the earlier outputs' sizes."""
        return sum(linear.spread(sizes[source]) for source, linear in self.terms)

    def renumbered(self, place: Mapping[int, int]) -> "Layer":
        """This layer with its sources moved to new places; a shortcut whose source is gone is dropped."""
        shortcut = self.shortcut
        if shortcut:
            shortcut = shortcut._replace(source=place[shortcut.source]) if shortcut.source in place else None
        return replace(self, terms=tuple(Term(place[s], linear) for s, linear in self.terms), shortcut=shortcut)

    def to(self, backend: Backend) -> "Layer":
        """A copy for a search."""
        terms = tuple(Term(source, linear.to(backend)) for source, linear in self.terms)
        return Layer(terms, backend.array(self.bias), self.activation.with_arrays(backend.array))

    def content(self) -> Iterator[Any]:
        """What defines the layer's function, for the network's fingerprint."""
        for source, linear in self.terms:
            yield from (source, *linear.content())
        yield from (self.bias, *self.activation.content())


Gate = Callable[[int, Array], Array]  # what happens at a layer's activation, given the layer's index


def forward(layers: Sequence[Layer], x: Array, gate: Gate) -> Array:
    """Pass `x` from the input to the output. `gate` turns each layer's linear part into its output."""
    outputs = [x]
    for index in range(1, len(layers)):
        outputs.append(gate(index, layers[index].linear_part(outputs)))
    return outputs[-1]


def backward(layers: Sequence[Layer], y: Array, gate: Gate) -> Array:
    """The adjoint of `forward`. `gate` turns what reaches each layer's output into what reaches its linear part."""
    arriving = {len(layers) - 1: y}
    for index in range(len(layers) - 1, 0, -1):
        if index in arriving:
            passed = gate(index, arriving.pop(index))
            for source, linear in layers[index].terms:
                part = linear.adjoint(passed)
                arriving[source] = arriving[source] + part if source in arriving else part
    return arriving[0]


def evaluate(layers: Sequence[Layer], x: Array) -> tuple[Array, list[Array]]:
    """The output at `x`, and every layer's pre-activation."""
    before = [x]

    def activate(index: int, z: Array) -> Array:
        before.append(z + layers[index].bias)
        return layers[index].activation.value(before[-1])

    return forward(layers, x, activate), before


def ancestors(layers: Sequence[Layer], last: int, first: int = 0) -> list[int]:
    """The layers that `last` depends on, itself included, without looking behind `first`."""
    needed = {last}
    for index in range(last, 0, -1):
        if index in needed and index != first:
            needed.update(source for source, _ in layers[index].terms)
    return sorted(needed)

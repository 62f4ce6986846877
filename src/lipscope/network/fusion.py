"""Merging runs of linear steps, with their rounding carried along."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lipscope.network.arrays import Floats
from lipscope.network.layer import Layer, Term, ancestors
from lipscope.network.maps.base import LinearMap
from lipscope.network.maps.diagonal import Diagonal, Identity, compose
from lipscope.network.rounding import EPS, up


def fuse(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """The same function with each linear layer merged into its only reader, or into all if it only shifts.

    Layers with an activation all remain, in order. Certificates count layers in this form.
    """
    readers = Counter(source for layer in layers for source, _ in layer.terms)
    readers.update(layer.shortcut.source for layer in layers if layer.shortcut)
    merged = [layers[0]]
    for layer in layers[1:]:
        terms: list[Term] = []
        bias, error = layer.bias, layer.bias_error
        for source, outer in layer.terms:
            inner = merged[source]
            cheap = len(inner.terms) == 1 or isinstance(outer, Diagonal)
            copy = len(inner.terms) == 1 and isinstance(inner.terms[0].map, Identity)
            linear_step = source and inner.is_linear and not inner.shortcut
            if linear_step and (readers[source] == 1 or copy) and cheap and _is_tame(inner):
                terms += [Term(earlier, compose(outer, linear)) for earlier, linear in inner.terms]
                bias, error = add_mapped(bias, error, outer, inner.bias, inner.bias_error)
            else:
                terms.append(Term(source, outer))
        merged.append(replace(layer, terms=tuple(terms), bias=bias, bias_error=error))
    return keep(merged, ancestors(merged, len(merged) - 1))


def _is_tame(layer: Layer) -> bool:
    """Inside a merged map nothing may grow so much that underflow beside it would matter."""
    return all(isinstance(linear, Identity) or max(linear.sums) < 2.0**100 for _, linear in layer.terms)


def keep(layers: Sequence[Layer], indices: Sequence[int]) -> tuple[Layer, ...]:
    """Only these layers; the first of them becomes the input."""
    place = {old: new for new, old in enumerate(indices)}
    first = layers[indices[0]]
    entry = Layer((), np.zeros(first.size), name=first.name, shape=first.shape)
    return (entry, *(layers[index].renumbered(place) for index in indices[1:]))


def add_mapped(bias: Floats, error: Any, linear: LinearMap, other: Floats, other_error: Any) -> tuple[Floats, Any]:
    """bias + linear(other), with a bound on its error given those of the two vectors."""
    if not other.any() and not np.any(other_error):
        return bias, error
    if isinstance(linear, Identity) and not bias.any() and not np.any(error):
        return other, other_error
    total = bias + linear.apply(other)
    lost = linear.spread(other_error + linear.error * np.abs(other))
    return total, up(error + lost + EPS * np.abs(total), 4)

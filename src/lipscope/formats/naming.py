"""What the names of stored arrays say: which are dense layers, in what order, and which belong together."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

# The last word of a name says what the array is, and the rest names its layer: fc1.weight, dense/kernel:0, W0, b0.
ROLE = re.compile(r"(?is)(.*?)(?<![a-z])(?:(weights?|kernels?|coefs?|w|a)|(bias|biases|intercepts?|b))([^a-z]*)")
FIRST = re.compile(r"(?i)(fc_?|linear_?)?(in|input|first)(_?layer)?")
LAST = re.compile(r"(?i)(fc_?|linear_?)?(out|output|last|final|head|classifier)(_?layer)?")


@dataclass
class Stored:
    """One dense layer. `word` is what the file calls its weight."""

    name: str
    weight: Any
    bias: Any = None
    word: str = ""

    @property
    def label(self) -> str:
        return f"layer{self.name}" if re.fullmatch("[0-9.]*", self.name) else self.name


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted with numbers as numbers."""
    return sorted(names, key=lambda name: re.sub("[0-9]+", lambda number: number[0].zfill(20), name))


def under(arrays: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """The arrays whose names begin with the prefix, or else have a later part that does. Whole parts match first."""
    for start in ("^", "[./]"):
        for end in ("([./]|$)", "(?!(?<=[0-9])[0-9])"):
            pattern = re.compile(start + re.escape(prefix) + end)
            if found := {key: array for key, array in arrays.items() if pattern.search(key)}:
                return found
    return {}


def dense_layers(arrays: Mapping[str, Any]) -> tuple[list[Stored], list[str]]:
    """The dense layers in the order of their names, and the arrays that belong to none."""
    layers: dict[str, Stored] = {}
    biases, strays = {}, []
    for key, array in arrays.items():
        match = ROLE.fullmatch(key)
        name = "" if match is None else (match[1] + match[4].removesuffix(":0")).strip("./_")
        if match and match[2] and array.ndim == 2 and array.size and name not in layers:
            layers[name] = Stored(name, array, word=match[2].lower())
        elif match and match[3] and name not in biases:
            biases[name] = key
        else:
            strays.append(key)
    for name, key in biases.items():
        if name in layers:
            layers[name].bias = arrays[key]
        else:
            strays.append(key)
    return [layers[name] for name in in_order(layers)], strays


def families(layers: Sequence[Stored]) -> list[list[Stored]]:
    """Groups whose names differ only in numbers. Numbered parts that each hold several layers stay apart."""
    groups = _grouped(layers, [tuple(re.findall("[^0-9._/]+", layer.name)) for layer in layers])
    found = []
    for group in groups:
        parts = [re.sub("[0-9]+[^0-9]*$", "", layer.name) for layer in group]
        several = sum(count > 1 for count in Counter(parts).values()) > 1
        found += _grouped(group, parts) if several else [group]
    return found


def single_chain(layers: Sequence[Stored]) -> list[Stored] | None:
    """One family, with at most a layer named as the first and one as the last beside it; None for anything else."""
    groups = sorted(families(layers), key=_place)
    parents = {re.sub(r"(\.[0-9]+)+$", "", group[0].name).rpartition(".")[0] for group in groups}
    if len(parents) > 1 or len(set(map(_place, groups))) < len(groups):
        return None
    return [layer for group in groups for layer in group]


def shared_prefix(family: Sequence[Stored]) -> str:
    """How all of a family's names begin."""
    first, last = min(layer.name for layer in family), max(layer.name for layer in family)
    return first[: next((i for i, (a, b) in enumerate(zip(first, last)) if a != b), len(first))].rstrip(".")


def _place(family: Sequence[Stored]) -> int:
    name = family[0].name.rpartition(".")[2] if len(family) == 1 else ""
    return -1 if FIRST.fullmatch(name) else 1 if LAST.fullmatch(name) else 0


def _grouped(layers: Sequence[Stored], keys: Sequence[Any]) -> list[list[Stored]]:
    groups = defaultdict(list)
    for layer, key in zip(layers, keys):
        groups[key].append(layer)
    return list(groups.values())

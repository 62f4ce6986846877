"""Where each layer's weights lie in the two HDF5 layouts."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lipscope.formats.naming import in_order

Spec = Mapping[str, Any]  # a layer's entry in the model's JSON


class Legacy:
    """A `.h5` file: each top layer has a group that lists its weights, and those of any layers within it, by path."""

    def __init__(self, group: Any, paths: Sequence[str] | None = None) -> None:
        self.group, self.paths = group, paths

    def is_operation(self, spec: Spec) -> bool:
        return self.paths is None and spec["config"]["name"] not in self.group

    def child(self, spec: Spec, siblings: Sequence[Spec]) -> "Legacy":
        name = spec["config"]["name"]
        if self.paths is None:
            group = self.group[name]
            return Legacy(group, [text(path) for path in group.attrs["weight_names"]])
        if "layers" in spec["config"]:
            return self
        return Legacy(self.group, [path for path in self.paths if name in path.split("/")[-3:-1]])

    def arrays(self) -> list[Any]:
        return [self.group[path][()] for path in self.paths or ()]


class Modern:
    """A `.keras` archive: a layer's group is named for its class, and counted among its siblings of that class."""

    def __init__(self, file: Any, path: str = "") -> None:
        self.file, self.path = file, path

    def is_operation(self, spec: Spec) -> bool:
        """Whether the entry is a function of `keras.ops`, some of which share their name with a layer."""
        return ".ops." in (spec.get("module") or "")

    def child(self, spec: Spec, siblings: Sequence[Spec]) -> "Modern":
        kind = spec["class_name"]
        stem = re.sub("([a-z])([A-Z])", r"\1_\2", re.sub("(.)([A-Z][a-z]+)", r"\1_\2", kind)).lower()
        peers = [other for other in siblings if other["class_name"] == kind and not self.is_operation(other)]
        folders = [f"{self.path}{name}/" for name in ("layers", "_layer_checkpoint_dependencies")]
        groups = [
            folder + key
            for folder in folders
            for key in self.file.get(folder, ())
            if re.fullmatch(f"{stem}(_[0-9]+)?", key)
        ]
        if not groups:
            return Modern(self.file, "nowhere/")
        if len(groups) != len(peers):
            raise ValueError(f"it has {len(peers)} {kind} layers, but weights for {len(groups)}")
        return Modern(self.file, in_order(groups)[next(i for i, peer in enumerate(peers) if peer is spec)] + "/")

    def arrays(self) -> list[Any]:
        variables = self.file.get(f"{self.path}vars", {})
        return [variables[key][()] for key in in_order(variables)]


def text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)

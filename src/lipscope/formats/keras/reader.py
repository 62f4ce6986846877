"""A Keras model's JSON as a program."""

import io
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lipscope.formats.files import open_archive, read_json
from lipscope.formats.hdf5 import open_hdf5
from lipscope.formats.keras.layers import ACTIVATIONS, OPERATIONS, RULES
from lipscope.formats.keras.stores import Legacy, Modern, Spec, text
from lipscope.formats.options import Options
from lipscope.formats.program import Declared, Program, Step
from lipscope.network.tensors.builder import Value
from lipscope.network.tensors.constant import Constant
from lipscope.network.tensors.limits import MAX_NESTING, TRAINING, UNKNOWN, Unsupported
from lipscope.runtime.errors import ModelError

MODELS = ("Sequential", "Functional", "Model")
PACKAGES = ("keras", "tf_keras", "tensorflow")
Store = Legacy | Modern


def read_archive(path: Path, options: Options) -> Program:
    with open_archive(path) as archive:
        spec, metadata = (read_json(archive.open(f"{name}.json")) for name in ("config", "metadata"))
        with open_hdf5(io.BytesIO(archive.read("model.weights.h5"))) as file:
            return Reader(metadata["keras_version"]).read(spec, Modern(file))


def read_hdf5(path: Path, options: Options) -> Program:
    with open_hdf5(path) as file:
        if "model_config" not in file.attrs:
            raise ModelError(f"{path} does not record a Keras model's layers. Save the whole model with `model.save`.")
        spec = read_json(io.BytesIO(text(file.attrs["model_config"]).encode()))
        return Reader(text(file.attrs["keras_version"])).read(spec, Legacy(file["model_weights"]))


class Reader:
    """Lays out a model's layers as steps. A tensor has its layer's name, after those of any models around it."""

    def __init__(self, version: str) -> None:
        self.major = int(version.partition(".")[0])
        if self.major < 2:
            raise ModelError(f"The model is from Keras {version}. Save it again with Keras 2 or later.")
        self.inputs: dict[str, Declared] = {}
        self.steps: list[Step] = []

    def read(self, spec: Spec, store: Store) -> Program:
        if spec["class_name"] not in MODELS:
            raise ModelError(
                f"The model is a {spec['class_name']}, whose layers only its code knows. Export it to ONNX."
            )
        outputs = self._model(spec, store, (), None)
        return Program("Keras", self.inputs, outputs, self.steps)

    def _model(self, spec: Spec, store: Store, scope: tuple[str, ...], given: Sequence[str] | None) -> list[str]:
        """Add a model's steps, and give its outputs. `given` are its inputs if it is inside another."""
        if len(scope) > MAX_NESTING:
            raise ModelError(f"Models are nested more than the limit of {MAX_NESTING} deep.")
        config = spec["config"]
        layers = config if isinstance(config, list) else config["layers"]
        if spec["class_name"] == "Sequential":
            first = layers[0]
            current = given or [self._input(first if first["class_name"] == "InputLayer" else spec, layers)]
            for layer in layers[first["class_name"] == "InputLayer" :]:
                current = self._call(layer, store.child(layer, layers), scope, layer["config"]["name"], current)
            return list(current)
        specs = {layer["config"]["name"]: layer for layer in layers}
        entries = [name for name, _, _ in _references(config["input_layers"])]
        known = dict(zip(entries, given or [self._input(specs[name], layers) for name in entries], strict=True))

        def tensor(name: str, call: int, index: int) -> str:
            return known.get(name) or _tensor(scope, name, call if len(specs[name]["inbound_nodes"]) > 1 else 0, index)

        for name, layer in specs.items():
            for call, node in enumerate(layer["inbound_nodes"]):
                sources = [tensor(*reference) for reference in _references(node)]
                if store.is_operation(layer):
                    self.steps.append(_operation(layer, node, sources, _tensor(scope, name, call)))
                    continue
                refusal = _unusual(node) or (call and layer["class_name"] in MODELS and "is a model called twice")
                self._call(layer, store.child(layer, layers), scope, _tensor((), name, call), sources, refusal)
        return [tensor(*reference) for reference in _references(config["output_layers"])]

    def _input(self, spec: Spec, layers: Sequence[Spec]) -> str:
        """An input layer, or the input of a sequential model that has none."""
        own = spec["class_name"] == "InputLayer"
        config, name = (spec if own else layers[0])["config"], spec["config"]["name"] if own else "input"
        shape = config.get("batch_shape") or config.get("batch_input_shape")
        if not shape and isinstance(spec["config"], dict):
            shape = spec["config"].get("build_input_shape")
        self.inputs[name] = tuple(None if size is None else int(size) for size in shape) if shape else None
        return name

    def _call(
        self, spec: Spec, store: Store, scope: tuple[str, ...], name: str, sources: Sequence[str], refusal: Any = None
    ) -> list[str]:
        kind, config, result = spec["class_name"], spec["config"], _tensor(scope, name)
        if kind in MODELS and not refusal:
            inner = self._model(spec, store, (*scope, name), sources)
            names = [_tensor(scope, name, 0, index) for index in range(len(inner))]
            self.steps += [Step(kind, [source], [target], lambda x: x) for source, target in zip(inner, names)]
            return names
        package = (spec.get("module") or "keras").partition(".")[0]
        activation = config.get("activation") or "linear"
        if refusal or kind not in RULES or package not in PACKAGES:
            self.steps.append(Step(kind, sources, [result], refusal or UNKNOWN))
            return [result]
        rule = partial(_applied, RULES[kind], config, store.arrays())
        if activation == "linear":
            self.steps.append(Step(kind, sources, [result], rule))
            return [result]
        if kind != "Activation":
            self.steps.append(Step(kind, sources, [f"{result}/linear"], rule))
            sources = [f"{result}/linear"]
        label = activation if isinstance(activation, str) else "A custom activation"
        key = "hard_sigmoid of Keras 2" if (label, self.major) == ("hard_sigmoid", 2) else label
        self.steps.append(Step(label, sources, [result], ACTIVATIONS.get(key, UNKNOWN)))
        return [result]


def _applied(rule: Any, config: Mapping[str, Any], arrays: list[Any], *values: Value) -> Value:
    weights = [Constant.of(array) for array in arrays]
    result = rule(config, weights, *values)
    if weights:
        raise Unsupported("has more weights than its kind does, as a quantised layer would")
    return result


def _operation(spec: Spec, node: Any, sources: Sequence[str], result: str) -> Step:
    """Arithmetic between tensors and numbers, as in `2 * x`."""
    kind, arguments = spec["class_name"], node["args"]
    numbers = [argument for argument in arguments if isinstance(argument, int | float)]
    if kind not in OPERATIONS or node["kwargs"] or not len(arguments) == len(sources) + len(numbers) == 2:
        return Step(kind, sources, [result], UNKNOWN)
    number_first = isinstance(arguments[0], int | float)
    return Step(
        kind, sources, [result], lambda *x: OPERATIONS[kind](*((*numbers, *x) if number_first else (*x, *numbers)))
    )


def _tensor(scope: Sequence[str], layer: str, call: int = 0, index: int = 0) -> str:
    return "/".join([*scope, layer]) + (f"@{call}" if call else "") + (f":{index}" if index else "")


def _references(node: Any) -> Iterator[tuple[str, int, int]]:
    """The tensors in a call, each as its layer, which call of that layer, and which output."""
    if isinstance(node, list) and len(node) in (3, 4) and isinstance(node[0], str) and isinstance(node[1], int):
        yield node[0], node[1], node[2]
    elif isinstance(node, dict) and node.get("class_name") == "__keras_tensor__":
        yield from _references(node["config"]["keras_history"])
    elif isinstance(node, list | dict):
        for item in node if isinstance(node, list) else (node[key] for key in sorted(node)):
            yield from _references(item)


def _unusual(node: Any) -> str | None:
    """Why a call is more than a layer applied to tensors, if it is."""
    if isinstance(node, dict):
        given = [item for argument in node["args"] for item in (argument if isinstance(argument, list) else [argument])]
        keywords = [node["kwargs"]]
    else:
        given = [node] if isinstance(node[0], str) else node
        keywords = [item[3] for item in given if len(item) > 3]
    options = {
        key for group in keywords for key, value in group.items() if (any(value) if isinstance(value, list) else value)
    }
    if "training" in options:
        return TRAINING
    return (
        "is called with arguments that are not supported"
        if options or not all(any(_references(item)) for item in given)
        else None
    )

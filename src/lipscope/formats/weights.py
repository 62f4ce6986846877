"""Files of weights alone: safetensors, NumPy archives and PyTorch state dicts."""

import pickle
import re
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lipscope.formats.chains import from_arrays, from_layers
from lipscope.formats.files import import_torch, open_archive, within_limit
from lipscope.formats.naming import Stored, in_order
from lipscope.formats.options import Options
from lipscope.formats.program import Program
from lipscope.network.arrays import to_numpy
from lipscope.network.tensors.limits import MAX_NESTING, MAX_STEPS, checked
from lipscope.runtime.errors import ModelError

STEP = re.compile(r"([0-9]+)\.(\w+)\.(\w+)")  # in archives that list every step, as in 0000.dense.A and 0001.relu._


def read_safetensors(path: Path, options: Options) -> Program:
    import ml_dtypes  # noqa: F401  (it teaches NumPy bfloat16)
    from safetensors.numpy import load_file

    return from_arrays("safetensors", load_file(path), options)


def read_npz(path: Path, options: Options) -> Program:
    with open_archive(path) as archive:
        arrays = {name.removesuffix(".npy"): _read_array(archive, name) for name in archive.namelist()}
    if arrays and all(re.fullmatch("arr_[0-9]+", key) for key in arrays):
        arrays = _named_by_rank([arrays[key] for key in in_order(arrays)])
    if all(map(STEP.fullmatch, arrays)) and any(key.endswith("._") for key in arrays) and not options.prefix:
        return _listed_steps(arrays, options)
    return from_arrays("NumPy", arrays, options)


def _read_array(archive: zipfile.ZipFile, name: str) -> Any:
    with archive.open(name) as file:
        first = np.lib.format.read_magic(file) == (1, 0)
        shape, _, kind = (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(file)
        if kind.hasobject:
            raise ModelError(
                f"{name} holds pickled objects, which are never loaded. Save each weight as its own array."
            )
        within_limit(int(np.prod(checked(shape))) * kind.itemsize)
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _named_by_rank(arrays: list[Any]) -> dict[str, Any]:
    """Unnamed arrays: the matrices are the weights and the rest their biases, each in order."""
    weights, biases = [a for a in arrays if a.ndim == 2], [a for a in arrays if a.ndim != 2]
    if len(biases) not in (0, len(weights)):
        raise ModelError("The arrays have no names, and are not a bias for each weight. Name them W0, b0, W1...")
    return {f"{word}{index}": a for word, group in (("W", weights), ("b", biases)) for index, a in enumerate(group)}


def _listed_steps(arrays: Mapping[str, Any], options: Options) -> Program:
    """The layout of neural-implicit-queries, in which an empty array names each activation."""
    layers: list[Stored] = []
    activations: list[str] = []
    for key in in_order(arrays):
        place, kind, part = key.split(".")
        if (kind, part) == ("dense", "A") and arrays[key].ndim == 2:
            layers.append(Stored(f"{place}.dense", arrays[key], arrays.get(f"{place}.dense.b")))
            activations.append("linear")
        elif part == "_" and kind != "squeeze_last" and activations[-1:] == ["linear"]:
            activations[-1] = kind
        elif (kind, part) != ("squeeze_last", "_") and not (
            (kind, part) == ("dense", "b") and key[:-1] + "A" in arrays
        ):
            raise ModelError(f"The step {key!r} is not supported: only dense layers and their activations are.")
    return from_layers("NumPy", layers, options, activations, transposed=True)


def read_state_dict(path: Path, options: Options) -> Program:
    torch = import_torch("Reading a state dict")
    advice = "Save `module.state_dict()` or export the module instead, or pass the live module to `load`."
    if zipfile.is_zipfile(path):
        with open_archive(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise ModelError(f"{path} is TorchScript, which holds code and is never run. {advice}")
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            stored = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ModelError(f"{path} is damaged or holds pickled code, which is never run. {advice}") from error
    return read_mapping(stored, options)


def read_mapping(stored: Any, options: Options) -> Program:
    """Nested dicts and lists of tensors, whose other entries, such as an epoch's number, are ignored."""
    arrays: dict[str, Any] = {}
    pending: list[tuple[tuple[str, ...], Any]] = [((), stored)]
    size = 0
    for keys, item in pending:
        if len(keys) > MAX_NESTING or len(pending) > 10 * MAX_STEPS:
            raise ModelError(f"The weights are nested more than {MAX_NESTING} deep, or have too many entries.")
        if isinstance(item, Mapping | list | tuple):
            entries = item.items() if isinstance(item, Mapping) else enumerate(item)
            pending += [((*keys, str(key)), value) for key, value in entries]
        elif hasattr(item, "shape"):
            size += int(np.prod(checked(item.shape)))
            within_limit(4 * size)
            if "complex" in str(item.dtype):
                raise ModelError(f"The array {'.'.join(keys)!r} is complex. Only real weights can be read.")
            arrays[".".join(keys)] = np.array(to_numpy(item))
    return from_arrays("state dict", arrays, options)

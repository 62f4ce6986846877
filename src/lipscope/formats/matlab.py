"""MATLAB files: LipSDP's cell `weights`, NNV's cells `W` and `b` with `act_fcns`, or one variable per array."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from lipscope.formats.chains import from_arrays, from_layers
from lipscope.formats.hdf5 import open_hdf5
from lipscope.formats.naming import Stored
from lipscope.formats.options import Options, spelled
from lipscope.formats.program import Program
from lipscope.network.tensors.limits import checked
from lipscope.runtime.errors import InputError, ModelError

WEIGHTS, BIASES, ACTIVATIONS = ("W", "weights"), ("b", "biases", "bias"), ("act_fcns", "activation_fcns")
TRANSFERS = {"poslin": "relu", "purelin": "linear", "tansig": "tanh", "logsig": "sigmoid", "satlins": "hard_tanh"}


def read(path: Path, options: Options) -> Program:
    variables = _version_73(path) if scipy.io.matlab.matfile_version(path)[0] == 2 else _version_5(path)
    weights, biases, names = (
        next((variables[key] for key in keys if key in variables), None) for keys in (WEIGHTS, BIASES, ACTIVATIONS)
    )
    if not isinstance(weights, list):
        return from_arrays(
            "MATLAB",
            {key: np.asarray(value, object) if isinstance(value, list) else value for key, value in variables.items()},
            options,
        )
    options.forbid(["prefix"], "a MATLAB file that holds one cell of weights")
    biases = [None] * len(weights) if biases is None else biases
    if not weights or not isinstance(biases, list) or len(biases) != len(weights):
        raise ModelError("The cells of weights and of biases must each hold one array for every layer.")
    layers = [Stored(str(i), _matrix(w), b) for i, (w, b) in enumerate(zip(weights, biases), 1)]
    notes, activations = [], None
    if names is not None and not options.activation:
        activations = [TRANSFERS.get(name, name) for name in _texts(names)]
        if len(activations) > len(layers):
            surplus = f"The file names {len(activations)} activations for {len(layers)} layers"
            if len(set(activations)) > 1:
                raise InputError(f"{surplus}. Give one for each with {spelled('activation', 'NAME,NAME...')}.")
            notes.append(f"{surplus}. All are {activations[0]}, so it follows every layer, the last included.")
            activations = activations[: len(layers)]
    if others := sorted(set(variables).difference(WEIGHTS, BIASES, ACTIVATIONS)):
        notes.append(f"These variables were left out: {', '.join(others)}.")
    program = from_layers("MATLAB", layers, options, activations, transposed=False)
    program.notes += notes
    return program


def _matrix(weight: Any) -> Any:
    """Some writers keep a dense layer as a convolution with axes of length 1."""
    if np.ndim(weight) < 2 or not weight.size or weight.size != np.prod(weight.shape[:2]):
        raise ModelError(f"A weight of shape {np.shape(weight)} is not a matrix. Export other layers to ONNX.")
    return weight.reshape(weight.shape[:2])


def _texts(names: Any) -> list[str]:
    """The rows of a character matrix, or the entries of a cell."""
    return [str(text).strip("\0 ") for item in names for text in np.ravel(item)]


def _version_5(path: Path) -> dict[str, Any]:
    """Each variable as an array, or as a list if it is a cell."""
    for _, shape, _ in scipy.io.whosmat(path):
        checked(shape)
    variables = {key: value for key, value in scipy.io.loadmat(path).items() if not key.startswith("__")}
    return {key: _cell(value) if value.dtype == object else value for key, value in variables.items()}


def _cell(entries: Any) -> list[Any]:
    return list(entries.ravel(order="F"))


def _version_73(path: Path) -> dict[str, Any]:
    """The same from HDF5, where axes are reversed, text is UTF-16 and a cell holds references."""

    def array(dataset: Any) -> Any:
        values = dataset[()].T
        if dataset.attrs.get("MATLAB_class") == b"char":
            return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in np.atleast_2d(values)])
        return values

    with open_hdf5(path) as file:
        variables = {key: array(item) for key, item in file.items() if not key.startswith("#")}
        return {
            key: [array(file[entry]) for entry in _cell(value)] if value.dtype == object else value
            for key, value in variables.items()
        }

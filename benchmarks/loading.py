"""Time and memory of `load` against the size of the file: python benchmarks/loading.py

Each figure is from a fresh process, after a tiny model of the same format has paid for the imports.
"""

import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
from measure import alone, peak
from onnx import TensorProto, helper, numpy_helper

import lipscope as ls

DEPTH = 10
ENDINGS = ".onnx", ".safetensors", ".npz"


def write(path: Path, megabytes: float) -> Path:
    """A ReLU network of float32 layers that takes about so much room."""
    width, random = int((megabytes * 1e6 / 4 / DEPTH) ** 0.5), np.random.default_rng(0)
    shapes = {"weight": (width, width), "bias": (width,)}
    arrays = {
        f"{index}.{role}": random.standard_normal(shape, np.float32) / np.float32(width**0.5)
        for index, (role, shape) in itertools.product(range(DEPTH), shapes.items())
    }
    if path.suffix == ".safetensors":
        safetensors.numpy.save_file(arrays, path)
    elif path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        nodes = []
        for i in range(DEPTH):
            nodes.append(helper.make_node("Gemm", [f"x{i}", f"{i}.weight", f"{i}.bias"], [f"z{i}"], transB=1))
            nodes.append(helper.make_node("Relu", [f"z{i}"], [f"x{i + 1}"]))
        x, y = (helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [1, width]) for i in (0, DEPTH))
        stored = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
        onnx.save(helper.make_model(helper.make_graph(nodes, "mlp", [x], [y], stored)), path)
    return path


def measure(tiny: Path, path: Path) -> tuple[float, float]:
    """Processor seconds, and the megabytes by which the peak resident memory grew."""
    options = {} if path.suffix == ".onnx" else {"activation": "relu"}
    ls.load(tiny, **options)
    before, start = peak(), time.process_time()
    ls.load(path, **options)
    return time.process_time() - start, peak() - before


if __name__ == "__main__":
    print("| format | file, MB | seconds | memory, MB |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for ending, megabytes in itertools.product(ENDINGS, (10, 100)):
            paths = write(Path(folder, f"tiny{ending}"), 0.001), write(Path(folder, f"model{ending}"), megabytes)
            seconds, memory = alone(measure, *paths)
            print(f"| {ending} | {paths[1].stat().st_size / 1e6:.0f} | {seconds:.2f} | {memory:.0f} |")

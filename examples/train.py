"""Train the two example models and write their data. Needs scikit-learn: `python examples/train.py`."""

import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor

HERE = Path(__file__).parent

# A digit's strokes on a seven-segment display, each as x0, y0, x1, y1.
SEGMENTS = {
    "a": (-1, 2, 1, 2),
    "b": (1, 2, 1, 0),
    "c": (1, 0, 1, -2),
    "d": (-1, -2, 1, -2),
    "e": (-1, 0, -1, -2),
    "f": (-1, 2, -1, 0),
    "g": (-1, 0, 1, 0),
}
DIGITS = ["abcdef", "bc", "abged", "abgcd", "fgbc", "afgcd", "afgecd", "abc", "abcdefg", "abfgcd"]
SIDE = 10


def torque(angle, rate):
    """Cancel gravity on a 1 kg, 0.5 m pendulum and damp it to upright, with a motor that saturates at 8 N m."""
    return 8 * np.tanh((-4.905 * np.sin(angle) - 4 * angle - 1.5 * rate) / 8)


def train_pendulum(rng):
    states = rng.uniform([-np.pi, -8], [np.pi, 8], (20_000, 2))
    model = MLPRegressor(hidden_layer_sizes=[32] * 8, max_iter=60, random_state=0)
    model.fit(states, torque(*states.T))
    print(f"pendulum: error {np.std(model.predict(states) - torque(*states.T)):.3f} N m rms")
    save(model, "pendulum.onnx", "state", [2], "torque")


def draw(digit, rng):
    """A tilted, shifted and noisy digit, with pixels from 0 to 1."""
    y, x = np.mgrid[3.2 : -3.2 : SIDE * 1j, -3.2 : 3.2 : SIDE * 1j]
    pixels = np.stack([x, y], -1)[:, :, None]
    strokes = np.array([SEGMENTS[name] for name in DIGITS[digit]]).reshape(-1, 2, 2)
    strokes = (strokes + rng.normal(0, 0.1, strokes.shape)) @ (np.diag([1.3, 1.1]) + rng.normal(0, 0.1, (2, 2)))
    start, along = strokes[:, 0] + rng.normal(0, 0.25, 2), strokes[:, 1] - strokes[:, 0]
    share = np.clip(((pixels - start) * along).sum(-1) / (along**2).sum(-1), 0, 1)
    distance = np.linalg.norm(pixels - start - share[..., None] * along, axis=-1).min(-1)
    return np.clip(1.2 * np.exp(-((distance / 0.5) ** 2)) + rng.normal(0, 0.1, distance.shape), 0, 1).round(2).ravel()


def train_digits(rng):
    labels = rng.integers(10, size=10_100)
    images = np.array([draw(label, rng) for label in labels])
    model = MLPClassifier((48, 24), alpha=0.05, max_iter=40, random_state=0).fit(images[100:], labels[100:])
    print(f"digits: accuracy {model.score(images[:100], labels[:100]):.0%} on the rows of digits.csv")
    save(model, "digits.onnx", "image", [1, SIDE, SIDE], "probabilities")
    header = ",".join(["label", *(f"pixel{index}" for index in range(SIDE**2))])
    np.savetxt(HERE / "digits.csv", np.c_[labels, images][:100], "%g", ",", header=header, comments="")


def save(model, file, source, shape, result):
    """Write a scikit-learn MLP as float32 ONNX."""
    nodes, weights = [], []

    def add(operator, output, *constants):
        nodes.append(helper.make_node(operator, [nodes[-1].output[0] if nodes else source, *constants], [output]))

    if len(shape) > 1:
        add("Flatten", "pixels")
    for number, (weight, bias) in enumerate(zip(model.coefs_, model.intercepts_), 1):
        arrays = {f"weight{number}": weight, f"bias{number}": bias}
        weights += [numpy_helper.from_array(array.astype(np.float32), name) for name, array in arrays.items()]
        if number < len(model.coefs_):
            add("Gemm", f"linear{number}", *arrays)
            add("Relu", f"hidden{number}")
        elif model.out_activation_ == "softmax":
            add("Gemm", "logits", *arrays)
            add("Softmax", result)
        else:
            add("Gemm", result, *arrays)
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *sizes])]
        for name, sizes in ((source, shape), (result, [model.n_outputs_]))
    ]
    graph = helper.make_graph(nodes, Path(file).stem, *ends, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), HERE / file)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    train_pendulum(np.random.default_rng(0))
    train_digits(np.random.default_rng(0))

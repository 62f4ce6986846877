"""ONNX operators and random graphs, against onnxruntime."""

import numpy as np
import pytest
from formats.onnx_graphs import Graph, oracle

import lipscope as ls

SHAPE = (1, 4, 6, 5)
normal = np.random.default_rng(0).standard_normal


def assert_same(path):
    net = ls.load(path)
    x = 2 * np.random.default_rng(1).standard_normal(net.input_size)
    truth = oracle(path, x)
    np.testing.assert_allclose(net(x), truth, atol=1e-4 * (1 + np.abs(truth).max()))
    assert not [note for note in net.source.notes if "not compared" in note]


def gelu_as_pytorch_wrote_it(g, x):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)), 0.5)


def gelu_with_computed_constants(g, x):
    inner = g.Mul(g.Sqrt(g.Div(2.0, np.pi)), g.Add(x, g.Mul(0.044715, g.Pow(x, 3.0))))
    return g.Mul(g.Mul(0.5, x), g.Add(1.0, g.Tanh(inner)))


def flattened_by_its_shape(g, x):
    size = g.Div(g.Mul(g.ReduceProd(g.Shape(x)), [3]), [3])
    return g.Reshape(x, g.Concat(g.Slice(g.Shape(x), [0], [1]), size, axis=0))


PLAIN = "Relu Abs Neg Tanh Sigmoid Softplus Softsign Sin Cos Erf Elu Selu LeakyRelu HardSigmoid Identity Dropout"
ANY_OPSET = {
    **{name: lambda g, x, name=name: getattr(g, name)(x) for name in PLAIN.split()},
    **{name: lambda g, x, name=name: getattr(g, name)(x) for name in ("Softmax", "LogSoftmax", "Flatten", "Squeeze")},
    **{
        f"Reduce{name}": lambda g, x, name=name: getattr(g, f"Reduce{name}")(x)
        for name in ("Sum", "Mean", "Max", "Min")
    },
    "Softmax on an axis": lambda g, x: g.Softmax(x, axis=2),
    "Selu with numbers": lambda g, x: g.Selu(x, alpha=0.5, gamma=2.0),
    "PRelu": lambda g, x: g.PRelu(x, normal((4, 1, 1))),
    "PRelu with computed slopes": lambda g, x: g.PRelu(x, g.Div(normal(5), 3.0)),
    "constants on the left": lambda g, x: g.Sub(normal((3, 1, 1, 1)), g.Div(g.Mul(normal(5), x), 3 + normal((6, 1)))),
    "Sum and Mean": lambda g, x: g.Mean(x, g.Sum(x, g.Relu(x), normal(SHAPE)), g.Tanh(x)),
    "Max and Min": lambda g, x: g.Min(g.Max(x, g.Neg(x), g.Sin(x), normal(SHAPE)), 2 + normal(SHAPE)),
    "MatMul": lambda g, x: g.MatMul(normal((2, 6)), g.MatMul(x, normal((5, 3)))),
    "MatMul with vectors": lambda g, x: g.MatMul(normal(4), g.MatMul(x, normal(5))),
    "MatMul with stacks": lambda g, x: g.MatMul(x, normal((2, 4, 5, 2))),
    "computed weight": lambda g, x: g.MatMul(x, g.Tanh(g.MatMul(normal((5, 2)), g.Exp(normal((2, 3)))))),
    "BatchNormalization": lambda g, x: g.BatchNormalization(x, *normal((3, 4)), normal(4) ** 2, momentum=0.8),
    "Transpose": lambda g, x: g.Transpose(g.Transpose(x), perm=[1, 3, 0, 2]),
    "Concat": lambda g, x: g.Concat(x, normal((1, 4, 2, 5)), g.Relu(x), x, axis=2),
    "Gather": lambda g, x: g.Gather(x, [[0, 3], [3, 1]], axis=-1),
    "Tile": lambda g, x: g.Tile(x, [1, 1, 2, 3]),
    "global pools": lambda g, x: g.Add(g.GlobalAveragePool(x), g.GlobalMaxPool(x)),
    "blocks": lambda g, x: g.SpaceToDepth(g.Transpose(g.DepthToSpace(x, blocksize=2), perm=[0, 1, 3, 2]), blocksize=2),
    "GELU": gelu_as_pytorch_wrote_it,
    "tanh GELU": gelu_with_computed_constants,
    "log-sigmoid": lambda g, x: g.Log(g.Sigmoid(x)),
    "SiLU": lambda g, x: g.Mul(g.Sigmoid(x), x),
    "hard swish": lambda g, x: g.Mul(x, g.HardSigmoid(x, alpha=1 / 6)),
    "ELU": lambda g, x: g.Where(g.Greater(x, 0.0), x, g.Sub(g.Exp(x), 1.0)),
}
BY_OPSET = {
    "old Clip": (9, lambda g, x: g.Clip(g.Clip(x, min=-1.0, max=2.0), max=1.5)),
    "old Pad": (9, lambda g, x: g.Pad(x, pads=[0, 0, 1, 0, 0, 1, 2, 3], value=1.5)),
    "old Slice": (9, lambda g, x: g.Slice(x, starts=[1, -3], ends=[3, 99], axes=[1, 3])),
    "old Split": (9, lambda g, x: g.Split(x, split=[1, 3], axis=1, outputs=2)),
    "old axes": (9, lambda g, x: g.Unsqueeze(g.ReduceSum(x, axes=[1, 3], keepdims=0), axes=[0, 2])),
    "Upsample": (9, lambda g, x: g.Upsample(x, [1.0, 1.0, 2.0, 3.0])),
    "first Resize": (10, lambda g, x: g.Resize(x, [1.0, 1.0, 2.0, 3.0])),
    "Resize": (13, lambda g, x: g.Resize(g.Resize(x, "", [1.0, 1.0, 3.0, 1.0]), "", "", [1, 4, 18, 20])),
    "Clip": (13, lambda g, x: g.Clip(g.Clip(x, "", 1.0), -0.5)),
    "Slice backwards": (13, lambda g, x: g.Slice(x, [-1, 4], [-(2**63), 0], [2, 3], [-2, -1])),
    "GatherND": (13, lambda g, x: g.GatherND(x, [[[0, 1]], [[0, -1]]])),
    "shapes": (13, flattened_by_its_shape),
    "Expand": (13, lambda g, x: g.Expand(g.ReduceSum(x, [2]), [2, 1, 3, 1])),
    "Where by a mask": (16, lambda g, x: g.Where(normal((6, 5)) > 0, x, g.Relu(x))),
    "uneven Split": (18, lambda g, x: g.Split(x, axis=3, num_outputs=2, outputs=2)),
    "LogSumExp": (18, lambda g, x: g.ReduceLogSumExp(x, [1, -1], keepdims=0)),
    "newer activations": (
        20,
        lambda g, x: g.Gelu(g.Gelu(g.Mish(g.HardSwish(g.Celu(x, alpha=2.0)))), approximate="tanh"),
    ),
    "Pad on axes": (19, lambda g, x: g.Pad(x, [1, -1, 2, 1], 0.5, [3, 2])),
    **{
        f"{m} Pad": (19, lambda g, x, m=m: g.Pad(x, [0, 0, 1, 2, 0, 0, 3, 0], mode=m))
        for m in ("edge", "reflect", "wrap")
    },
}
CASES = {f"{name}, {opset}": (opset, build) for name, build in ANY_OPSET.items() for opset in (9, 18)} | BY_OPSET


@pytest.mark.parametrize("case", CASES)
def test_operators(case, tmp_path):
    opset, build = CASES[case]
    graph = Graph(opset, x=("batch", *SHAPE[1:]))
    build(graph, "x")
    assert_same(graph.save(tmp_path))


@pytest.mark.parametrize("left", [0, 1])
@pytest.mark.parametrize("right", [0, 1])
@pytest.mark.parametrize("position", [0, 1, 2])
def test_square_gemm_with_every_attribute(left, right, position, tmp_path):
    graph, operands = Graph(x=(3, 3)), list(normal((3, 3, 3)))
    operands[position] = "x"
    graph.Gemm(*operands, transA=left, transB=right, alpha=0.3, beta=-1.7)
    assert_same(graph.save(tmp_path))


def random_window(random, graph, x, shape):
    """A convolution or a pool with random settings."""
    kind, rank = random.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool"]), len(shape) - 2
    taps, strides = (random.integers(1, 4, rank) for _ in range(2))
    settings = {"kernel_shape": taps.tolist(), "strides": strides.tolist()}
    if random.random() < 0.3:
        settings["auto_pad"] = str(random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
        settings["strides"] = np.minimum(strides, taps).tolist()
    else:
        settings |= {
            "pads": random.integers(0, np.tile(taps, 2)).tolist(),
            "dilations": random.integers(1, 3, rank).tolist(),
        }
        if "Pool" in kind:
            settings["ceil_mode"] = int(random.integers(2))
        if kind == "ConvTranspose":
            settings["output_padding"] = random.integers(0, strides).tolist()
    if kind == "AveragePool":
        settings["count_include_pad"] = int(random.integers(2))
    if "Pool" in kind:
        return getattr(graph, kind)(x, **settings)
    groups, each = int(random.integers(1, 3)), int(random.integers(1, 3))
    channels = (groups * each, shape[1] // groups) if kind == "Conv" else (shape[1], each)
    weights = random.standard_normal((*channels, *taps)), random.standard_normal(groups * each)
    return getattr(graph, kind)(x, *weights, group=groups, **settings)


@pytest.mark.parametrize("seed", range(120))
def test_random_windows(seed, tmp_path):
    random = np.random.default_rng(seed)
    shape = (int(random.integers(1, 3)), 4, *random.integers(5, 9, random.integers(1, 3)).tolist())
    graph = Graph(19, x=shape)
    random_window(random, graph, "x", shape)
    assert_same(graph.save(tmp_path))


@pytest.mark.parametrize("size", [(12, 10), (11, 9), (13, 11)])
@pytest.mark.parametrize("padding", ["NOTSET", "SAME_UPPER"])
def test_transposed_convolution_to_a_given_size(size, padding, tmp_path):
    graph = Graph(x=SHAPE)
    graph.ConvTranspose("x", normal((4, 2, 3, 3)), strides=[2, 2], output_shape=size, auto_pad=padding)
    assert_same(graph.save(tmp_path))


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs(seed, tmp_path):
    random, graph, tensors = np.random.default_rng(seed), Graph(x=SHAPE, y=SHAPE), ["x", "y"]
    unary = [*PLAIN.split(), "Softmax", "GELU", "SiLU", "PRelu", "BatchNormalization", "Sum and Mean", "Max and Min"]
    steps = [
        lambda a, b: ANY_OPSET[random.choice(unary)](graph, a),
        lambda a, b: getattr(graph, random.choice(["Add", "Sub", "Max", "Min"]))(a, b),
        lambda a, b: graph.Conv(graph.Concat(a, b, axis=1), random.standard_normal((4, 8, 3, 3)) / 8, pads=[1] * 4),
        lambda a, b: graph.MaxPool(a, kernel_shape=[3, 3], pads=[1] * 4),
        lambda a, b: graph.Reshape(graph.Transpose(graph.MatMul(a, random.standard_normal((5, 5)) / 2)), SHAPE),
    ]
    for _ in range(12):
        step = steps[random.choice(len(steps), p=[0.4, 0.2, 0.15, 0.1, 0.15])]
        tensors.append(step(tensors[-1], str(random.choice(tensors))))
    assert_same(graph.save(tmp_path, graph.Sum(tensors[-1], "x", "y"), tensors[6]))


def test_opset_6_lines_operands_up_by_axis(tmp_path):
    graph, slopes, x = Graph(6, x=(1, 2, 2)), np.array([0.5, 0.25]), np.array([[-1.0, 2], [-3, -4]])
    graph.PRelu(graph.Mul("x", [2.0, 8.0], broadcast=1, axis=1), slopes)
    assert ls.load(graph.save(tmp_path))(x).tolist() == [-1, 4, -6, -8]


def test_decomposed_activations_keep_their_stored_constants(tmp_path):
    graph = Graph(x=(1,))
    gelu_as_pytorch_wrote_it(graph, "x")
    (activation,) = (layer.activation for layer in ls.load(graph.save(tmp_path)).layers if not layer.is_linear)
    assert (activation.name, activation.rate) == ("gelu", 1 / float(np.float32(2**0.5)))

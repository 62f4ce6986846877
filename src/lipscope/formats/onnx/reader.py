"""An ONNX file as a program."""

from functools import partial
from pathlib import Path

import onnx

from lipscope.formats.options import Options
from lipscope.formats.program import UNKNOWN, Program, Step
from lipscope.network.activations.names import named
from lipscope.network.activations.smooth import Elu
from lipscope.network.tensors import layout, linear
from lipscope.network.tensors.constant import Constant

RULES = {
    "Add": lambda n, a, b: linear.add(a, b),
    "Sub": lambda n, a, b: linear.subtract(a, b),
    "MatMul": lambda n, a, b: linear.matmul(a, b),
    "Flatten": lambda n, x: layout.reshape(x, (1, -1)),
    "Relu": lambda n, x: linear.apply(x, named("relu")),
    "Tanh": lambda n, x: linear.apply(x, named("tanh")),
    "Elu": lambda n, x: linear.apply(x, Elu(n.get("alpha", 1.0))),
    "Gemm": lambda n, a, b, c: linear.add(
        linear.scale(
            linear.matmul(layout.transpose(a) if n.get("transA") else a, layout.transpose(b) if n.get("transB") else b),
            n.get("alpha", 1.0),
        ),
        linear.scale(c, n.get("beta", 1.0)),
    ),
}


def read(path: Path, options: Options) -> Program:
    graph = onnx.load(path).graph
    steps = [
        Step("Constant", [], [t.name], partial(Constant.of, onnx.numpy_helper.to_array(t))) for t in graph.initializer
    ]
    for node in graph.node:
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        rule = partial(RULES[node.op_type], attributes) if node.op_type in RULES else UNKNOWN
        steps.append(Step(node.op_type, list(node.input), list(node.output), rule))
    stored = {t.name for t in graph.initializer}
    inputs = {
        v.name: tuple(d.dim_value or None for d in v.type.tensor_type.shape.dim)
        for v in graph.input
        if v.name not in stored
    }
    return Program("ONNX", inputs, [v.name for v in graph.output], steps)

"""Small ONNX models for tests, and onnxruntime as their oracle."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

onnxruntime.set_default_logger_severity(4)


class Graph:
    """`graph.Relu("x")` adds a node and gives its output's name. Anything but a name becomes an initialiser."""

    def __init__(self, opset=18, **inputs):
        self.opset, self.inputs, self.nodes, self.stored = opset, inputs, [], []

    def __getattr__(self, operator):
        def add(*operands, outputs=1, name=None, **attributes):
            names = [name] if name else [f"{operator.lower()}{len(self.nodes)}" + "'" * i for i in range(outputs)]
            self.nodes.append(helper.make_node(operator, map(self._named, operands), names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def _named(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.stored.append(numpy_helper.from_array(array, f"c{len(self.stored)}"))
        return self.stored[-1].name

    def model(self, *outputs):
        inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in self.inputs.items()]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs or self.nodes[-1].output]
        graph = helper.make_graph(self.nodes, "test", inputs, results, self.stored)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)

    def save(self, folder, *outputs):
        (folder / "model.onnx").write_bytes(self.model(*outputs).SerializeToString())
        return folder / "model.onnx"


def oracle(path, x):
    """The model's outputs, end to end, for its inputs end to end."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = (
        1,
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
    )
    session, feeds = onnxruntime.InferenceSession(path, options), {}
    for entry in session.get_inputs():
        shape = [size if isinstance(size, int) else 1 for size in entry.shape]
        part, x = np.split(x, [int(np.prod(shape))])
        feeds[entry.name] = part.reshape(shape).astype(np.float64 if "double" in entry.type else np.float32)
    return np.concatenate([np.ravel(y) for y in session.run(None, feeds)])

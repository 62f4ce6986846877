"""Running one node by ONNX's own reference evaluator, in float64."""

from collections.abc import Callable, Mapping
from typing import Any

from onnx import NodeProto, helper
from onnx.reference import ReferenceEvaluator

from lipscope.network.tensors.constant import Constant


def evaluate(serialised: bytes, opsets: Mapping[str, int], rule: Callable[..., Any], *arrays: Any) -> Any:
    node = NodeProto.FromString(serialised)
    if _departs(node, opsets.get("", 0)):
        result = rule(*(None if array is None else Constant.of(array) for array in arrays))
        return [value.value for value in (result if isinstance(result, list) else [result])]
    feeds = {name: array for name, array in zip(node.input, arrays) if name}
    inputs, outputs = (
        [helper.make_empty_tensor_value_info(name) for name in names if name] for names in (feeds, node.output)
    )
    return ReferenceEvaluator(helper.make_graph([node], "node", inputs, outputs), dict(opsets)).run(None, feeds)


def _departs(node: NodeProto, opset: int) -> bool:
    """Whether the evaluator lacks this node or departs from the specification, so that our own rule must stand in."""
    if node.op_type == "BatchNormalization":
        return opset < 14
    return opset < 7 or node.op_type in ("Constant", "Cast", "CastLike", "ZipMap")

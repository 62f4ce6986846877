"""Running one node by ONNX's own reference evaluator, in float64."""

from collections.abc import Callable, Mapping
from typing import Any

from onnx import NodeProto, helper
from onnx.reference import ReferenceEvaluator

from lipscope.network.tensors.constant import Constant

RELIABLE_FROM = {"BatchNormalization": 14, "Softmax": 13, "LogSoftmax": 13, "Resize": 11}  # opsets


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
    """Whether the evaluator lacks this node or departs from onnxruntime on it, so that our own rule must stand in."""
    settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    automatic = settings.get("auto_pad", b"NOTSET") != b"NOTSET"
    match node.op_type:
        case "Constant" | "Cast" | "CastLike" | "ZipMap":  # these would narrow the precision, or leave arrays
            return True
        case "AveragePool":
            return bool(settings.get("ceil_mode"))
        case "MaxPool":
            return automatic or (any(settings.get("pads", ())) and max(settings.get("strides", [1])) == 1)
        case "ConvTranspose":
            return automatic or settings.get("group", 1) > 1 or "output_shape" in settings
    return opset < RELIABLE_FROM.get(node.op_type, 7)

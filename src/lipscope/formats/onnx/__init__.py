"""ONNX models, from opset 6 on."""

"""Arm NN's layers that no ONNX operator expresses."""

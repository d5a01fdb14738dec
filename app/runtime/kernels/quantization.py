"""ONNX's own quantizing operators, which take their scales as inputs."""

"""TFLite's operators that no single ONNX operator expresses."""

"""The `ai.onnx.ml` operators that rescale features. They compute in floats, also for integers."""

import numpy as np

from app.graph.ir import Array, Operation
from app.graph.operators import attribute
from app.graph.reference.table import replaces


@replaces("ai.onnx.ml.Scaler")
def scaler(operation: Operation, x: Array) -> list[Array]:
    offset = np.array(attribute(operation, "offset", 0.0))
    return [(x - offset) * np.array(attribute(operation, "scale", 1.0))]


@replaces("ai.onnx.ml.Normalizer")
def normalizer(operation: Operation, x: Array) -> list[Array]:
    x = x.astype(np.float32)
    norm = attribute(operation, "norm")
    if norm == "MAX":
        divisor = x.max(-1, keepdims=True)
    elif norm in ("L1", "L2"):
        divisor = np.linalg.norm(x, 1 if norm == "L1" else 2, axis=-1, keepdims=True)
    else:
        raise ValueError("'norm' must be MAX, L1 or L2")
    return [x / np.where(divisor == 0, 1, divisor)]

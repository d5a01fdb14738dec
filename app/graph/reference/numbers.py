"""Operators on plain numbers that ONNX's reference code lacks, or refuses in some forms."""

import numpy as np

from app.graph.ir import Array, Operation
from app.graph.operators import attribute
from app.graph.reference.table import replaces


@replaces("Pow")
def power(operation: Operation, x: Array, exponent: Array) -> list[Array]:
    """numpy refuses to raise an integer to a negative one. ONNX Runtime drops the result's fraction."""
    if x.dtype.kind != "i" or exponent.dtype.kind != "i":
        return [np.power(x, exponent)]
    magnitude = np.power(x, abs(exponent))
    return [np.where((exponent < 0) & (abs(x) != 1), 0, magnitude)]


@replaces("Multinomial")
def multinomial(operation: Operation, logits: Array) -> list[Array]:
    seed = attribute(operation, "seed")
    generator = np.random.default_rng(None if seed is None else np.float32(seed).view(np.uint32).item())
    odds = np.exp(logits - logits.max(1, keepdims=True), dtype=np.float64)
    count = attribute(operation, "sample_size")
    return [np.array([generator.choice(len(row), count, p=row / row.sum()) for row in odds])]

"""Tuned kernels, by family. Importing a family fills the table. Any other operator runs on ONNX's reference code."""

from app.engine.kernels import (
    activations,
    convolution,
    detection,
    elementwise,
    indexing,
    movement,
    normalization,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    resize,
    storage,
)
from app.engine.node import KERNELS

__all__ = [
    "KERNELS",
    "activations",
    "convolution",
    "detection",
    "elementwise",
    "indexing",
    "movement",
    "normalization",
    "pooling",
    "products",
    "quantization",
    "recurrent",
    "reductions",
    "resize",
    "storage",
]

"""Tuned kernels, by family. Importing a family fills the table. Any other operator runs on ONNX's reference code."""

from app.runtime.kernels import (
    activations,
    convolution,
    elementwise,
    indexing,
    movement,
    normalization,
    pooling,
    products,
    recurrent,
    reductions,
    resize,
    storage,
)
from app.runtime.node import KERNELS

__all__ = [
    "KERNELS",
    "activations",
    "convolution",
    "elementwise",
    "indexing",
    "movement",
    "normalization",
    "pooling",
    "products",
    "recurrent",
    "reductions",
    "resize",
    "storage",
]

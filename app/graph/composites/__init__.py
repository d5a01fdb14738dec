"""Operators defined in terms of ONNX's. Importing a family fills the table."""

from app.graph.composites import armnn, comparisons, microsoft, microsoft_quantized, tflite, tflite_movement
from app.graph.composites.table import COMPOSITES, Composite

__all__ = [
    "COMPOSITES",
    "Composite",
    "armnn",
    "comparisons",
    "microsoft",
    "microsoft_quantized",
    "tflite",
    "tflite_movement",
]

"""Operators defined in terms of ONNX's. Importing a family fills the table."""

from app.graph.composites import (
    armnn,
    armnn_lstm,
    armnn_pooling,
    armnn_views,
    comparisons,
    microsoft,
    microsoft_attention,
    microsoft_blocks,
    microsoft_decoder,
    microsoft_quantized,
    onnxruntime,
    tflite,
    tflite_lstm,
    tflite_movement,
)
from app.graph.composites.table import COMPOSITES, Composite

__all__ = [
    "COMPOSITES",
    "Composite",
    "armnn",
    "armnn_lstm",
    "armnn_pooling",
    "armnn_views",
    "comparisons",
    "microsoft",
    "microsoft_attention",
    "microsoft_blocks",
    "microsoft_decoder",
    "microsoft_quantized",
    "onnxruntime",
    "tflite",
    "tflite_lstm",
    "tflite_movement",
]

"""Operators defined in terms of ONNX's. Importing a family fills the table."""

from app.graph.composites import comparisons, microsoft
from app.graph.composites.table import COMPOSITES, Composite

__all__ = ["COMPOSITES", "Composite", "comparisons", "microsoft"]

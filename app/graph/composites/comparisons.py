"""The one comparison of the six that ONNX lacks."""

from app.graph.composites.table import composite
from app.graph.ir import Operand
from app.graph.op_builder import OpBuilder


@composite("muster.NotEqual")
def not_equal(s: OpBuilder, a: Operand, b: Operand) -> Operand:
    return s.op("Not", s.op("Equal", a, b))

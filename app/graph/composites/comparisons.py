"""NotEqual, the only comparison that ONNX lacks."""

from app.graph.composites.table import composite
from app.graph.ir import Operand
from app.graph.op_builder import OpBuilder


@composite("muster.NotEqual")
def not_equal(builder: OpBuilder, a: Operand, b: Operand) -> Operand:
    return builder.op("Not", builder.op("Equal", a, b))

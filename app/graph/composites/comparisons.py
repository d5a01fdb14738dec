"""The one comparison of the six that ONNX lacks."""

from app.graph.composites.table import composite
from app.graph.ir import Operand
from app.graph.sketch import Sketch


@composite("muster.NotEqual")
def not_equal(s: Sketch, a: Operand, b: Operand) -> Operand:
    return s.op("Not", s.op("Equal", a, b))

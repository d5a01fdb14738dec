"""The `com.microsoft` operators that ONNX Runtime's optimizer writes."""

from collections.abc import Sequence
from typing import Any

from app.graph.composites.activations import activate
from app.graph.composites.table import composite
from app.graph.ir import Activation, Operand
from app.graph.sketch import Sketch


@composite("com.microsoft.FusedConv", counts_as="Conv")
def fused_conv(
    s: Sketch,
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    residual: Operand | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **convolution: Any,
) -> Operand:
    y = s.op("Conv", x, weights, bias, **convolution)
    if residual is not None:
        y = s.op("Add", y, residual)
    return activate(s, y, Activation(activation, tuple(activation_params))) if activation else y

"""Fused activations."""

from app.graph.ir import Activation, Operand
from app.graph.op_builder import OpBuilder


def activate(builder: OpBuilder, x: Operand, activation: Activation) -> Operand:
    if activation.op == "Clip":
        return builder.op("Clip", x, *activation.parameters)
    return builder.op(activation.op, x, **dict(zip(("alpha", "beta"), activation.parameters, strict=False)))

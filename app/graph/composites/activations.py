"""Fused activations."""

from app.graph.ir import Activation, Operand
from app.graph.op_builder import OpBuilder


def activate(s: OpBuilder, x: Operand, activation: Activation) -> Operand:
    if activation.op == "Clip":
        return s.op("Clip", x, *activation.parameters)
    return s.op(activation.op, x, **dict(zip(("alpha", "beta"), activation.parameters, strict=False)))

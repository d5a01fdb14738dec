"""Spells an operation out as plain ONNX operations on real values: no layout, activation or composite remains."""

from collections.abc import Sequence

import numpy as np

from app.graph import operators
from app.graph.composites import COMPOSITES, Composite
from app.graph.composites.activations import activate
from app.graph.ir import Operand, Operation
from app.graph.op_builder import OpBuilder
from app.graph.types import Layout

_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")


def composite_of(operation: Operation) -> Composite | None:
    return COMPOSITES.get(operation.definition or operation.op)


def is_known(operation: Operation) -> bool:
    """Whether Muster knows the operator's meaning. The others belong to some vendor's extension."""
    return composite_of(operation) is not None or operation.op in operators.standard_operators()


def is_spatial(operation: Operation) -> bool:
    composite = composite_of(operation)
    return composite.spatial if composite else operation.op in operators.SPATIAL


def is_conversion(operation: Operation) -> bool:
    """Quantizing or dequantizing with the scale on the operand: on real values, that changes nothing."""
    return operation.op in _CONVERSIONS and len(operation.inputs) == 1


def is_plain(operation: Operation) -> bool:
    simple = operation.layout is Layout.NCHW and operation.activation is None
    return simple and composite_of(operation) is None and not is_conversion(operation)


def as_seen_by(operation: Operation, operand: Operand) -> Operand:
    """A quantized operand is float32 to an operation that decodes it."""
    if operand.quantization is None or not operation.decodes:
        return operand
    return Operand(operand.name, np.dtype("float32"), operand.shape, constant=operand.constant)


def expand(s: OpBuilder, operation: Operation, inputs: Sequence[Operand | None]) -> list[Operand]:
    """Adds the plain operations, with the operation's origins, and returns one operand per output.

    Raises ValueError or NeedsRuntime.
    """
    earlier = s.origins
    s.origins = operation.origins
    try:
        return _expand(s, operation, inputs)
    finally:
        s.origins = earlier


def _expand(s: OpBuilder, operation: Operation, inputs: Sequence[Operand | None]) -> list[Operand]:
    inputs = list(inputs)
    channels_last = operation.layout is Layout.NHWC
    if channels_last:
        if not is_spatial(operation) or not inputs or inputs[0] is None:
            raise ValueError("the layout applies only to convolutions, poolings, normalizations and their like")
        last = s.rank(inputs[0]) - 1
        inputs[0] = s.transpose(inputs[0], 0, last, *range(1, last))
    if composite := composite_of(operation):
        outputs = composite.expand(s, inputs, operation.attributes)
        if any(operation.outputs[len(outputs) :]):
            raise ValueError(f"it has {len(outputs)} outputs, not {len(operation.outputs)}")
    elif is_conversion(operation) and inputs[0] and len(operation.outputs) == 1:
        outputs = [s.cast(inputs[0], "float32")]
    else:
        outputs = s.add(operation.op, inputs, operation.outputs, dict(operation.attributes), operation.opset)
    if operation.activation:
        outputs[0] = activate(s, outputs[0], operation.activation)
    if channels_last:
        outputs[0] = s.transpose(outputs[0], 0, *range(2, s.rank(outputs[0])), 1)
    return (outputs + [Operand("")] * len(operation.outputs))[: len(operation.outputs)]

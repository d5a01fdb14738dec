"""Constant folding. Only shape arithmetic is computed here; larger constants are marked for a worker to compute."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from app.base.cache import Cache
from app.graph import operators
from app.graph.expand import as_seen_by, expand, is_known, is_plain
from app.graph.infer import frozen
from app.graph.ir import Operand, Operation
from app.graph.op_builder import NeedsRuntime, OpBuilder

MAX_FOLDED_ELEMENTS = 1024
_SHAPE_ARITHMETIC = operators.COMPARISONS | {
    *("Constant", "ConstantOfShape", "Range", "Identity", "Cast", "CastLike", "Where", "Not", "And", "Or", "Xor"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Concat", "Gather", "Expand"),
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Floor", "Ceil", "Round", "Sqrt", "Pow", "Reciprocal"),
    *("Min", "Max", "Clip", "ReduceProd", "ReduceSum", "ReduceMin", "ReduceMax", "Tile", "Pad", "ScatterND"),
}
_folded: Cache[Hashable, list[Any]] = Cache(4096)


def fold(operation: Operation, inputs: Sequence[Operand | None], outputs: list[Operand]) -> list[Operand]:
    """The outputs, with `data` where they were computed and `constant` where a worker can compute them once."""
    given = [operand for operand in inputs if operand]
    if operation.definition and (values := _through_composite(operation, inputs, outputs)):
        return values
    if (
        operation.op in ("Shape", "Size")
        and is_plain(operation)
        and (value := _of_shape(operation, given[0])) is not None
    ):
        return [Operand.of(outputs[0].name, np.array(value, np.int64))]
    if not all(x.constant for x in given) or not all(x.is_static for x in outputs):
        return outputs
    if not is_known(operation) or operation.op in operators.RANDOM | operators.CONTROL_FLOW:
        return outputs
    small = all(x.elements <= MAX_FOLDED_ELEMENTS and x.quantization is None for x in given + outputs)
    if small and operation.op in _SHAPE_ARITHMETIC and is_plain(operation) and all(x.data is not None for x in given):
        return [
            replace(operand, data=np.asarray(value, operand.dtype).reshape(operand.sizes), constant=True)
            for operand, value in zip(outputs, _evaluate(operation, inputs), strict=True)
        ]
    return [replace(operand, constant=True) for operand in outputs]


def _through_composite(
    operation: Operation, inputs: Sequence[Operand | None], outputs: list[Operand]
) -> list[Operand] | None:
    """TFLite's shape arithmetic is made of composites, such as PACK and STRIDED_SLICE."""
    if not all(x.is_static and x.elements <= MAX_FOLDED_ELEMENTS and x.quantization is None for x in outputs):
        return None
    reads_shape_only = operation.op in ("Shape", "Size", "ConstantOfShape")
    if not reads_shape_only and not all(x is None or (x.data is not None and x.quantization is None) for x in inputs):
        return None
    sketch = OpBuilder(operation.name)
    try:
        results = expand(sketch, operation, [x and as_seen_by(operation, x) for x in inputs])
    except NeedsRuntime:
        return None
    known = {x.name: x for x in inputs if x} | sketch.operands
    for inner in sketch.operations:
        folded = fold(inner, [known.get(name) for name in inner.inputs], [known[name] for name in inner.writes])
        known |= {x.name: x for x in folded}
    values = [known[x.name].data for name, x in zip(operation.outputs, results, strict=True) if name]
    if any(value is None for value in values):
        return None
    return [replace(x, data=value, constant=True) for x, value in zip(outputs, values, strict=True)]


def _of_shape(operation: Operation, operand: Operand) -> Any:
    if operand.shape is None:
        return None
    if operation.op == "Size":
        return None if None in operand.shape else operand.elements
    sizes = operand.shape[operation.attributes.get("start", 0) : operation.attributes.get("end")]
    return None if None in sizes else sizes


def _evaluate(operation: Operation, inputs: Sequence[Operand | None]) -> list[Any]:
    values = [operand.data if operand else None for operand in inputs]

    def compute() -> list[Any]:
        try:
            with np.errstate(all="ignore"):
                return [value for value in operators.reference(operation, inputs)(*values) if value is not None]
        except Exception as error:  # The reference code reports bad constants with whatever numpy raises.
            raise ValueError(f"its constant inputs are not valid ({error})") from None

    key = operation.op, operation.opset, frozen(operation.attributes), frozen(values), len(operation.outputs)
    return _folded.obtain(key, compute)

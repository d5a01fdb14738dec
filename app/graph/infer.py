"""The types and shapes of one ONNX operation's outputs."""

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from app.base.cache import Cache
from app.graph import operators
from app.graph.ir import Operand, Operation, describe_shape
from app.graph.operators import attribute

Inputs = Sequence[Operand | None]

# Shapes, axes and pads are short. Longer constants never decide a shape.
_PARAMETER_ELEMENTS = 256
_ONNX_PREFIX = re.compile(r"\[\w+\] *|\(op_type:.*?\): *|\s*==> Context:.*", re.DOTALL)
_known: Cache[Hashable, list[Operand]] = Cache(8192)


def infer(operation: Operation, inputs: Inputs) -> list[Operand]:
    """One operand per output. Raises ValueError with the end of a sentence about the operation."""
    if operation.op in operators.COMPARISONS:
        # NNAPI orders booleans too, which ONNX's schemas do not allow.
        inputs = [Operand(x.name, np.dtype("uint8"), x.shape) if x and x.dtype == np.bool_ else x for x in inputs]
    elif operation.op == "Range":
        # Exporters write its bounds as lists of one element, and every runtime accepts that.
        inputs = [_as_scalar(x) if x and x.shape == (1,) else x for x in inputs]
    elif operation.op == "Pad" and len(inputs) > 3 and (axes := inputs[3]) and axes.dtype == np.int32:
        # The schema allows these axes, but its inference reads only int64.
        data = None if axes.data is None else axes.data.astype(np.int64)
        inputs = [*inputs[:3], replace(axes, dtype=np.dtype("int64"), data=data), *inputs[4:]]
    key = (
        operation.op,
        operation.opset,
        frozen(operation.attributes),
        tuple(x and (x.dtype, x.shape, x.container, _is_parameter(x) and frozen(x.data)) for x in inputs),
        tuple(map(bool, operation.outputs)),
    )
    found = _known.obtain(key, lambda: _infer(operation, inputs))
    return [
        Operand(name, operand.dtype, operand.shape, container=operand.container)
        for name, operand in zip(operation.outputs, found, strict=True)
    ]


def frozen(value: Any) -> Hashable:
    """A hashable stand-in for an attribute or a small constant."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return tuple((key, frozen(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    return (type(value), value) if isinstance(value, Hashable) else repr(value)


def _as_scalar(operand: Operand) -> Operand:
    return replace(operand, shape=(), data=None if operand.data is None else operand.data.reshape(()))


def _is_parameter(operand: Operand) -> bool:
    data = operand.data
    return data is not None and data.ndim <= 1 and data.size <= _PARAMETER_ELEMENTS and data.dtype.kind != "O"


def _infer(operation: Operation, inputs: Inputs) -> list[Operand]:
    schema = operators.schema_of(operation.op, operation.opset)
    if schema is None:
        raise ValueError(f"the operator does not exist in opset {operation.opset}")
    node = operators.node_proto(operation, schema)
    given = {f"i{index}": operand for index, operand in enumerate(inputs) if operand}
    if any(operand.dtype is None and operand.container is None for operand in given.values()):
        return [Operand(name) for name in operation.outputs]
    _check_parameters(operation, inputs)
    types = {"": onnx.TypeProto()} | {name: operators.type_proto(operand) for name, operand in given.items()}
    data = {name: numpy_helper.from_array(np.asarray(x.data)) for name, x in given.items() if _is_parameter(x)}
    opsets = [helper.make_opsetid(schema.domain, operation.opset)]
    try:
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
    except Exception as error:  # The C++ side raises several unrelated classes.
        raise ValueError(_ONNX_PREFIX.sub("", str(error)).strip()) from None
    outputs = [operators.operand_of(name, inferred.get(name, onnx.TypeProto())) for name in node.output]
    first = inputs[0] if inputs else None
    if first and not schema.has_type_and_shape_inference_function and outputs[0].dtype is None:
        outputs[0] = replace(outputs[0], dtype=first.dtype)
    if first and operation.op == "Dropout" and operation.opset < 10:
        # Its mask, like the input in those opsets, is left without a type.
        outputs[1:] = [Operand(mask.name, first.dtype, first.shape) for mask in outputs[1:]]
    _check_result(operation, inputs, outputs[0], inferred.get("o0"))
    return outputs


def _check_parameters(operation: Operation, inputs: Inputs) -> None:
    """Mistakes that ONNX's inference lets through, or divides by."""
    for name in ("strides", "dilations", "kernel_shape", "group", "blocksize", "num_outputs"):
        if np.any(np.asarray(operation.attributes.get(name, 1)) < 1):
            raise ValueError(f"'{name}' must be 1 or more")
    shapes = [operand.shape if operand else None for operand in inputs]
    if operation.op in ("Conv", "ConvTranspose") and len(shapes) > 1 and shapes[0] and shapes[1]:
        x, w, group = shapes[0], shapes[1], attribute(operation, "group")
        if len(x) != len(w) or len(x) < 3:
            raise ValueError("the input and the weights must have the same rank, 3 or more")
        needed = w[0] if operation.op == "ConvTranspose" else w[1] and w[1] * group
        if x[1] is not None and needed is not None and x[1] != needed:
            raise ValueError(f"the input has {x[1]} channels, but the weights expect {needed}")
        if w[0] is not None and w[0] % group:
            raise ValueError(f"{w[0]} filters cannot form {group} groups")


def _check_result(operation: Operation, inputs: Inputs, output: Operand, proto: onnx.TypeProto | None) -> None:
    first = inputs[0] if inputs else None
    if proto is not None and any(dim.dim_value < 0 for dim in proto.tensor_type.shape.dim):
        raise ValueError("the output would have a negative size; the input is too small")
    if operation.op == "Reshape" and first and first.is_static and output.is_static:
        if math.prod(output.sizes) != first.elements:
            raise ValueError(f"{first.elements} elements do not fill the shape {describe_shape(output.shape)}")
    elif operation.op in ("Conv", "ConvTranspose") and len(inputs) > 2 and (bias := inputs[2]) and bias.is_static:
        filters = output.shape[1] if output.shape else None
        if filters is not None and bias.shape != (filters,):
            raise ValueError(f"the bias must have the shape [{filters}]")

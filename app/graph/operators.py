"""Which operators exist, and the bridge between our records and ONNX's schemas, protos and reference code."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from app.errors import suggestion
from app.graph.ir import Operand, Operation

OLDEST_OPSET = 7
NEWEST_OPSET = onnx.defs.onnx_opset_version()
COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
CONTROL_FLOW = frozenset({"If", "Loop", "Scan", "SequenceMap"})
RANDOM = frozenset(
    {"Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
# Operators whose meaning depends on where the channels are.
SPATIAL = frozenset(
    {
        *("Conv", "ConvTranspose", "ConvInteger", "BatchNormalization", "InstanceNormalization", "LRN"),
        *("MaxPool", "AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"),
        *("DepthToSpace", "SpaceToDepth", "GroupNormalization"),
    }
)
# Operators that only move or pick elements, so that a quantized result can keep its input's scale.
MOVES = frozenset(
    {
        *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Concat"),
        *("Gather", "GatherND", "GatherElements", "Expand", "Tile", "DepthToSpace", "SpaceToDepth"),
        *("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "Max", "Min"),
    }
)
_ML = "ai.onnx.ml"


@cache
def standard_operators() -> frozenset[str]:
    return frozenset(
        f"{schema.domain}.{schema.name}".lstrip(".")
        for schema in onnx.defs.get_all_schemas()
        if schema.domain in ("", _ML)
    )


def split_domain(op: str) -> tuple[str, str]:
    domain, _, name = op.rpartition(".")
    return domain, name


@lru_cache(maxsize=4096)
def schema_of(op: str, opset: int) -> onnx.defs.OpSchema | None:
    domain, name = split_domain(op)
    if op not in standard_operators() or not onnx.defs.has(name, opset, domain):
        return None
    return onnx.defs.get_schema(name, opset, domain)


def attribute(operation: Operation, name: str, otherwise: Any = None) -> Any:
    """An attribute's value, or the default that the operator's specification gives it."""
    if name in operation.attributes:
        return operation.attributes[name]
    return _defaults(operation.op, operation.opset).get(name, otherwise)


@lru_cache(maxsize=4096)
def _defaults(op: str, opset: int) -> Mapping[str, Any]:
    schema = schema_of(op, opset)
    stated = {name: spec.default_value for name, spec in schema.attributes.items()} if schema else {}
    return {name: plain_value(default) for name, default in stated.items() if default.type}


def plain_value(proto: onnx.AttributeProto) -> Any:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(plain, value))
        if isinstance(value, onnx.TensorProto):
            return numpy_helper.to_array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return plain(helper.get_attribute_value(proto))


def node_proto(operation: Operation, schema: onnx.defs.OpSchema) -> onnx.NodeProto:
    """The operation alone, with inputs named i0, i1, ... and outputs o0, o1, ..."""
    node = onnx.NodeProto(op_type=schema.name, domain=schema.domain)
    node.input.extend(name and f"i{index}" for index, name in enumerate(operation.inputs))
    node.output.extend(name and f"o{index}" for index, name in enumerate(operation.outputs))
    specs = schema.attributes
    for key, value in operation.attributes.items():
        if key not in specs:
            hint = suggestion(key, specs) or f" It takes: {', '.join(specs) or 'none'}."
            if key in (spec.name for spec in schema.inputs):
                hint = f" In opset {operation.opset}, '{key}' is an input: give it as a constant operand."
            raise ValueError(f"it has no attribute '{key}'.{hint}")
        node.attribute.append(_attribute_proto(key, value, specs[key].type))
    return node


def _attribute_proto(key: str, value: Any, declared: Any) -> onnx.AttributeProto:
    kind = declared.value
    try:
        if kind == onnx.AttributeProto.FLOAT:
            value = float(value)
        elif kind == onnx.AttributeProto.FLOATS:
            value = [float(item) for item in value]
        elif isinstance(value, np.ndarray):
            value = numpy_helper.from_array(value)
        return helper.make_attribute(key, value, attr_type=kind)
    except (TypeError, ValueError, AssertionError, OverflowError):
        wanted = onnx.AttributeProto.AttributeType.Name(kind)
        raise ValueError(f"attribute '{key}' must be of type {wanted}, not {str(value)[:60]!r}") from None


def type_proto(operand: Operand) -> onnx.TypeProto:
    if operand.container is not None:
        return onnx.TypeProto.FromString(operand.container)
    if operand.dtype is None:
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(operand.dtype), operand.shape)


def operand_of(name: str, proto: onnx.TypeProto) -> Operand:
    kind = proto.WhichOneof("value")
    if kind != "tensor_type":
        return Operand(name, container=proto.SerializeToString() if kind else None)
    tensor = proto.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
    # A dynamic size is written as a name, as -1 or as nothing. Names are not compared: exporters reuse them.
    sizes = (dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim)
    return Operand(name, dtype, tuple(sizes) if tensor.HasField("shape") else None)


def reference(operation: Operation, inputs: Sequence[Operand | None]) -> Callable[..., list[Any]]:
    """ONNX's reference code for one operation: values in (None where left out), values out."""
    from onnx.reference import ReferenceEvaluator  # Slow to import, and many graphs never need it.

    if operation.op == "Hardmax" and operation.opset < 13:
        return _old_hardmax(operation, inputs)
    operation = _for_reference_code(operation)
    schema = schema_of(operation.op, operation.opset)
    assert schema is not None
    node = node_proto(operation, schema)
    graph = helper.make_graph(
        [node],
        "operation",
        [helper.make_value_info(f"i{index}", type_proto(operand)) for index, operand in enumerate(inputs) if operand],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    evaluator = ReferenceEvaluator(graph, opsets={"": NEWEST_OPSET, schema.domain: operation.opset})
    names = list(node.input)

    def call(*values: Any) -> list[Any]:
        results = iter(evaluator.run(None, {name: value for name, value in zip(names, values, strict=True) if name}))
        return [next(results) if name else None for name in operation.outputs]

    return call


def _for_reference_code(operation: Operation) -> Operation:
    """An equivalent operation that ONNX's reference code implements correctly."""
    op = operation.op
    opset = operation.opset
    if op == "Scatter":
        return replace(operation, op="ScatterElements", opset=11)
    if op == "RoiAlign" and opset < 16:
        # The reference code would apply the later default, which shifts by half a pixel.
        stated = {**operation.attributes, "coordinate_transformation_mode": "output_half_pixel"}
        return replace(operation, opset=16, attributes=stated)
    return replace(operation, opset=_implemented_opset(op, opset))


@lru_cache(maxsize=4096)
def _implemented_opset(op: str, opset: int) -> int:
    """The first opset from this one on that the reference code implements, and that keeps every input and default."""
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.op_run import RuntimeContextError
    from onnx.reference.ops import load_op

    def signature(version: int) -> set[tuple[Any, ...]]:
        schema = schema_of(op, version)
        if schema is None:
            return set()
        defaults = {(name, spec.default_value.SerializeToString()) for name, spec in schema.attributes.items()}
        return defaults | {(index, spec.name) for index, spec in enumerate(schema.inputs)}

    schema = schema_of(op, opset)
    if schema is None or schema.domain:
        return opset
    for later in range(opset, NEWEST_OPSET + 1):
        if not signature(opset) <= signature(later):
            break
        with suppress(RuntimeError):
            with suppress(RuntimeContextError):  # It is implemented, but loads only once input types are given.
                load_op("", op, later, evaluator_cls=ReferenceEvaluator)
            return later
    return opset


def _old_hardmax(operation: Operation, inputs: Sequence[Operand | None]) -> Callable[..., list[Any]]:
    """Before opset 13, Hardmax flattens its input into a matrix at the axis. The reference code does not."""
    axis = attribute(operation, "axis")
    untyped = [x and replace(x, shape=None) for x in inputs]
    along_rows = reference(replace(operation, opset=13, attributes={"axis": -1}), untyped)
    return lambda x: [along_rows(x.reshape(*x.shape[:axis], math.prod(x.shape[axis:])))[0].reshape(x.shape)]

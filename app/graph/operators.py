"""Which operators exist, and the bridge between our records and ONNX's schemas and protos."""

from collections.abc import Mapping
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
# The positions of inputs that are scalars. Exporters write them as lists of one element, and runtimes accept that.
SCALAR_INPUTS = {
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("CumProd", "CumSum", "OneHot", "Trilu"), (1,)),
    "DFT": (1, 2),
    "MelWeightMatrix": (0, 1, 2, 3, 4),
    "Range": (0, 1, 2),
    "STFT": (1, 3),
}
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

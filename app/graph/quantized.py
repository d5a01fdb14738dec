"""Rewrites quantized ONNX, whose scales are inputs, as operations on quantized operands: the form that devices run.

What cannot be rewritten with certainty stays raw, and still runs on the stored integers.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from app.graph import operators
from app.graph.codec import is_float
from app.graph.composites.microsoft_quantized import FLOAT_FORMS, FloatForm, Scaled
from app.graph.expand import is_conversion, is_known, is_plain
from app.graph.ir import Activation, Array, Graph, Operand, Operation, Quantization
from app.graph.origins import origins_of
from app.graph.structure import pruned
from app.graph.types import Layout

_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_ACTIVATIONS = ("Relu", "Clip", "LeakyRelu")
_NARROW = ("int8", "uint8", "int16", "uint16")
# No 16-bit code lies further from its zero point.
_MAX_CODE = 2**16


class _StaysRaw(Exception):
    pass


@dataclass(frozen=True)
class _Rewrite:
    """An operation that does the same as a raw one, if these operands have these quantizations."""

    operation: Operation
    claims: list[tuple[str, Quantization]]


def fuse_quantized(graph: Graph) -> Graph:
    """For a resolved graph. Inputs and outputs keep their names and their stored values."""
    if not any(not x.decodes and (x.op in (_QUANTIZE, _DEQUANTIZE) or _form_name(x)) for x in _all(graph)):
        return graph
    return _with_groups_fused(_with_scales_on_operands(graph))


def _all(graph: Graph) -> tuple[Operation, ...]:
    return graph.setup + graph.operations


def _form_name(operation: Operation) -> str | None:
    name = operation.definition or operation.op
    return name if name in FLOAT_FORMS else None


def _with_scales_on_operands(graph: Graph) -> Graph:
    rewrites = {x: rewrite for x in _all(graph) if (rewrite := _rewrite(x, graph.operands))}
    claimed = _claims(graph, rewrites)
    operands, operations = dict(graph.operands), []
    for operation in _all(graph):
        rewrite = rewrites.get(operation) or _move(operation, operands)
        if rewrite and all(
            claimed.get(name, {wanted}) == {wanted} and _can_be_decoded(graph, operands[name], operation)
            for name, wanted in rewrite.claims
        ):
            operands |= {name: replace(operands[name], quantization=wanted) for name, wanted in rewrite.claims}
            operation = rewrite.operation
        operations.append(operation)
    return pruned(operands, operations, graph.inputs, graph.outputs)


def _claims(graph: Graph, rewrites: Mapping[Operation, _Rewrite]) -> dict[str, set[Quantization | None]]:
    """The quantizations that each operand is taken to have. None where it is taken for plain integers."""
    claimed: dict[str, set[Quantization | None]] = {}
    for operation in _all(graph):
        for name, quantization in rewrites[operation].claims if operation in rewrites else ():
            claimed.setdefault(name, set()).add(quantization)
        for name in operation.reads + operation.writes:
            own = graph.operands[name].quantization
            if own or operation.decodes or operation.subgraphs:
                claimed.setdefault(name, set()).add(own)
    return claimed


def _can_be_decoded(graph: Graph, operand: Operand, operation: Operation) -> bool:
    """A raw result of unknown shape is handed on at run time as it is stored, so it stays plain."""
    given = operand.name not in graph.producers or operand.name in operation.outputs
    return given or operand.is_static or operand.quantization is not None


def _rewrite(operation: Operation, operands: Mapping[str, Operand]) -> _Rewrite | None:
    if operation.decodes or len(operation.inputs) < 2 or len(operation.outputs) != 1:
        return None
    inputs, out = [operands[name] if name else None for name in operation.inputs], operands[operation.outputs[0]]
    try:
        if operation.op in (_QUANTIZE, _DEQUANTIZE):
            return _conversion(operation, inputs, out)
        if name := _form_name(operation):
            return _float_operation(operation, FLOAT_FORMS[name](*inputs, **operation.attributes), out)
    except _StaysRaw:
        pass
    return None


def _conversion(operation: Operation, inputs: list[Operand | None], out: Operand) -> _Rewrite:
    x, scale, zero_point = (*inputs, None)[:3]
    if x is None or scale is None or any(operation.attributes.get(key) for key in ("block_size", "precision")):
        raise _StaysRaw
    real, stored = (x, out) if operation.op == _QUANTIZE else (out, x)
    if real.dtype != np.float32:
        raise _StaysRaw
    is_bias = operation.op == _DEQUANTIZE and x.constant
    claim = _claim(Scaled(stored, scale, zero_point, operation.attributes.get("axis", 1)), is_bias)
    return _Rewrite(replace(operation, inputs=(x.name,), attributes={}, definition="", decodes=True), [claim])


def _float_operation(operation: Operation, form: FloatForm, out: Operand) -> _Rewrite:
    claims = [_claim(x) for x in form.inputs if isinstance(x, Scaled)]
    inputs = [x.stored.name if isinstance(x, Scaled) else x.name for x in form.inputs]
    if form.bias is not None:
        scales = np.array(claims[0][1].scales, np.float32) * np.array(claims[1][1].scales, np.float32)
        claims.append(_claim(Scaled(form.bias, Operand.of("", scales), None, -1), is_bias=True))
        inputs.append(form.bias.name)
    if form.scale is not None:
        claims.append(_claim(Scaled(out, form.scale, form.zero_point)))
    elif out.dtype != np.float32:
        raise _StaysRaw
    layout = Layout.NHWC if form.channels_last else Layout.NCHW
    fused = Operation(operation.name, form.op, tuple(inputs), operation.outputs, form.attributes, form.opset, layout)
    return _Rewrite(replace(fused, pointer=operation.pointer, origins=operation.origins), claims)


def _claim(x: Scaled, is_bias: bool = False) -> tuple[str, Quantization]:
    stored, scales = x.stored, _listed(x.scale)
    zero_points = _listed(x.zero_point) if x.zero_point else np.zeros(1, np.int32)
    storage = stored.dtype.name if stored.dtype is not None else None
    if not (storage in _NARROW or (is_bias and storage == "int32")) or scales.dtype != np.float32:
        raise _StaysRaw
    if not (scales.size and np.isfinite(scales).all() and (scales > 0).all()):
        raise _StaysRaw
    if zero_points.size not in (1, scales.size) or zero_points.dtype.kind not in "iu":
        raise _StaysRaw
    axis = None
    if scales.size > 1:
        shape = stored.shape or ()
        if not isinstance(x.axis, int) or not -len(shape) <= x.axis < len(shape) or shape[x.axis] != scales.size:
            raise _StaysRaw
        axis = x.axis % len(shape)
    zero_points = np.broadcast_to(zero_points, scales.shape)
    return stored.name, Quantization(tuple(scales.tolist()), tuple(zero_points.tolist()), axis, "even")


def _listed(parameter: Operand) -> Array:
    if parameter.data is None or parameter.data.ndim > 1:
        raise _StaysRaw
    return parameter.data.ravel()


def _move(operation: Operation, operands: Mapping[str, Operand]) -> _Rewrite | None:
    """Moving stored integers keeps their scale, so a quantized stretch need not end at a Reshape or a MaxPool."""
    if operation.decodes or operation.op not in operators.MOVES or not is_plain(operation):
        return None
    first = operands[operation.inputs[0]]
    quantization = first.quantization
    if quantization is None or quantization.axis is not None or str(first.dtype) not in _NARROW:
        return None
    for x in map(operands.__getitem__, operation.reads):
        if x.quantization != (quantization if x.dtype == first.dtype else None):
            return None
    if any(operands[name].dtype != first.dtype for name in operation.writes):
        return None
    return _Rewrite(replace(operation, decodes=True), [(name, quantization) for name in operation.writes])


def _with_groups_fused(graph: Graph) -> Graph:
    operations: list[Operation] = []
    absorbed: set[Operation] = set()
    stand_ins: dict[str, str] = {}
    for operation in _all(graph):
        if operation in absorbed:
            continue
        if operation.op == "Shape":
            name = operation.inputs[0]
            operation = replace(operation, inputs=(stand_ins.get(name) or _source(graph, name) or name,))
        elif group := _group(graph, operation):
            operation, chains = group
            absorbed.update(x for chain in chains for x in chain)
            stand_ins |= {x.inputs[0]: chain[-1].outputs[0] for chain in chains for x in chain}
        operations.append(operation)
    return pruned(graph.operands, operations, graph.inputs, graph.outputs)


def _group(graph: Graph, operation: Operation) -> tuple[Operation, list[list[Operation]]] | None:
    """The operation on quantized operands, and for each float output the operations after it that it takes over."""
    operands = graph.operands
    if operation.decodes or operation.subgraphs or not is_known(operation) or operation.op in (_QUANTIZE, _DEQUANTIZE):
        return None
    sources = {name: source for name in operation.reads if (source := _source(graph, name))}
    others = [operands[name] for name in operation.reads if name not in sources]
    if all(operands[name].constant for name in sources) or any(x.quantization or x.dtype is None for x in others):
        return None
    if any(is_float(x.dtype) and not x.constant for x in others):
        return None
    chains = {name: _encoding(graph, name) for name in operation.writes if is_float(operands[name].dtype)}
    if not chains or not all(chains.values()) or any(operands[name].quantization for name in operation.writes):
        return None
    activation = None
    if activated := [chain for chain in chains.values() if len(chain) > 1]:
        activation = _activation(graph, *activated[0])
        if activation is None or len(operation.outputs) > 1:
            return None
    inputs = tuple(sources.get(name, name) for name in operation.inputs)
    outputs = tuple(chains[name][-1].outputs[0] if name in chains else name for name in operation.outputs)
    members = [operation, *(graph.producers[name] for name in sources), *(x for c in chains.values() for x in c)]
    fused = replace(
        operation, inputs=inputs, outputs=outputs, activation=activation, decodes=True, origins=origins_of(members)
    )
    return fused, [*chains.values()]


def _source(graph: Graph, name: str) -> str | None:
    """The quantized operand that this one is decoded from."""
    producer = graph.producers.get(name)
    return producer.inputs[0] if producer and producer.op == _DEQUANTIZE and is_conversion(producer) else None


def _only_reader(graph: Graph, name: str) -> Operation | None:
    readers = [x for x in graph.consumers.get(name, ()) if x.op != "Shape"]
    return readers[0] if len(readers) == 1 and name not in graph.outputs else None


def _encoding(graph: Graph, name: str) -> list[Operation]:
    """The conversion that alone reads this operand, with any activation before it. Empty if there is none."""
    chain, reader = [], _only_reader(graph, name)
    if reader and reader.op in _ACTIVATIONS and not reader.decodes and reader.inputs[0] == name:
        chain, reader = [reader], _only_reader(graph, reader.outputs[0])
    return [*chain, reader] if reader and reader.op == _QUANTIZE and is_conversion(reader) else []


def _activation(graph: Graph, follower: Operation, conversion: Operation) -> Activation | None:
    if follower.op == "Relu":
        return Activation("Relu")
    if follower.op == "LeakyRelu":
        return Activation("LeakyRelu", (float(operators.attribute(follower, "alpha")),))
    quantization = graph.operands[conversion.outputs[0]].quantization
    assert quantization
    # A bound that is left out becomes one that saturation already enforces.
    reach, bounds = _MAX_CODE * max(quantization.scales), []
    for name, key, otherwise in zip((*follower.inputs[1:], "", ""), ("min", "max"), (-reach, reach), strict=False):
        bound = graph.operands[name].data if name else np.asarray(follower.attributes.get(key, otherwise))
        if bound is None or bound.size != 1 or np.isnan(bound).any():
            return None
        bounds.append(min(max(float(bound.item()), -reach), reach))
    return Activation("Clip", tuple(bounds))

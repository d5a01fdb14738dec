"""Kinds of one operator whose speeds differ too much to share one series of timings."""

import math

from app.graph.ir import Graph, Operand, Operation
from app.graph.operators import attribute
from app.graph.types import Layout
from app.graph.window import Window, winograd_tile

_LINEAR = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_AFFINE = ("BatchNormalization", "Add", "Sub", "Mul", "Div")
_FEW_CHANNELS = 4


def spatial_sizes(operation: Operation, operand: Operand) -> tuple[int, ...]:
    return operand.sizes[1:-1] if operation.layout is Layout.NHWC else operand.sizes[2:]


def channels(operation: Operation, operand: Operand) -> int:
    return operand.sizes[-1 if operation.layout is Layout.NHWC else 1] if len(operand.sizes) > 1 else 1


def variant_of(operation: Operation, graph: Graph) -> str | None:
    inputs, op = [graph.operands[name] for name in operation.inputs if name], operation.op
    out = graph.operands[operation.writes[0]]
    if not inputs or not inputs[0].is_static:
        return None
    if op == "Conv" and len(inputs) > 1 and len(inputs[1].sizes) == len(out.sizes) > 2:
        return _convolution(operation, inputs[0], inputs[1], out)
    if op in ("MatMul", "Gemm"):
        return "vector" if out.sizes[-1:] == (out.elements,) else None
    if op in ("RNN", "GRU", "LSTM") and inputs[0].sizes:
        return f"steps-{2 ** round(math.log2(max(inputs[0].sizes[0], 1)))}"
    if op in _AFFINE:
        return "folded" if _follows_weights(operation, graph) else None
    producer = graph.producers.get(inputs[0].name)
    if op == "Reshape" and producer is not None and producer.op == "Transpose":
        return "after-transpose"
    return attribute(operation, "mode") if op == "Resize" else None


def _convolution(operation: Operation, x: Operand, weights: Operand, out: Operand) -> str:
    groups, (filters, depth, *kernel) = attribute(operation, "group", 1), weights.sizes
    window = Window.of(operation, kernel, spatial_sizes(operation, x), spatial_sizes(operation, out))
    if groups > 1 and depth == 1:
        return "depthwise" if max(window.strides) == 1 else "depthwise-strided"
    if math.prod(kernel) == 1:
        return "pointwise"
    if groups == 1 and (tile := winograd_tile(window, depth, filters)):
        return f"3x3-tiles-of-{tile}"
    return "few-channels" if groups * depth <= _FEW_CHANNELS else "dense"


def _follows_weights(operation: Operation, graph: Graph) -> bool:
    """Constant scaling and shifting straight after a layer with weights, which runtimes fold into those."""
    varying = [name for name in operation.reads if not graph.operands[name].constant]
    producer = graph.producers.get(varying[0]) if len(varying) == 1 else None
    if producer is None or len(graph.consumers[varying[0]]) > 1:
        return False
    return producer.op == "BatchNormalization" or (
        producer.op in _LINEAR and graph.operands[producer.reads[-1]].constant
    )

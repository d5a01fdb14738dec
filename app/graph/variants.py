"""Tells apart uses of one operator that differ too much in speed to share timings, such as a depthwise Conv."""

import math
from collections.abc import Callable

from app.graph.ir import Graph, Operand, Operation
from app.graph.operators import attribute
from app.graph.types import Layout
from app.graph.window import Window, winograd_tile

_LINEAR = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_FEW_CHANNELS = 4


def spatial_sizes(operation: Operation, operand: Operand) -> tuple[int, ...]:
    return operand.sizes[1:-1] if operation.layout is Layout.NHWC else operand.sizes[2:]


def channels(operation: Operation, operand: Operand) -> int:
    return operand.sizes[-1 if operation.layout is Layout.NHWC else 1] if len(operand.sizes) > 1 else 1


def variant_of(operation: Operation, graph: Graph) -> str | None:
    """None for the operator's ordinary use, and where the first input's shape is not known."""
    name_variant = _VARIANTS.get(operation.op)
    inputs = [graph.operands[name] for name in operation.inputs if name]
    if name_variant is None or not inputs or not inputs[0].is_static:
        return None
    return name_variant(operation, inputs, graph)


def _convolution(operation: Operation, inputs: list[Operand], graph: Graph) -> str | None:
    out = graph.operands[operation.writes[0]]
    if len(inputs) < 2 or not len(inputs[1].sizes) == len(out.sizes) > 2:
        return None
    x, weights = inputs[:2]
    groups = attribute(operation, "group", 1)
    filters, depth, *kernel = weights.sizes
    window = Window.of(operation, kernel, spatial_sizes(operation, x), spatial_sizes(operation, out))
    if groups > 1 and depth == 1:
        return "depthwise" if max(window.strides) == 1 else "depthwise-strided"
    if math.prod(kernel) == 1:
        return "pointwise"
    if groups == 1 and (tile := winograd_tile(window, depth, filters)):
        return f"3x3-tiles-of-{tile}"
    return "few-channels" if groups * depth <= _FEW_CHANNELS else "dense"


def _matrix_product(operation: Operation, inputs: list[Operand], graph: Graph) -> str | None:
    out = graph.operands[operation.writes[0]]
    return "vector" if out.sizes[-1:] == (out.elements,) else None


def _recurrent(operation: Operation, inputs: list[Operand], graph: Graph) -> str | None:
    """By the sequence's length, rounded to a power of two."""
    sizes = inputs[0].sizes
    return f"steps-{2 ** round(math.log2(max(sizes[0], 1)))}" if sizes else None


def _affine(operation: Operation, inputs: list[Operand], graph: Graph) -> str | None:
    return "folded" if _follows_weights(operation, graph) else None


def _reshape(operation: Operation, inputs: list[Operand], graph: Graph) -> str | None:
    producer = graph.producers.get(inputs[0].name)
    return "after-transpose" if producer is not None and producer.op == "Transpose" else None


def _resize(operation: Operation, inputs: list[Operand], graph: Graph) -> str | None:
    mode: str | None = attribute(operation, "mode")
    return mode


def _follows_weights(operation: Operation, graph: Graph) -> bool:
    """True for a constant scale or shift straight after a layer with weights. Runtimes fold it into the weights."""
    varying = [name for name in operation.reads if not graph.operands[name].constant]
    producer = graph.producers.get(varying[0]) if len(varying) == 1 else None
    if producer is None or len(graph.consumers[varying[0]]) > 1:
        return False
    return producer.op == "BatchNormalization" or (
        producer.op in _LINEAR and graph.operands[producer.reads[-1]].constant
    )


_VARIANTS: dict[str, Callable[[Operation, list[Operand], Graph], str | None]] = {
    "Conv": _convolution,
    "Reshape": _reshape,
    "Resize": _resize,
    **dict.fromkeys(("MatMul", "Gemm"), _matrix_product),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _recurrent),
    **dict.fromkeys(("BatchNormalization", "Add", "Sub", "Mul", "Div"), _affine),
}

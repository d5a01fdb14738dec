"""Facts that follow from an operation's attributes and shapes, for support rules to test."""

import math
from collections.abc import Sequence
from typing import Any

from app.graph.ir import Graph, Operand, Operation
from app.graph.operators import attribute
from app.graph.types import Layout
from app.graph.variants import channels, spatial_sizes
from app.graph.window import Window

_CONVOLUTIONS = ("Conv", "ConvInteger", "ConvTranspose")
_GLOBAL_POOLS = ("GlobalAveragePool", "GlobalMaxPool")


def facts_of(operation: Operation, graph: Graph) -> dict[str, Any]:
    """A fact that does not apply to the operator, or needs a shape that is not known, is left out."""
    inputs = [graph.operands[name] for name in operation.inputs if name]
    out = graph.operands[operation.writes[0]]
    activation = operation.activation.op if operation.activation else operation.attributes.get("activation")
    facts: dict[str, Any] = {"layout": operation.layout.value, "activation": activation or "none"}
    if all(operand.shape is not None for operand in inputs):
        facts["broadcasting"] = len({operand.shape for operand in inputs}) > 1
    if out.quantization:
        facts |= {"outputScale": out.quantization.scales, "outputZeroPoint": out.quantization.zero_points}
    kernel = attribute(operation, "kernel_shape")
    if operation.op in _GLOBAL_POOLS and inputs and inputs[0].is_static:
        kernel = spatial_sizes(operation, inputs[0])
    if _is_convolution_of_known_size(operation, inputs):
        kernel = inputs[1].sizes[2:]
        facts |= _depthwise_facts(operation, inputs[0], out)
    if kernel and inputs:
        facts |= _window_facts(operation, kernel, inputs[0], out)
    if inputs and (kernel or operation.op in ("Gemm", "MatMul")):
        facts |= _size_facts(operation, inputs[0], out, has_window=bool(kernel))
    return facts


def _size_facts(operation: Operation, data: Operand, out: Operand, has_window: bool) -> dict[str, Any]:
    """An open size gives None, which no rule tests."""
    if len(data.sizes) < 2 or len(out.sizes) < 2 or not data.shape or not out.shape:
        return {}
    channels_first = has_window and operation.layout is Layout.NCHW
    channel_axis = 1 if channels_first else -1
    facts = {
        "batch": data.shape[0],
        "inputChannels": data.shape[channel_axis],
        "outputChannels": out.shape[channel_axis],
    }
    if has_window:
        facts |= _by_axis("input", data.shape[2:] if channels_first else data.shape[1:-1])
    return facts


def _by_axis(name: str, sizes: Sequence[int | None]) -> dict[str, int | None]:
    """Height and width are the last two axes. A window along one axis is 1 high."""
    height, width = (1, 1, *sizes)[-2:]
    return {f"{name}Height": height, f"{name}Width": width}


def _is_convolution_of_known_size(operation: Operation, inputs: list[Operand]) -> bool:
    return operation.op in _CONVOLUTIONS and len(inputs) > 1 and inputs[1].is_static and len(inputs[1].sizes) > 2


def _depthwise_facts(operation: Operation, data: Operand, out: Operand) -> dict[str, Any]:
    groups = attribute(operation, "group", 1)
    depthwise = groups > 1 and groups == channels(operation, data)
    return {"depthwise": depthwise, "depthMultiplier": channels(operation, out) // groups if depthwise else 1}


def _window_facts(operation: Operation, kernel: Sequence[int], data: Operand, out: Operand) -> dict[str, Any]:
    if not len(data.sizes) == len(out.sizes) == len(kernel) + 2:
        return {}
    # A transposed convolution slides its window over its output.
    covered, produced = (out, data) if operation.op == "ConvTranspose" else (data, out)
    window = Window.of(operation, kernel, spatial_sizes(operation, covered), spatial_sizes(operation, produced))
    dilated = [(size - 1) * step + 1 for size, step in zip(window.kernel, window.dilations, strict=True)]
    facts: dict[str, Any] = {
        **_by_axis("kernel", window.kernel),
        **_by_axis("dilatedKernel", dilated),
        **_by_axis("stride", window.strides),
        **_by_axis("dilation", window.dilations),
        "kernelArea": math.prod(window.kernel),
        "kernelSize": window.kernel,
        "squareKernel": len(set(kernel)) == 1,
        "stride": window.strides,
        "dilation": window.dilations,
    }
    sizes_are_known = None not in (data.shape or ())[1:]
    if sizes_are_known or not attribute(operation, "auto_pad", "").startswith("SAME"):
        facts["symmetricPadding"] = all(before == after for before, after in window.pads)
    return facts

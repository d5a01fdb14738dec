"""Facts that follow from an operation's attributes and shapes, for support rules to test."""

from typing import Any

from app.graph.ir import Graph, Operation
from app.graph.operators import attribute
from app.graph.variants import channels, spatial_sizes
from app.graph.window import Window

_CONVOLUTIONS = ("Conv", "ConvInteger", "ConvTranspose")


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
    if operation.op in _CONVOLUTIONS and len(inputs) > 1 and inputs[1].is_static and len(inputs[1].sizes) > 2:
        kernel, groups = inputs[1].sizes[2:], attribute(operation, "group", 1)
        facts["depthwise"] = groups > 1 and groups == channels(operation, inputs[0])
        facts["depthMultiplier"] = channels(operation, out) // groups if facts["depthwise"] else 1
    if kernel and inputs and len(inputs[0].sizes) == len(out.sizes) == len(kernel) + 2:
        sides = [spatial_sizes(operation, operand) for operand in (inputs[0], out)]
        window = Window.of(operation, kernel, *(sides[::-1] if operation.op == "ConvTranspose" else sides))
        facts |= {"kernelSize": window.kernel, "squareKernel": len(set(kernel)) == 1}
        facts |= {"stride": window.strides, "dilation": window.dilations}
        if None not in (inputs[0].shape or ())[1:] or not attribute(operation, "auto_pad", "").startswith("SAME"):
            facts["symmetricPadding"] = all(before == after for before, after in window.pads)
    return facts

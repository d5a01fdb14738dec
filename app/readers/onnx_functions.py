"""Inlines the functions that an ONNX model defines for itself."""

from collections.abc import Sequence

import onnx
import onnx.inliner

_MARKER = onnx.NodeProto(domain="muster.inlining", op_type="NextNode")


def inline_functions(model: onnx.ModelProto) -> tuple[onnx.ModelProto, Sequence[int]]:
    """The model without calls and, for each of its top-level nodes, the position of the file's node that it came from.

    The inliner keeps the nodes' order but gives no such map, so a marker goes before each node and is counted after.
    """
    if not model.functions:
        return model, range(len(model.graph.node))
    _set_nodes(model.graph, [each for node in model.graph.node for each in (_MARKER, node)])
    inlined = onnx.inliner.inline_local_functions(model, convert_version=False)
    nodes = []
    positions = []
    position = -1
    for node in inlined.graph.node:
        if node == _MARKER:
            position += 1
        else:
            nodes.append(node)
            positions.append(position)
    _set_nodes(inlined.graph, nodes)
    return inlined, positions


def _set_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    graph.ClearField("node")
    graph.node.extend(nodes)


def inlined_size(model: onnx.ModelProto) -> int:
    """How many nodes inlining would give. Nested calls can multiply exponentially, so this is checked first."""
    bodies = {(function.domain, function.name): function.node for function in model.functions}
    sizes: dict[tuple[str, str], int | None] = {}

    def size(node: onnx.NodeProto) -> int:
        key = node.domain, node.op_type
        if key in bodies and key not in sizes:
            sizes[key] = None
            sizes[key] = sum(map(size, bodies[key]))
        own = sizes.get(key, 1)
        if own is None:
            raise ValueError(f"the function '{node.op_type}' calls itself")
        return own + sum(size(inner) for attribute in node.attribute for inner in attribute.g.node)

    return sum(map(size, model.graph.node))

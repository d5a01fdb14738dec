"""Says where each of a file's own nodes ran, and for how long.

ONNX Runtime speaks only of the nodes that its optimizer leaves. They are joined to the file's by name and by tensor.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import onnx

from app.backends.failures import failing_as
from app.backends.onnx_nodes import file_operations, outline
from app.backends.onnxruntime.profile import Kernel, profile
from app.backends.onnxruntime.providers import CPU, Provider
from app.backends.onnxruntime.sessions import OPTIMIZATION, Sessions, providers_by_node
from app.errors import RunFailed
from app.schemas.measurements import OperationResult

_LONGEST_FUSION = 5
_MAX_NAME_LENGTH = 2000


def operations_of(path: Path, sessions: Sessions, feed: Mapping[str, Any]) -> list[OperationResult]:
    content = path.read_bytes()
    origins = file_operations(content)
    content = _with_every_node_named(content)
    nodes = _FileNodes(outline(content).graph)
    with failing_as(RunFailed, f"{sessions.provider.name} failed"):
        _, kernels = profile(lambda options: sessions.start(content, options), sessions.options(), feed)
    times_us = _times_us(nodes, kernels)
    accelerated = {} if sessions.provider.is_plain_cpu else _accelerated(nodes, content, sessions)
    return [
        OperationResult(
            index=origin.index,
            name=origin.name[:_MAX_NAME_LENGTH],
            op=origin.op[:_MAX_NAME_LENGTH],
            accelerated=accelerated.get(origin.index),
            us=times_us.get(origin.index),
        )
        for origin in origins
    ]


def _with_every_node_named(content: bytes) -> bytes:
    model = onnx.ModelProto.FromString(content)
    for index, node in enumerate(model.graph.node):
        node.name = node.name or f"unnamed#{index}#"
    return model.SerializeToString()


class _FileNodes:
    """The file's top-level nodes, each known by its index."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes = list(graph.node)
        self.by_name = {node.name: index for index, node in enumerate(self.nodes)}
        self.by_output = {name: index for index, node in enumerate(self.nodes) for name in node.output if name}
        # The tensors that depend on an input. The optimizer computes the others once, as it loads the model.
        self._varying = {x.name for x in graph.input} - {x.name for x in graph.initializer}
        for node in self.nodes:
            if self._varying.intersection(node.input) or any(x.HasField("g") for x in node.attribute):
                self._varying.update(filter(None, node.output))

    def replaced_by(self, optimized: onnx.NodeProto, kept_tensors: set[str]) -> set[int]:
        """The nodes between an optimized node's outputs and the nearest tensors that the optimizer kept."""
        found: set[int] = set()
        waiting = list(optimized.output)
        while waiting:
            tensor = waiting.pop()
            index = self.by_output.get(tensor)
            if index is not None and index not in found and tensor in self._varying:
                found.add(index)
                waiting += [name for name in self.nodes[index].input if name not in kept_tensors]
        return found

    def owner_of(self, kernel: Kernel) -> int | None:
        """A fused kernel is named after one of its nodes or their outputs. It belongs to the one with its operator."""
        index = self.by_name.get(kernel.name, self.by_output.get(kernel.name.removesuffix("_nchwc")))
        for _ in range(_LONGEST_FUSION):
            if index is None or kernel.op.endswith(self.nodes[index].op_type):
                return index
            inputs = self.nodes[index].input
            index = self.by_output.get(inputs[0]) if inputs else None
        return None


def _times_us(nodes: _FileNodes, kernels: Iterable[Kernel]) -> dict[int, float]:
    """Only of the CPU's kernels: other providers may return before their work is done."""
    times: dict[int, float] = defaultdict(float)
    for kernel in kernels:
        if kernel.provider == CPU and (index := nodes.owner_of(kernel)) is not None:
            times[index] += kernel.us
    return times


def _accelerated(nodes: _FileNodes, content: bytes, sessions: Sessions) -> dict[int, bool]:
    providers = providers_by_node(sessions.start(content, sessions.options()))
    taken = {name: provider != CPU for name, provider in providers.items()}
    optimized = _as_offered_to_providers(content, sessions)
    kept_tensors = {name for node in optimized.node for name in [*node.input, *node.output]}
    verdicts = defaultdict(set)
    for node in optimized.node:
        if node.name in taken:
            for index in nodes.replaced_by(node, kept_tensors):
                verdicts[index].add(taken[node.name])
    by_tensor = {index: found.pop() for index, found in verdicts.items() if len(found) == 1}
    by_name = {index: taken[name] for name, index in nodes.by_name.items() if name in taken}
    return by_tensor | by_name


def _as_offered_to_providers(content: bytes, sessions: Sessions) -> onnx.GraphProto:
    """The graph after the basic optimizations. A session that holds compiled nodes cannot save it, so the CPU does."""
    level = "disable" if sessions.optimization == "disable" else "basic"
    on_cpu = Sessions(Provider(CPU), sessions.threads, {OPTIMIZATION: level})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "optimized.onnx"
        options = on_cpu.options()
        options.optimized_model_filepath = str(path)
        on_cpu.start(content, options)
        return outline(path.read_bytes()).graph

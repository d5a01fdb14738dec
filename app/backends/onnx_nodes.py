"""Reads an ONNX file's nodes, even if Muster's reader refuses it, and traces a runtime's kernels back to them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path

import onnx

from app.backends.interface import KernelTime
from app.backends.native import failing_as
from app.errors import MusterError, NotRunnable
from app.formats.local import content_of, read_file
from app.formats.protobuf import locations_of, messages_in, without_weights
from app.graph.ir import Origin

LONGEST_FUSION = 5
# An optimizer may run these operators as others.
_RUN_AS = {"MatMul": "Gemm", "Gemm": "MatMul", "Resize": "Upsample"}


def outline(content: bytes | memoryview) -> onnx.ModelProto:
    """The model without its large weights."""
    with failing_as(NotRunnable, "The ONNX file cannot be read"):
        return onnx.ModelProto.FromString(without_weights(memoryview(content)))


def file_operations(path: Path) -> tuple[Origin, ...]:
    try:
        return read_file(path, with_weights=False).file_operations
    except MusterError:
        return tuple(_origin(index, node) for index, node in enumerate(outline(content_of(path)).graph.node))


def _origin(index: int, node: onnx.NodeProto) -> Origin:
    op = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
    return Origin(index, node.name or f"{node.op_type}_{index}", op)


def refuse_other_files(content: bytes | memoryview, own: Container[str]) -> None:
    for message in messages_in(outline(content)):
        if isinstance(message, onnx.TensorProto) and not _is_within(message, own):
            raise NotRunnable(f"The weights '{message.name}' are in another file, which is no part of the model.")
        if isinstance(message, onnx.NodeProto) and message.op_type == "EPContext" and not _is_embedded(message):
            raise NotRunnable(f"The compiled node '{message.name}' is in another file. Compile with embed_mode=1.")


def _is_within(tensor: onnx.TensorProto, own: Container[str]) -> bool:
    with failing_as(NotRunnable, "The ONNX file cannot be read"):
        return tensor.data_location != tensor.EXTERNAL or all(name in own for name in locations_of(tensor))


def _is_embedded(node: onnx.NodeProto) -> bool:
    return all(x.i == 1 and not x.ref_attr_name for x in node.attribute if x.name == "embed_mode")


class FileNodes:
    """The file's top-level nodes, each known by its index."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._nodes = list(graph.node)
        self.by_name = {node.name: index for index, node in enumerate(self._nodes)}
        self.by_output = {name: index for index, node in enumerate(self._nodes) for name in node.output if name}
        self._reader_counts = Counter(name for node in self._nodes for name in set(node.input))
        # The tensors that depend on an input. An optimizer computes the others once, as it loads the model.
        self._varying = {x.name for x in graph.input} - {x.name for x in graph.initializer}
        for node in self._nodes:
            if self._varying.intersection(node.input) or any(x.HasField("g") for x in node.attribute):
                self._varying.update(filter(None, node.output))

    def behind(self, tensors: Iterable[str], kept_tensors: Container[str]) -> set[int]:
        """The nodes between these tensors and the nearest ones that an optimizer kept."""
        found: set[int] = set()
        waiting = list(tensors)
        while waiting:
            tensor = waiting.pop()
            index = self.by_output.get(tensor)
            if index is not None and index not in found and tensor in self._varying:
                found.add(index)
                waiting += [name for name in self._nodes[index].input if name not in kept_tensors]
        return found

    def times_us(self, kernels: Iterable[KernelTime], node_named: Callable[[str], int | None]) -> dict[int, float]:
        """Sums the times by node. Kernels that an optimizer added, such as changes of layout, belong to none."""
        times: dict[int, float] = defaultdict(float)
        for kernel in kernels:
            if (index := node_named(kernel.name)) is not None:
                times[self._main_part(index, kernel.op)] += kernel.us
        return times

    def _main_part(self, named: int, kernel_op: str) -> int:
        """A fused kernel is often named after its last node. Its time belongs to the one whose operator it has."""
        for index in self._fusible_into(named, LONGEST_FUSION):
            op = self._nodes[index].op_type
            if kernel_op.endswith((op, _RUN_AS.get(op, op))):
                return index
        return named

    def _fusible_into(self, index: int, depth: int) -> Iterator[int]:
        """The node, and then those whose results lead only to it."""
        yield index
        for name in self._nodes[index].input if depth > 1 else ():
            if name in self.by_output and name in self._varying and self._reader_counts[name] == 1:
                yield from self._fusible_into(self.by_output[name], depth - 1)

"""Leads from what a runtime made of an ONNX file back to the file's own nodes."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator

import onnx

from app.backends.profiles import LONGEST_FUSION

# An optimizer may run these operators as others.
_RUN_AS = {"MatMul": "Gemm", "Gemm": "MatMul", "Resize": "Upsample"}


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

    def main_part(self, named: int, kernel_op: str) -> int:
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

"""Reads and resolves graphs once, and keeps the recent ones."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from app.base.cache import Cache
from app.engine.executable import kernel_kind
from app.graph.ir import Graph
from app.graph.resolve import resolve
from app.planning.cost.workload import Workload
from app.readers import formats
from app.store.files import Files

_KEPT_BYTES = 128 * 2**20
_BYTES_PER_OPERATION = 4000
# A fleet's prices for one workload.
_SURVEY_BYTES = 8 * 2**20


@dataclass(frozen=True, eq=False)
class ResolvedModel:
    """A graph, resolved for some input shapes."""

    digest: str
    shapes: Mapping[str, Sequence[int]]
    graph: Graph

    @cached_property
    def workload(self) -> Workload:
        return Workload(self.graph)

    @cached_property
    def key(self) -> str:
        return _key(self.digest, self.shapes)

    def operators_with(self, kind: str | None) -> list[str]:
        return self._by_kernel.get(kind, [])

    @cached_property
    def _by_kernel(self) -> dict[str | None, list[str]]:
        found = {(kernel_kind(x), x.op) for x in self.graph.walk()}
        return {kind: sorted(op for other, op in found if other == kind) for kind, _ in found}


def _key(digest: str, shapes: Mapping[str, Sequence[int]]) -> str:
    return digest + (json.dumps(shapes, sort_keys=True) if shapes else "")


def _weight(resolved: ResolvedModel) -> int:
    """Large weights are views of a mapped file and take no memory; those that were parsed do."""
    arrays = (operand.data for operand in resolved.graph.operands.values() if operand.data is not None)
    own = sum(array.nbytes for array in arrays if not _is_mapped(array))
    return own + len(resolved.graph.operations) * _BYTES_PER_OPERATION + _SURVEY_BYTES


def _is_mapped(array: Any) -> bool:
    while hasattr(array, "base") and array.base is not None:
        array = array.base
    return isinstance(array, memoryview)


class Graphs:
    def __init__(self, files: Files, max_operations: int) -> None:
        self._files = files
        self._max_operations = max_operations
        self._resolved: Cache[str, ResolvedModel] = Cache(_KEPT_BYTES, _weight)

    def read(self, digest: str, content: bytes | memoryview) -> ResolvedModel:
        return self._resolved.obtain(
            digest, lambda: ResolvedModel(digest, {}, resolve(formats.read(content, self._max_operations)))
        )

    def load(self, digest: str) -> ResolvedModel:
        return self._resolved.get(digest) or self.read(digest, self._files.get(digest))

    def with_shapes(self, base: ResolvedModel, shapes: Mapping[str, Sequence[int]]) -> ResolvedModel:
        operands, inputs = base.graph.operands, base.graph.inputs
        shapes = {**{name: usual for name in inputs if (usual := operands[name].usual_shape)}, **shapes}
        new = {x: list(shape) for x, shape in shapes.items() if x not in inputs or operands[x].shape != tuple(shape)}
        if not new:
            return base
        return self._resolved.obtain(
            _key(base.digest, new), lambda: ResolvedModel(base.digest, new, resolve(base.graph, new))
        )

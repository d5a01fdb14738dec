"""Reads and resolves graphs once, and keeps the recent ones."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from app.base.cache import Cache
from app.base.manifest import Manifest
from app.base.transfers import ALWAYS_HASHED_BYTES
from app.engine.executable import kernel_kind
from app.errors import FileDamaged, NotRunnable
from app.formats import table as formats
from app.formats.onnx_file import without_defaults
from app.formats.parts import MAX_ENGINE_BYTES, Parts
from app.graph.ir import Graph, Shape
from app.graph.outline import outline
from app.graph.resolve import inputs_with_shapes, resolve
from app.planning.cost import fleet_costs
from app.planning.cost.workload import Workload
from app.results.cases import default_shape
from app.settings import Settings
from app.store.files import Files, StagedFile, StoredFile

Shapes = Mapping[str, Sequence[int]]
_BYTES_PER_OPERATION = 4000
# Mapped weights take disk and no memory. They count for a little, so that the disk that they take is bounded too.
_MAPPED_SHARE = 1 / 16


@dataclass(frozen=True, eq=False)
class ResolvedModel:
    """A model's graph with every shape that follows from some input shapes."""

    digest: str
    # Only those that differ from what the file itself says.
    shapes: Shapes
    graph: Graph
    # Of the model's files together. Beyond what the engine takes, the graph's weights are not the real ones.
    file_bytes: int = 0
    manifest: Manifest | None = None

    @property
    def is_too_large_for_engine(self) -> bool:
        return self.file_bytes > MAX_ENGINE_BYTES

    @cached_property
    def workload(self) -> Workload:
        return Workload(self.graph)

    @cached_property
    def key(self) -> str:
        return _key(self.digest, self.shapes)

    @cached_property
    def nbytes(self) -> int:
        """Large weights are views of a mapped copy of the file. The others were parsed."""
        weights = (operand.data for operand in self.graph.operands.values() if operand.data is not None)
        weight_bytes = sum(array.nbytes * _share_held(array) for array in weights)
        return int(weight_bytes) + len(self.graph.operations) * _BYTES_PER_OPERATION

    @property
    def operators_without_kernel(self) -> list[str]:
        return self._operators_by_kernel_kind.get(None, [])

    @property
    def operators_on_reference_code(self) -> list[str]:
        return self._operators_by_kernel_kind.get("reference", [])

    @cached_property
    def _operators_by_kernel_kind(self) -> dict[str | None, list[str]]:
        found = defaultdict(set)
        for operation in self.graph.walk():
            found[kernel_kind(operation)].add(operation.op)
        return {kind: sorted(operators) for kind, operators in found.items()}


def _key(digest: str, shapes: Shapes) -> str:
    return digest + (json.dumps(shapes, sort_keys=True) if shapes else "")


def default_shapes(graph: Graph) -> dict[str, Shape | None]:
    """Of the inputs that have open sizes."""
    inputs = (graph.operands[name] for name in graph.inputs)
    return {x.name: default_shape(x) for x in inputs if not (x.is_static or x.container)}


def known_shapes(shapes: Mapping[str, Shape | None]) -> dict[str, list[int]] | None:
    """None if any size is still open."""
    if any(shape is None or None in shape for shape in shapes.values()):
        return None
    return {name: [size or 0 for size in shape or ()] for name, shape in shapes.items()}


def equivalent_keys(base: ResolvedModel, resolved: ResolvedModel) -> set[str]:
    """The keys that mean the same shapes as this one's. A batch that is left open means a batch of one."""
    defaults = default_shapes(base.graph)
    spelled_out = known_shapes(defaults | {name: tuple(shape) for name, shape in resolved.shapes.items()})
    if not spelled_out:
        return {resolved.key}
    left_open = {name: shape for name, shape in spelled_out.items() if tuple(shape) != defaults.get(name)}
    return {resolved.key, _key(base.digest, spelled_out), _key(base.digest, left_open)}


def _share_held(array: Any) -> float:
    if array.size > 1 and not any(array.strides):
        return 0  # It only stands for weights that were not read.
    while hasattr(array, "base") and array.base is not None:
        array = array.base
    return _MAPPED_SHARE if isinstance(array, memoryview) else 1


def _content_to_read(file: StagedFile | StoredFile, view: memoryview, model_bytes: int) -> memoryview:
    """A large file is copied and checked only if a worker may be sent its weights."""
    found = formats.recognised(view)
    is_only_header = found is not None and (found.name not in formats.GRAPH_FORMATS or model_bytes > MAX_ENGINE_BYTES)
    return view if is_only_header or len(view) <= ALWAYS_HASHED_BYTES else file.content()


class Graphs:
    def __init__(self, files: Files, settings: Settings, count_devices: Callable[[], int]) -> None:
        self._files = files
        self._max_operations = settings.max_operations
        self._count_devices = count_devices
        self._recent: Cache[str, ResolvedModel] = Cache(settings.graph_cache_bytes, self._kept_bytes)
        self._copies: Cache[tuple[str, ...], str] = Cache(256)

    def _kept_bytes(self, model: ResolvedModel) -> int:
        return model.nbytes + fleet_costs.kept_bytes(len(model.graph.operations), self._count_devices())

    def _obtain(self, key: str, make: Callable[[], ResolvedModel]) -> ResolvedModel:
        """One that is kept already is put back, which weighs it again: the fleet may have grown."""
        return self._recent.put(key, self._recent.get(key) or make())

    def _parse(self, file: StagedFile | StoredFile) -> ResolvedModel:
        view = file.view()
        if manifest := Manifest.decode(view):
            return ResolvedModel(file.digest, {}, resolve(self._graph_of(manifest)), manifest.total_bytes, manifest)
        graph = formats.read(_content_to_read(file, view, len(view)), self._max_operations)
        return ResolvedModel(file.digest, {}, resolve(graph), len(view))

    def _graph_of(self, manifest: Manifest) -> Graph:
        assert manifest.format is not None
        if formats.is_foreign(manifest.format):
            return replace(outline(manifest.format), format=manifest.format)
        digests = {part.path: part.digest for part in manifest.parts}
        with_weights = manifest.total_bytes <= MAX_ENGINE_BYTES
        checked_copy = cache(self._files.get)

        def read(path: str, offset: int, length: int) -> memoryview:
            if with_weights:
                return checked_copy(digests[path])[offset : offset + length]
            if len(content := self._files.read(digests[path], offset, length)) < length:
                raise FileDamaged(f"The model's part '{path}' is cut short. Run `muster doctor`.")
            return memoryview(content)

        main = StoredFile(self._files, digests[manifest.main])
        parts = Parts({part.path: part.bytes for part in manifest.parts}, read, with_weights)
        return formats.read(_content_to_read(main, main.view(), manifest.total_bytes), self._max_operations, parts)

    def read(self, digest: str, content: bytes) -> ResolvedModel:
        """With its open sizes left open."""
        return self._obtain(
            digest, lambda: ResolvedModel(digest, {}, resolve(formats.read(content, self._max_operations)))
        )

    def read_file(self, file: StagedFile | StoredFile) -> ResolvedModel:
        """As `read`, for a model's own file or its manifest."""
        return self._obtain(file.digest, lambda: self._parse(file))

    def load(self, digest: str) -> ResolvedModel:
        """As `read`, for a stored file."""
        return self.read_file(StoredFile(self._files, digest))

    def resolve_uncached(self, digest: str) -> ResolvedModel:
        """A stored file at its usual shapes, for a pass over all models. It pushes no other graph out."""

        def obtain(key: str, make: Callable[[], ResolvedModel]) -> ResolvedModel:
            return self._recent.get(key) or self._recent.put_if_room(key, make())

        base = obtain(digest, lambda: self._parse(StoredFile(self._files, digest)))
        usual = _changed_shapes(base.graph, {})
        return obtain(_key(digest, usual), lambda: _reshaped(base, usual)) if usual else base

    def taking(self, base: ResolvedModel, inputs: Iterable[str]) -> ResolvedModel:
        """The model that takes these inputs. If some have defaults, it is a stored copy of the file without those."""
        given = sorted(base.graph.optional_inputs.intersection(inputs))
        if not given:
            return base
        if base.manifest:
            raise NotRunnable(
                f"'{given[0]}' has a default, which a model in several files keeps. Export it as a plain input."
            )
        key = base.digest, *given
        digest = self._copies.get(key)
        if digest is None or not self._files.renew(digest):
            digest = self._files.put(without_defaults(self._files.get(base.digest), given))
            self._copies.put(key, digest)
        return self.load(digest)

    def with_shapes(self, base: ResolvedModel, shapes: Shapes) -> ResolvedModel:
        """An input that `shapes` leaves out gets its usual shape, if the file gives one."""
        changed = _changed_shapes(base.graph, shapes)
        if not changed:
            return base
        return self._obtain(_key(base.digest, changed), lambda: _reshaped(base, changed))

    def of_similar_size(self, base: ResolvedModel, shapes: Shapes) -> ResolvedModel:
        """As `with_shapes`, for the first shapes that came whose sizes round up to the same powers of two."""
        exponents = {name: [(size - 1).bit_length() for size in shape] for name, shape in shapes.items()}
        return self._obtain(f"about {_key(base.digest, exponents)}", lambda: self.with_shapes(base, shapes))

    def unresolved(self, base: ResolvedModel, shapes: Shapes) -> ResolvedModel:
        """As `with_shapes`, and with the same key, but cheap: in its graph only the inputs have the new shapes."""
        changed = _changed_shapes(base.graph, shapes)
        if not changed:
            return base
        operands = {**base.graph.operands, **inputs_with_shapes(base.graph, changed)}
        return replace(base, shapes=changed, graph=replace(base.graph, operands=operands))


def _reshaped(base: ResolvedModel, changed: Shapes) -> ResolvedModel:
    return replace(base, shapes=changed, graph=resolve(base.graph, changed))


def _changed_shapes(graph: Graph, shapes: Shapes) -> Shapes:
    inputs = {name: graph.operands[name] for name in graph.inputs}
    usual = {name: operand.usual_shape for name, operand in inputs.items() if operand.usual_shape}
    return {
        name: list(shape)
        for name, shape in {**usual, **graph.by_own_names(shapes)}.items()
        if name not in inputs or inputs[name].shape != tuple(shape)
    }

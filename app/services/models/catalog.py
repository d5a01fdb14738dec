"""Stores models by name, with a new version for each new content."""

import re
from collections import Counter
from collections.abc import Sequence

from app.base.cache import Cache
from app.base.names import NAME_PATTERN, natural
from app.errors import Invalid, NotFound, StaleRevision, TooLarge, suggestion
from app.formats.table import recognised
from app.formats.tflite_signatures import choose, signatures_of, with_signature_first
from app.graph.ir import Graph, Operand, Shape
from app.schemas.checks import Draft
from app.schemas.common import Page
from app.schemas.measurements import ErrorCode, Result
from app.schemas.models import ModelInfo, ModelSummary, TensorInfo
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require_on_model
from app.services.alerts import announce
from app.services.models.archives import tar_of
from app.services.models.arrivals import Arrival, Arrivals, Sent
from app.services.models.graphs import Graphs, ResolvedModel, Shapes, default_shapes
from app.services.paging import number_in, page
from app.store import models
from app.store.access import audit
from app.store.database import Database
from app.store.files import Download, Files, StagedFile, StoredFile
from app.store.results import checks, measurements, series, variants


class Models:
    def __init__(
        self, database: Database, files: Files, graphs: Graphs, arrivals: Arrivals, max_json_bytes: int
    ) -> None:
        self._database = database
        self._files = files
        self._graphs = graphs
        self._arrivals = arrivals
        self._max_json_bytes = max_json_bytes
        self._recent: Cache[tuple[str, int | None, int], ModelInfo] = Cache(256)

    def stage(self, actor: TokenInfo, name: str) -> StagedFile:
        require_on_model(actor, Right.STORE_MODELS, name)
        return self._files.stage()

    def put(self, actor: TokenInfo, name: str, sent: Sent, only_if_new: bool = False) -> tuple[ModelInfo, bool]:
        """The model, and whether this made a new version. Repairing an older one does not make it the served one."""
        require_on_model(actor, Right.STORE_MODELS, name)
        with self._arrivals.opened(sent) as arrival:
            return self._put(actor, name, arrival, sent.signature, only_if_new)

    def _put(
        self, actor: TokenInfo, name: str, arrival: Arrival, signature: str | None, only_if_new: bool
    ) -> tuple[ModelInfo, bool]:
        staged = arrival.file
        repaired = self._damaged_older_versions(name, staged.digest, arrival.is_repair)
        summary, graph_digest = self.keep_graph(staged, signature)
        copy_digest = None
        if graph_digest != staged.digest:
            copy_digest = graph_digest
            self._files.keep(staged)
        with self._database.versioned_write() as connection:
            arrival.record(connection)
            latest = models.find(connection, name)
            if latest and (latest.digest, latest.copy_digest) == (staged.digest, copy_digest):
                return latest, False
            if latest and only_if_new:
                raise StaleRevision(f"The model '{name}' is stored already, which If-None-Match forbids.")
            if graph_digest in repaired:
                audit.add(connection, actor.name, "repair model", name, detail=staged.digest)
                return repaired[graph_digest], False
            audit.add(connection, actor.name, "store model", name, detail=staged.digest)
            if models.was_removed(connection, name):
                series.forget_replays(connection, model=name)  # The file may bring its earlier results back.
            version = models.next_version(connection, name)
            return models.add(connection, name, version, staged.digest, copy_digest, summary), True

    def _damaged_older_versions(self, name: str, digest: str, is_repaired: bool) -> dict[str, ModelInfo]:
        """Finds the damaged versions that were made from this file, by the digests of their graphs."""
        with self._database.read() as connection:
            latest = models.find(connection, name)
            older = {x.graph_digest: x for x in models.uploaded_as(connection, name, digest) if x != latest}
        return {
            graph_digest: model
            for graph_digest, model in older.items()
            if is_repaired or not all(map(self._files.is_intact, {digest, graph_digest}))
        }

    def keep_graph(self, staged: StagedFile | StoredFile, signature: str | None) -> tuple[ModelSummary, str]:
        """Stores the file that is to be run, and gives its digest. Refuses a file that is no model."""
        content = staged.view()
        found = recognised(content)
        if found and found.name == "json" and len(content) > self._max_json_bytes:
            raise TooLarge(f"A JSON graph has at most {self._max_json_bytes} bytes. Send a larger model as ONNX.")
        signatures = signatures_of(content) if found and found.name == "tflite" else []
        chosen = choose(signatures, signature)
        named = {"signatures": [each.key for each in signatures], "signature": chosen.key if chosen else None}
        if chosen is None or chosen.subgraph == 0:
            return _summary(self._graphs.read_file(staged)).model_copy(update=named), self._files.keep(staged)
        with self._files.stage() as copy:
            for piece in with_signature_first(content, chosen):
                copy.write(piece)
            return _summary(self._graphs.read_file(copy)).model_copy(update=named), self._files.keep(copy)

    def get(self, name: str, version: int | None = None) -> ModelInfo:
        with self._database.read() as connection:
            found = models.find(connection, name, version)
            if found is None and (latest := models.find(connection, name)):
                raise NotFound(f"The model '{name}' has no version {version}; its latest is {latest.version}.")
            if found is None:
                hint = suggestion(name, (model.name for model in models.latest(connection, 200)))
                raise NotFound(f"There is no model '{name}'.{hint or ' Store it with `muster models add`.'}")
        return found

    def draft(self, draft_id: str) -> Draft:
        draft = self._database.fetch(checks.find_draft, draft_id)
        if draft is None:
            raise NotFound(f"There is no draft '{draft_id}'. Send the file to POST /v1/drafts, and give its id.")
        return draft

    def by_reference(self, reference: str) -> ModelInfo:
        """NAME or NAME@VERSION."""
        name, _, version = reference.partition("@")
        if not (re.fullmatch(NAME_PATTERN, name) and re.fullmatch(r"[0-9]{0,9}", version)):
            raise Invalid(f"'{reference[:150]}' is neither NAME nor NAME@VERSION.")
        return self.get(name, int(version) if version else None)

    def file(self, name: str, version: int | None = None, part: str | None = None, start: int = 0) -> Download:
        """Its only file, or that part, or else all its parts as a tar file."""
        model = self.get(name, version)
        by_path = {each.path: each.digest for each in model.parts}
        if part is not None and part not in by_path:
            raise NotFound(f"The model '{name}' has no such part.{suggestion(part, by_path)}")
        digest = model.file_digest if part is None else by_path[part]
        return self._files.download(digest, start) if digest else tar_of(model.parts, self._files)

    def header(self, model: ModelInfo) -> memoryview:
        """Its file as `Files.view` gives it."""
        return self._files.view(model.digest)

    def get_cached(self, name: str, version: int | None, store_version: int) -> ModelInfo:
        """As `get`, without SQL until the store's version changes."""
        return self._recent.obtain((name, version, store_version), lambda: self.get(name, version))

    def resolved(self, model: ModelInfo | Draft, shapes: Shapes | None = None) -> ResolvedModel:
        return self._graphs.with_shapes(self._graphs.load(model.graph_digest), shapes or {})

    def graph(self, model: ModelInfo) -> Graph:
        """Returns the graph with its open sizes left open."""
        return self._graphs.load(model.graph_digest).graph

    def default_shapes(self, model: ModelInfo) -> dict[str, Shape | None]:
        return default_shapes(self.graph(model))

    def resolve_uncached(self, model: ModelInfo) -> ResolvedModel:
        """As `resolved`, for a pass over all models, which must not empty the cache."""
        return self._graphs.resolve_uncached(model.graph_digest)

    def names(self) -> Sequence[str]:
        return sorted(self._database.fetch(models.names), key=natural)

    def all_latest(self) -> Sequence[ModelInfo]:
        return self._database.fetch(models.latest, limit=None)

    def list(self, limit: int, cursor: str | None = None) -> Page[ModelInfo]:
        found = self._database.fetch(models.latest, limit + 1, cursor or "")
        return page(found, limit, lambda model: model.name)

    def versions(self, name: str, limit: int, cursor: str | None = None) -> Page[ModelInfo]:
        self.get(name)
        with self._database.read() as connection:
            return page(models.versions(connection, name, limit + 1, number_in(cursor)), limit, lambda x: x.version)

    def remove(self, actor: TokenInfo, name: str, version: int | None = None) -> None:
        """Removes that version, or all if none is given."""
        require_on_model(actor, Right.ADMINISTER, name)
        self.get(name, version)
        removed: dict[str, str | int] = (
            {"model": name} if version is None else {"model": name, "model_version": version}
        )
        with self._database.versioned_write() as connection:
            models.remove(connection, name, version)
            if models.find(connection, name) is None:
                models.keep_inputs(connection, name, None)
                variants.clear(connection, model=name)
            withdrawn = Result.failure(ErrorCode.WITHDRAWN, "The model was removed.")
            measurements.finish(connection, withdrawn, None, **removed)
            series.update_open_of_model(connection, name)
            audit.add(connection, actor.name, "remove model", name, detail=version)
            announce.finished_benchmarks(connection)


def _summary(resolved: ResolvedModel) -> ModelSummary:
    graph, manifest = resolved.graph, resolved.manifest
    assert graph.format is not None
    of_input, of_output = (
        {name: alias for alias, name in x.items()} for x in (graph.input_aliases, graph.output_aliases)
    )
    outputs = [_tensor_info(graph.operands[name], of_output.get(name)) for name in graph.outputs]
    operators = [x.op for x in (graph.file_operations if graph.is_outline else graph.operations)]
    return ModelSummary(
        format=graph.format,
        bytes=resolved.file_bytes,
        parts=manifest.parts if manifest else [],
        main=manifest.main if manifest else None,
        inputs=[_tensor_info(graph.operands[name], of_input.get(name)) for name in graph.inputs],
        outputs=[tensor for tensor in outputs if tensor.dtype or not graph.is_outline],
        has_graph=not graph.is_outline,
        facts=dict(graph.facts),
        operations=len(operators),
        operators=dict(Counter(operators).most_common()),
        unrunnable=resolved.operators_without_kernel,
    )


def _tensor_info(operand: Operand, alias: str | None = None) -> TensorInfo:
    quantization = operand.quantization if operand.quantization and operand.quantization.axis is None else None
    return TensorInfo(
        name=operand.name,
        type=operand.extension if operand.type is None else operand.type.name,
        dtype=None if operand.dtype is None else operand.dtype.name,
        shape=None if operand.shape is None else list(operand.shape),
        scale=quantization and quantization.scales[0],
        zero_point=quantization and quantization.zero_points[0],
        alias=alias,
    )

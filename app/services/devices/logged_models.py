"""Finds the case that a log is of: the stored model, its signature and its input shapes."""

import contextlib
import math
from dataclasses import dataclass
from typing import Any

from app.base.units import size
from app.errors import Invalid, NotFound, TooLarge
from app.formats.gguf_file import WEIGHT_BYTES, counted_fact
from app.graph.ir import describe_shape
from app.graph.work import work_of
from app.importers.pairing import is_trace_of, paired_kernels, traced_shapes
from app.importers.report import ModelRun
from app.results.cases import default_shape
from app.schemas.models import ModelInfo
from app.services.models.catalog import Models
from app.services.models.graphs import ResolvedModel, Shapes

# Logs give a file's size to six digits.
_SIZE_TOLERANCE = 1e-4
# A Markdown table gives the size of the weights to a hundredth of a MiB or a GiB.
_WEIGHTS_TOLERANCE = 0.005
_VERSIONS_TRIED = 100
_MODELS_TRIED = 1000


@dataclass(frozen=True)
class LoggedModel:
    """The stored model that a benchmark's log is of, at the shapes that the log ran."""

    info: ModelInfo
    resolved: ResolvedModel

    def timings(self, run: ModelRun) -> list[dict[str, Any]]:
        """The log's times are by output tensor, and only the graph knows each operation's size."""
        graph = self.resolved.graph
        rows = []
        for tensor, us in (run.operation_us | paired_kernels(run, graph)).items():
            work = work_of(graph.producers[tensor], graph) if tensor in graph.producers else None
            if work and work.type is not None:
                sizes = {"bytes": work.bytes, "flops": work.flops}
                rows.append({"op": work.op, "type": work.type, "variant": work.variant, **sizes, "us": us})
        return rows


def find_logged_model(models: Models, run: ModelRun, name: str | None, given: Shapes) -> LoggedModel | None:
    """By `name`, or else by the file's name in the log. None if the log's own name is not stored."""
    if run.trace and not name:
        return _only_model_that_fits(models, run)
    try:
        versions = models.versions(name or run.model or "", _VERSIONS_TRIED).items
    except NotFound:
        if name:
            raise
        return None
    if run.lengths:
        info = _version_of_weights(versions, run.weight_bytes)
        return LoggedModel(info, models.resolved(info, given))
    if versions[0].is_language_model:
        raise Invalid(f"{versions[0].name} is a language model, and this is no table of llama-bench. Check --model.")
    info = _version_of_signature(_versions_of_size(versions, run.file_bytes), run.signature)
    if run.trace and (traced := _at_traced_shapes(models, info, run)):
        return traced
    graph = models.graph(info)
    stated, given = graph.by_own_names(_stated_shapes(info, run)), graph.by_own_names(given)
    if clash := next((x for x in given if x in stated and list(given[x]) != list(stated[x])), None):
        raise Invalid(f"The log ran '{clash}' at {stated[clash]}, not at {given[clash]}. Leave out --shape.")
    shapes = stated | given
    try:
        resolved = models.resolved(info, shapes)
    except Invalid as error:
        raise Invalid(
            f"The log's input shapes do not fit {info.name}, so its time is not that model's. {error}"
        ) from None
    for operand in (graph.operands[x] for x in graph.inputs if x not in shapes):
        assumed = default_shape(operand) if run.keeps_file_shapes else operand.shape
        if not operand.container and (assumed is None or None in assumed):
            example = ",".join("N" if x is None else str(x) for x in operand.shape or (None,))
            raise Invalid(
                f"The input '{operand.name}' is {describe_shape(operand.shape)}, and the log does not say at which "
                f"size it ran. Give that with --shape {operand.name}={example}, or ?shape= in the same form."
            )
    if (run.batch or 1) > 1 and not any(run.batch in resolved.graph.operands[x].sizes for x in graph.inputs):
        raise Invalid(f"The log is of a batch of {run.batch}. Store {info.name} with that batch, or with an open one.")
    return LoggedModel(info, resolved)


def _stated_shapes(info: ModelInfo, run: ModelRun) -> Shapes:
    if run.shapes is None:
        return run.named_shapes
    if len(run.shapes) != len(info.inputs):
        raise Invalid(f"The log gives {len(run.shapes)} input shapes, but {info.name} has {len(info.inputs)} inputs.")
    return {tensor.name: shape for tensor, shape in zip(info.inputs, run.shapes, strict=True)} | run.named_shapes


def _version_of_signature(newest_first: list[ModelInfo], signature: str | None) -> ModelInfo:
    """A tool that names no signature runs the file's first subgraph. Tools make up a name for a file that has none."""
    for version in newest_first:
        if not version.signatures or (version.signature == signature if signature else not version.copy_digest):
            return version
    latest = newest_first[0]
    ran = f"the signature '{signature}'" if signature else "the file's first subgraph"
    raise Invalid(
        f"The log is of {ran}, but {latest.name} runs '{latest.signature}'. Store the file with `muster models add "
        "--signature` for what was run, or have the tool run the model's signature."
    )


def _only_model_that_fits(models: Models, run: ModelRun) -> LoggedModel | None:
    fitting = {}
    for info in models.list(_MODELS_TRIED).items:
        model = _at_traced_shapes(models, info, run) if info.format == "onnx" else None
        if model and is_trace_of(run.trace, model.resolved.graph):
            fitting[info.digest] = model
    return next(iter(fitting.values())) if len(fitting) == 1 else None


def _at_traced_shapes(models: Models, info: ModelInfo, run: ModelRun) -> LoggedModel | None:
    with contextlib.suppress(Invalid, TooLarge):
        if (shapes := traced_shapes(run.trace, info.inputs)) is not None:
            return LoggedModel(info, models.resolved(info, shapes))
    return None


def _version_of_weights(newest_first: list[ModelInfo], weight_bytes: int | None) -> ModelInfo:
    """Their size tells a model's quantizations apart. That of a split model is not known."""
    for version in newest_first:
        stored = counted_fact(version.facts, WEIGHT_BYTES)
        fits = not (stored and weight_bytes) or math.isclose(stored, weight_bytes, rel_tol=_WEIGHTS_TOLERANCE)
        if version.is_language_model and fits:
            return version
    raise Invalid(
        f"The table is of a GGUF file with {size(weight_bytes or 0)} of weights, and no version of "
        f"{newest_first[0].name} is one. Store the file that was run, and name it with --model. "
        "Of a table with several models, choose one run with --index."
    )


def _versions_of_size(newest_first: list[ModelInfo], file_bytes: float | None) -> list[ModelInfo]:
    if found := [x for x in newest_first if math.isclose(x.bytes, file_bytes or x.bytes, rel_tol=_SIZE_TOLERANCE)]:
        return found
    latest = newest_first[0]
    raise Invalid(
        f"The log is of a file of {size(file_bytes or 0)} ({file_bytes:.0f} bytes), but {latest.name} has "
        f"{size(latest.bytes)} ({latest.bytes} bytes). Store the file that was run, and name it with --model."
    )

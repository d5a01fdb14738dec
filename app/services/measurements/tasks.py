"""Turns a stored model into what a device needs in order to measure it, and keeps the user's inputs for that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from app.errors import FileDamaged, Forbidden, Invalid, NotRunnable, TooLarge
from app.formats.gguf_file import CONTEXT_LENGTH, counted_fact
from app.graph import tensors
from app.graph.ir import Array, Graph, Operand
from app.graph.resolve import fits
from app.results.budgets import Budget
from app.results.cases import shapes_to_measure
from app.results.metrics import METRICS, Metric
from app.schemas.agents import Task, TaskInput
from app.schemas.checks import Draft
from app.schemas.measurements import Checkout, Lengths, MeasurementKind, MeasuringRequest
from app.schemas.models import ModelInfo, ModelSummary
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require_on_model
from app.services.measurements.subjects import subject_of
from app.services.models.catalog import Models
from app.services.models.graphs import Graphs, ResolvedModel, Shapes
from app.services.models.inputs import decode_inputs
from app.services.models.pairing import paired_names
from app.store import models
from app.store.access import audit
from app.store.database import Database
from app.store.files import Files
from app.store.packing import pack, unpack
from app.store.results.measurements import Wanted

_VERSIONS_SEARCHED = 100


class GivenInputs(NamedTuple):
    """The user's own tensors, which replace seeded ones."""

    arrays: Mapping[str, Array]
    # Of the file that stands for them in a case. It stays the same when a new version renames its inputs.
    digest: str | None


SEEDED = GivenInputs({}, None)


@dataclass(frozen=True)
class ModelTask:
    """The same for every device."""

    file: ModelInfo | Draft
    resolved: ResolvedModel
    task: Task
    given: GivenInputs
    # Of the file that the device gets, in which the tensors have this model's names.
    inputs_digest: str | None
    checkout: Checkout = field(default_factory=Checkout)

    def on(self, device: str, kind: MeasurementKind = MeasurementKind.BENCHMARK) -> Wanted:
        task = self.task
        subject = subject_of(
            device, self.file, self.resolved, inputs_digest=self.given.digest, task=task, lengths=task.lengths
        )
        return Wanted(subject.at(self.checkout), self.task, self.inputs_digest, kind)

    def as_asked_in(self, request: MeasuringRequest) -> list["ModelTask"]:
        """A language model has one for each of the request's lengths."""
        asked = replace(self, checkout=request).with_task(scenario=request.scenario, rate=request.rate)
        if not self.file.is_language_model:
            return [asked]
        return [asked.with_task(lengths=_within_context(x, self.file)) for x in request.lengths or [Lengths()]]

    def with_task(self, **changes: Any) -> "ModelTask":
        return replace(self, task=self.task.model_copy(update=changes))


@dataclass(eq=False)
class Tasks:
    _database: Database
    _files: Files
    _graphs: Graphs
    _models: Models
    _max_input_bytes: int

    def keep_inputs(self, actor: TokenInfo, name: str, version: int | None, sent: Mapping[str, Any] | None) -> None:
        """They are checked against that version, and serve every version that they fit. None removes them."""
        require_on_model(actor, Right.STORE_MODELS, name)
        if actor.devices:
            raise Forbidden(
                f"Kept inputs start a new baseline on every device, and the token '{actor.name}' is limited to "
                f"{actor.devices}. Send the inputs with the benchmark instead."
            )
        model = self._models.get(name, version)
        digest = self.decode(model, sent).digest if sent else None
        with self._database.write() as connection:
            models.keep_inputs(connection, name, digest)
            audit.add(connection, actor.name, "keep inputs" if digest else "remove inputs", name, detail=digest)

    def decode(self, file: ModelInfo | Draft, sent: Mapping[str, Any]) -> GivenInputs:
        """Inputs that equal the kept ones are the same case, whatever their names."""
        arrays = decode_inputs(self._graphs.load(file.graph_digest).graph, sent, partial=True)
        kept = self.kept_inputs(file, {})
        if kept.arrays.keys() == arrays.keys() and all(np.array_equal(kept.arrays[x], arrays[x]) for x in arrays):
            return kept
        return GivenInputs(arrays, self._files.put(pack(arrays)))

    def inputs_in(self, digest: str) -> dict[str, Array]:
        return unpack(bytes(self._files.get(digest)))

    def kept_inputs(self, file: ModelInfo | Draft, shapes: Shapes, kept_with: str | None = None) -> GivenInputs:
        """Those of the model `kept_with`, or of the file's own name. Unless all fit it and these shapes, none."""
        name = kept_with or file.name
        with self._database.read() as connection:
            digest = models.kept_inputs_digest(connection, name)
            versions = models.versions(connection, name, _VERSIONS_SEARCHED) if digest else []
        arrays = _under_names_of(file, self.inputs_in(digest), versions) if digest else {}
        graph = self._graphs.load(file.graph_digest).graph
        shapes = graph.by_own_names(shapes)

        def is_usable(name: str, array: Array) -> bool:
            if name not in graph.inputs or graph.operands[name].dtype != array.dtype:
                return False
            return fits(graph.operands[name].shape, array.shape) and tuple(shapes.get(name, array.shape)) == array.shape

        return GivenInputs(arrays, digest) if all(is_usable(*each) for each in arrays.items()) else SEEDED

    def task_for(self, model: ModelInfo | Draft, shapes: Shapes, seconds: float, given: GivenInputs) -> ModelTask:
        """An input's shape is the one in `shapes`, else the given input's, else the file's own."""
        base = self._graphs.load(model.graph_digest)
        operands = {name: base.graph.operands[name] for name in base.graph.inputs}
        for operand in operands.values():
            _require_tensor(model, operand)
        stated = {name: tuple(shape) for name, shape in base.graph.by_own_names(shapes).items()}
        for name, array in given.arrays.items():
            if stated.setdefault(name, array.shape) != array.shape:
                raise Invalid(f"{model.name}: the input '{name}' is {list(array.shape)}. Leave out its --shape.")
        try:
            chosen = shapes_to_measure(list(operands.values()), stated)
            resolved = self._graphs.unresolved(base, chosen)
        except Invalid as error:
            raise Invalid(f"{model.name}: {error.detail}", error.faults) from None
        task = Task(
            digest=model.graph_digest,
            format=model.format,
            bytes=model.bytes,
            main=model.main,
            inputs=[_task_input(operand, chosen[name]) for name, operand in operands.items()],
            outputs=list(base.graph.outputs),
            own_inputs=bool(given.arrays),
            reduced_precision=_has_reduced_precision(base.graph),
            quantized=_is_quantized(base.graph),
            seconds=seconds,
        )
        if task.input_bytes > self._max_input_bytes:
            raise TooLarge(
                f"The inputs of {model.name} would take {task.input_bytes} bytes. "
                "Give smaller shapes, or raise MUSTER_MAX_RUN_BYTES."
            )
        return ModelTask(model, resolved, task, given, self._files.put(pack(given.arrays)) if given.arrays else None)

    def resolved(self, task: Task) -> ResolvedModel | None:
        """None if only a runtime can make sense of the model at the task's shapes, or if its file is damaged."""
        try:
            return self._graphs.with_shapes(self._graphs.load(task.digest), {x.name: x.shape for x in task.inputs})
        except (Invalid, TooLarge, FileDamaged):
            return None


def aims_of(budgets: Sequence[Budget], *wanted: Metric) -> dict[str, Any]:
    """The keys of a task that let its device answer these budgets, and give those metrics."""
    sram_limits = [x.limit for x in budgets if METRICS["sramBytes"] in (x.metric, x.otherwise) and x.is_upper_limit]
    metrics = [*wanted, *(budget.metric for budget in budgets)]
    return {
        "max_bytes": int(min(sram_limits)) if sram_limits else None,
        "least_runs": max((metric.least_runs for metric in metrics), default=1),
    }


def _within_context(lengths: Lengths, file: ModelInfo | Draft) -> Lengths:
    """The prompt and the answer are timed apart, so each has the whole context."""
    context = counted_fact(file.facts, CONTEXT_LENGTH)
    if context and max(lengths.prompt, lengths.answer) > context:
        raise Invalid(
            f"{file.name} has a context of {context} tokens, so it cannot be measured at "
            f"{lengths.prompt}+{lengths.answer}. Give shorter --lengths."
        )
    return lengths


def _under_names_of(file: ModelSummary, kept: dict[str, Array], versions: Sequence[ModelInfo]) -> dict[str, Array]:
    """If a converter has renamed the inputs, they pair with those of the version that the tensors were kept for."""
    for named_after in (file, *versions):
        if kept.keys() <= {x.name for x in named_after.inputs} and len(named_after.inputs) == len(file.inputs):
            names = zip(named_after.inputs, paired_names(file.inputs, named_after.inputs, "inputs"), strict=True)
            renamed = {tensor.name: name for tensor, name in names}
            return {renamed[name]: array for name, array in kept.items()}
    return kept


def _require_tensor(model: ModelInfo | Draft, operand: Operand) -> None:
    if operand.container or operand.dtype is None or operand.dtype.name not in tensors.DTYPES:
        raise NotRunnable(f"{model.name} cannot be measured: '{operand.name}' is not a tensor of numbers or booleans.")


def _task_input(operand: Operand, shape: tuple[int, ...]) -> TaskInput:
    resized = shape != (operand.usual_shape or operand.sizes)
    return TaskInput(name=operand.name, dtype=str(operand.dtype), shape=list(shape), resized=resized)


def _has_reduced_precision(graph: Graph) -> bool:
    """True if it holds 16-bit floats, or integers of up to 16 bits, which stand for quantized values."""
    dtypes = {operand.dtype for operand in graph.operands.values() if operand.dtype is not None}
    return any(dtype.itemsize <= 2 and dtype.kind != "b" for dtype in dtypes)


def _is_quantized(graph: Graph) -> bool:
    """Quantized weights alone do not count, as every runtime reads the same values from them."""
    results = (graph.operands[name] for operation in graph.operations for name in operation.writes)
    return any(x.quantization or (x.dtype is not None and x.dtype.name in ("int8", "uint8")) for x in results)

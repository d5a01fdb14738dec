"""Stores drafts, and starts and reads their checks. None of this changes what is served."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from app.errors import Invalid, NotFound, TooLarge
from app.formats.gguf_file import VOCABULARY
from app.graph import tensors
from app.graph.codec import dequantize
from app.graph.outline import require_graph
from app.results.metrics import METRICS
from app.results.series import last_good_version
from app.schemas.agents import AgreementTask
from app.schemas.checks import Check, CheckRequest, Draft, Requirements
from app.schemas.measurements import MeasurementKind
from app.schemas.models import ModelInfo
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.services.checks.verdicts import budgets_of, is_passed_over, judge_pair
from app.services.fleet_cache import FleetCache
from app.services.measurements.assignments import WaitingRoom
from app.services.measurements.benchmarks import MAX_MEASUREMENTS, Benchmarks, check_shape_names, with_variants_in_use
from app.services.measurements.data_sets import DataSets
from app.services.measurements.tasks import SEEDED, ModelTask, Tasks, aims_of
from app.services.models.arrivals import Arrivals, Sent
from app.services.models.catalog import Models
from app.services.models.graphs import Shapes
from app.services.models.pairing import are_alike, shapes_for_other
from app.store import models
from app.store.access import audit
from app.store.database import Database
from app.store.files import Files, StagedFile
from app.store.results import benchmarks, checks, series
from app.store.results.checks import CheckTerms, Pair

# What a draft is compared with, if anything.
Other = ModelInfo | Draft | None


@dataclass(eq=False)
class Checks:
    _database: Database
    _files: Files
    _fleet_cache: FleetCache
    _models: Models
    _arrivals: Arrivals
    _tasks: Tasks
    _data_sets: DataSets
    _benchmarks: Benchmarks
    _waiting_room: WaitingRoom
    _default_threshold: float

    def stage(self, actor: TokenInfo) -> StagedFile:
        require(actor, Right.BENCHMARK)
        return self._files.stage()

    def add_draft(self, actor: TokenInfo, name: str, sent: Sent) -> Draft:
        require(actor, Right.BENCHMARK)
        with self._arrivals.opened(sent) as arrival:
            summary, digest = self._models.keep_graph(arrival.file, sent.signature)
        with self._database.write() as connection:
            arrival.record(connection)
            audit.add(connection, actor.name, "store draft", name, detail=digest)
            draft = checks.add_draft(connection, name, digest, summary)
            latest = models.find(connection, name)
        is_stored = latest and latest.digest == arrival.file.digest and sent.signature in (None, latest.signature)
        return draft.model_copy(update={"stored_version": latest.version}) if latest and is_stored else draft

    def start(self, actor: TokenInfo, request: CheckRequest) -> Check:
        require(actor, Right.BENCHMARK)
        draft = self._models.draft(request.draft)
        check_shape_names(request, [draft])
        groups = self._groups_to_ask(request, draft)
        cases = [(tasks, names) for other, names in groups for tasks in self._cases(request, draft, other)]
        if sum(len(tasks) * len(names) for tasks, names in cases) > MAX_MEASUREMENTS:
            raise TooLarge(f"A check has at most {MAX_MEASUREMENTS} measurements. Choose fewer devices or shapes.")
        wanted = [task.on(name, MeasurementKind.CHECK) for tasks, names in cases for name in names for task in tasks]
        threshold = self._default_threshold if request.threshold is None else request.threshold
        agreement = cases[0][0][-1].task.agreement
        requirements = _requirements(request, [other for other, _ in groups])
        with self._database.write() as connection:
            # Both files run as the model that the draft would replace does.
            replaced = next((other.name for other, _ in groups if isinstance(other, ModelInfo)), draft.name)
            wanted = with_variants_in_use(connection, wanted, replaced)
            check_id, ids = benchmarks.add(connection, actor.name, request.wait_seconds, wanted, threshold)
            pairs = _pairs([each.subject.device for each in wanted], ids, has_other=groups[0][0] is not None)
            terms = CheckTerms(draft, requirements, threshold, pairs, agreement.data_digest if agreement else None)
            checks.add(connection, check_id, terms)
            audit.add(connection, actor.name, "start check", check_id, detail=draft.name)
        self._waiting_room.work_was_added()
        return self.get(check_id)

    def get(self, check_id: str) -> Check:
        with self._database.read() as connection:
            terms = checks.find(connection, check_id)
        if terms is None:
            raise NotFound(f"There is no check '{check_id}'. It may have expired.")
        benchmark = self._benchmarks.get(check_id, whole=True)
        by_id = {measurement.id: measurement for measurement in benchmark.measurements}
        limits_fallbacks = any(budget.metric is METRICS["fallbacks"] for budget in budgets_of(terms.requirements))
        constants = self._constant_operations(terms.draft) if limits_fallbacks else set()
        pairs = [pair for pair in terms.pairs if not is_passed_over(pair, by_id, terms.requirements)]
        rows = [judge_pair(pair, by_id, terms, constants) for pair in pairs]
        return Check(
            id=check_id,
            status=benchmark.status,
            passed=bool(rows) and all(row.passed for row in rows),
            created_at=benchmark.created_at,
            draft=terms.draft,
            requirements=terms.requirements,
            devices=rows,
        )

    def _constant_operations(self, draft: Draft) -> set[int]:
        """The indices of those that no inference needs. A runtime folds them away in silence."""
        graph = self._models.resolved(draft).graph
        computed = {origin.index for operation in graph.operations for origin in operation.origins}
        return {origin.index for origin in graph.file_operations} - computed

    def _groups_to_ask(self, request: CheckRequest, draft: Draft) -> list[tuple[Other, list[str]]]:
        """A device that takes only the other file's format is asked too, so that losing it fails the check."""
        chosen = self._chosen_devices(request)
        groups = self._devices_by_other(request, draft, chosen)
        files = [draft, *(other for other, _ in groups if other)]
        asked = set(self._benchmarks.worth_asking(request, chosen, files))
        narrowed = [(other, [name for name in names if name in asked]) for other, names in groups]
        return [(other, names) for other, names in narrowed if names] or narrowed

    def _chosen_devices(self, request: CheckRequest) -> list[str]:
        """Unlike a benchmark's, a selector here takes every device that it matches, even one without an agent."""
        if request.devices is None and request.selector:
            fleet = self._fleet_cache.fleet()
            matches = fleet.matching(request.selector)
            return sorted(name for name, slot in fleet.slots.items() if fleet.find(name) and matches[slot])
        return self._benchmarks.chosen_devices(request)

    def _devices_by_other(self, request: CheckRequest, draft: Draft, names: list[str]) -> list[tuple[Other, list[str]]]:
        """A bare model's name means its last good version, which may differ from device to device."""
        if request.against_draft:
            return [(self._models.draft(request.against_draft), names)]
        reference = request.against or self._predecessor(request, draft)
        if not reference:
            return [(None, names)]
        model = self._models.by_reference(reference)
        if "@" in reference or not names:
            return [(model, names)]
        with self._database.read() as connection:
            versions = models.version_numbers(connection, model.name) or [model.version]
            history = series.by_device(connection, model.name, names)
        by_version: dict[int, list[str]] = {}
        for name in names:
            by_version.setdefault(last_good_version(history.get(name, ()), versions), []).append(name)
        return [(self._models.get(model.name, version), group) for version, group in by_version.items()]

    def _predecessor(self, request: CheckRequest, draft: Draft) -> str | None:
        """Accuracy against labels is held to that of the model which the draft would replace."""
        stored = self._database.fetch(models.find, draft.name) if request.labels is not None else None
        return stored.name if stored and are_alike(draft, stored) else None

    def _cases(self, request: CheckRequest, draft: Draft, other: Other) -> Iterator[list[ModelTask]]:
        """Each case's tasks. The other file's comes first, so that the draft's can wait out noise to match it."""
        aims = aims_of(budgets_of(request))
        files = [other, draft] if other else [draft]
        if request.layers:
            for file in files:
                require_graph(self._models.resolved(file).graph, "Comparing layers")
        if other:
            _require_comparable(draft, other, request.has_data_set)
        for shapes in request.shapes_by_case:
            if request.has_data_set and draft.is_language_model:
                tasks = [self._data_sets.task_on_text(request, file, request.inputs) for file in files]
            elif request.has_data_set:
                tasks = self._tasks_on_data(request, draft, other, request.inputs)
            elif request.layers:
                tasks = self._tasks_on_data(request, draft, other, self._one_sample(draft, shapes))
            else:
                tasks = self._tasks_at_shapes(request, draft, other, shapes)
            yield from map(list, zip(*(task.with_task(**aims).as_asked_in(request) for task in tasks), strict=True))

    def _tasks_at_shapes(self, request: CheckRequest, draft: Draft, other: Other, shapes: Shapes) -> list[ModelTask]:
        """Both files get the inputs that are kept with the stored model, or neither does."""
        if other is None:
            return [self._tasks.task_for(draft, shapes, request.seconds, SEEDED)]
        for_draft = self._tasks.kept_inputs(draft, shapes, other.name) if isinstance(other, ModelInfo) else SEEDED
        for_other = self._tasks.kept_inputs(other, {}) if for_draft.arrays else SEEDED
        of_draft = self._tasks.task_for(draft, shapes, request.seconds, for_draft if for_other.arrays else SEEDED)
        other_shapes = shapes_for_other(draft, other, {x.name: x.shape for x in of_draft.task.inputs})
        return [self._tasks.task_for(other, other_shapes, request.seconds, for_other), of_draft]

    def _one_sample(self, draft: Draft, shapes: Shapes) -> dict[str, Any]:
        """The inputs that a benchmark would use, as a data set."""
        measured = self._tasks.task_for(draft, shapes, 0, self._tasks.kept_inputs(draft, shapes))
        arrays = zip(draft.inputs, measured.task.inputs_with(measured.given.arrays), strict=True)
        return {x.name: tensors.to_json(dequantize(array, x)[None], True) for x, array in arrays}

    def _tasks_on_data(
        self, request: CheckRequest, draft: Draft, other: Other, inline: Mapping[str, Any] | None
    ) -> list[ModelTask]:
        data = self._data_sets.prepare(request, [draft, other] if other else [draft], inline)
        of_draft = self._data_sets.task_for(data, draft, request.seconds, request.names_another_file, request.layers)
        if other is None:
            return [of_draft]
        if request.names_another_file:
            files = {"draft": data.compared_file(draft), "stored": data.compared_file(other)}
            of_draft = of_draft.with_task(agreement=AgreementTask(**files, data_digest=data.digest))
        return [self._data_sets.task_for(data, other, request.seconds), of_draft]


def _require_comparable(draft: Draft, other: ModelInfo | Draft, has_text: bool) -> None:
    if draft.is_language_model != other.is_language_model:
        raise Invalid(f"Of {draft.name} and {other.name}, only one is a language model, so their times do not compare.")
    if has_text and draft.is_language_model and draft.facts.get(VOCABULARY) != other.facts.get(VOCABULARY):
        raise Invalid(
            f"{draft.name} and {other.name} have different vocabularies, so their perplexities do not compare. "
            "Leave out --inputs, or give two quantizations of one model."
        )


def _pairs(devices: Sequence[str], ids: Sequence[str], has_other: bool) -> list[Pair]:
    """From the measurements in the order in which they were wanted."""
    if not has_other:
        return [Pair(device, of_draft, None) for device, of_draft in zip(devices, ids, strict=True)]
    return [Pair(*each) for each in zip(devices[::2], ids[1::2], ids[::2], strict=True)]


def _requirements(request: CheckRequest, others: Sequence[Other]) -> Requirements:
    """With the version that `against` came to mean, if that is the same on every device."""
    asked = {name: getattr(request, name) for name in Requirements.model_fields}
    if request.pass_over_refusals is None:
        asked["pass_over_refusals"] = not request.chooses_devices
    if request.against and len(others) == 1 and isinstance(others[0], ModelInfo):
        asked["against"] = f"{others[0].name}@{others[0].version}"
    return Requirements(**asked)

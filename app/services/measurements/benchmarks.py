"""Benchmarks and their measurements. A benchmark only lists what is wanted of each device; nothing is scheduled."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from app.errors import FaultCode, Invalid, NoDevice, NotFound, TooLarge, pointer, suggestion
from app.fleet.device import Device
from app.results.budgets import parse_budget
from app.results.variants import DEFAULTS, KeyedVariant, Variant, require_offered
from app.schemas.checks import Draft
from app.schemas.common import Page
from app.schemas.measurements import (
    Benchmark,
    BenchmarkInfo,
    BenchmarkRequest,
    Checkout,
    ErrorCode,
    Measurement,
    MeasuringRequest,
    Result,
    Scenario,
)
from app.schemas.models import ModelInfo, ModelSummary, devices_for
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, may, require
from app.services.alerts import announce
from app.services.fleet_cache import FleetCache
from app.services.measurements.assignments import WaitingRoom
from app.services.measurements.data_sets import DataSets
from app.services.measurements.searches import confirm_choices
from app.services.measurements.tasks import ModelTask, Tasks, aims_of
from app.services.models.catalog import Models
from app.services.overrules import Overrules
from app.services.paging import page
from app.store import models
from app.store.access import audit
from app.store.database import Connection, Database
from app.store.fleet import agents, devices
from app.store.results import benchmarks, measurements, variants
from app.store.results.measurements import Wanted
from app.store.results.series import MeasurementSeries

MAX_MEASUREMENTS = 10_000
_DEFAULT_WAIT_SECONDS: int = BenchmarkRequest.model_fields["wait_seconds"].default


@dataclass(eq=False)
class Benchmarks:
    _database: Database
    _fleet_cache: FleetCache
    _models: Models
    _tasks: Tasks
    _data_sets: DataSets
    _waiting_room: WaitingRoom

    def start(self, actor: TokenInfo, request: BenchmarkRequest, among: Collection[str] | None = None) -> Benchmark:
        """`among` narrows the devices that are asked when the request chooses none."""
        require(actor, Right.BENCHMARK)
        files: dict[str, ModelInfo | Draft] = {x: self._models.by_reference(x) for x in request.models}
        files |= {x: self._models.draft(x) for x in request.drafts}
        check_shape_names(request, list(files.values()))
        names = self.allowed_devices(actor, request, among)
        if len(files) * len(request.shapes_by_case) * len(names) > MAX_MEASUREMENTS:
            raise TooLarge(f"A benchmark has at most {MAX_MEASUREMENTS} measurements. Choose fewer models or devices.")
        tasks = [task for key, file in files.items() for task in self.tasks_for(file, request, request.inputs.get(key))]
        # A case's shapes may name no input of some model, which is then measured once.
        distinct = {(x.file.name, getattr(x.file, "version", None), x.resolved.key, x.task.lengths): x for x in tasks}
        aims = aims_of(list(map(parse_budget, request.budgets)))
        wanted = [
            task.with_task(**aims, budgets=request.budgets).on(name)
            for task in distinct.values()
            for name in self.worth_asking(request, names, [task.file])
        ]
        for key, file in files.items():
            if key in request.inputs and isinstance(file, ModelInfo) and not actor.devices:
                self._tasks.keep_inputs(actor, file.name, file.version, request.inputs[key])
        with self._database.write() as connection:
            if request.variant is None:
                wanted = with_variants_in_use(connection, wanted)
            else:
                wanted = _with_variant(connection, wanted, request.variant)
            benchmark_id, _ = benchmarks.add(connection, actor.name, request.wait_seconds, wanted, request.threshold)
            audit.add(connection, actor.name, "start benchmark", benchmark_id)
        self._waiting_room.work_was_added()
        return self.get(benchmark_id)

    def tasks_for(
        self, file: ModelInfo | Draft, request: MeasuringRequest, sent: Mapping[str, Any] | None = None
    ) -> Iterator[ModelTask]:
        if request.data_set and file.is_language_model:
            yield from self._data_sets.task_on_text(request, file).as_asked_in(request)
            return
        if request.data_set:
            data = self._data_sets.prepare(request, [file])
            yield from self._data_sets.task_for(data, file, request.seconds).as_asked_in(request)
            return
        for shapes in request.shapes_by_case:
            given = self._tasks.decode(file, sent) if sent else self._tasks.kept_inputs(file, shapes)
            yield from self._tasks.task_for(file, shapes, request.seconds, given).as_asked_in(request)

    def allowed_devices(
        self, actor: TokenInfo, request: MeasuringRequest, among: Collection[str] | None = None
    ) -> list[str]:
        """A benchmark moves baselines, so it keeps to the token's devices."""
        for name in request.devices or ():
            require(actor, Right.BENCHMARK, name)
        chosen = [name for name in self.chosen_devices(request) if among is None or name in among]
        names = [name for name in chosen if may(actor, Right.BENCHMARK, name)]
        if not names:
            raise NoDevice(
                "None of the chosen devices has an agent or a worker. "
                "Attach one with `muster agent --name NAME --backend BACKEND`."
            )
        return names

    def chosen_devices(self, request: MeasuringRequest) -> list[str]:
        """A device that is named is waited for, even if it never had an agent. A selector passes over those."""
        fleet = self._fleet_cache.fleet()
        if request.devices is None:
            with self._database.read() as connection:
                names = sorted(agents.online_by_device(connection).keys() | devices.with_workers(connection))
            if request.scenario is not Scenario.BURST:
                names = [name for name in names if not _is_compiler(fleet.find(name))]
        else:
            names = list(dict.fromkeys(fleet.get(name).name for name in request.devices))
        matches = fleet.matching(request.selector)
        return [name for name in names if fleet.find(name) and matches[fleet.slots[name]]]

    def worth_asking(self, request: MeasuringRequest, names: list[str], files: Collection[ModelSummary]) -> list[str]:
        """Leaves out the devices that take none of these files' formats, unless the request chose its devices."""
        if request.chooses_devices:
            return names
        fleet = self._fleet_cache.fleet()
        return devices_for(files, {x.name: x.formats for x in map(fleet.find, names) if x})

    def get(self, benchmark_id: str, with_measurements: bool = True, whole: bool = False) -> Benchmark:
        with self._database.snapshot() as connection:
            info = _found(connection, benchmark_id)
            listed = (
                measurements.recent(connection, info.total, whole=whole, benchmark_id=benchmark_id)
                if with_measurements
                else []
            )
        return Benchmark(**dict(info), measurements=listed[::-1])

    def count_without_result(self, benchmark_id: str) -> int:
        """Counts the benchmark's measurements that failed or were cancelled."""
        return self._database.fetch(measurements.count_failed, benchmark_id)

    def list(self, limit: int, cursor: str | None = None) -> Page[BenchmarkInfo]:
        found = self._database.fetch(benchmarks.recent, limit + 1, cursor)
        return page(found, limit, lambda benchmark: benchmark.id)

    def cancel(self, actor: TokenInfo, benchmark_id: str) -> Benchmark:
        """Its finished measurements stay, and a benchmark that has finished stays so."""
        require(actor, Right.BENCHMARK)
        result = Result.failure(ErrorCode.WITHDRAWN, f"The benchmark was cancelled by '{actor.name}'.")
        with self._database.versioned_write() as connection:
            if _found(connection, benchmark_id).created_by != actor.name:
                for ending in benchmarks.endings(connection, benchmark_id):
                    require(actor, Right.BENCHMARK, ending.device)
            if measurements.finish(connection, result, benchmark_id=benchmark_id):
                benchmarks.mark_cancelled(connection, benchmark_id)
                audit.add(connection, actor.name, "cancel benchmark", benchmark_id)
                announce.finished_benchmarks(connection)
        return self.get(benchmark_id)


def with_variants_in_use(connection: Connection, wanted: Sequence[Wanted], model: str | None = None) -> list[Wanted]:
    """Each gets the variant that its own model uses on its device, or else that `model` uses."""
    in_use = cache(partial(variants.in_use, connection))
    return [
        x.with_variant(in_use(model or x.subject.model or x.subject.draft).get(x.subject.device, DEFAULTS))
        for x in wanted
    ]


def _with_variant(connection: Connection, wanted: Sequence[Wanted], variant: Variant) -> list[Wanted]:
    offers = variants.offers(connection, {each.subject.device for each in wanted})
    for device, offer in offers.items():
        require_offered(variant, offer, device)
    return [each.with_variant(KeyedVariant.of(variant, offers[each.subject.device])) for each in wanted]


def measure_again(connection: Connection, device: str, driver: str) -> None:
    """Asks for all that was benchmarked on this device under another driver, as far as the models are still stored."""
    confirm_choices(connection, device, driver, _DEFAULT_WAIT_SECONDS)
    wanted = []
    for earlier in measurements.outdated(connection, device, driver):
        subject = earlier.subject.at(Checkout())  # No commit asked for this.
        model = models.with_digest(connection, subject.graph_digest, subject.model)
        if model:
            wanted.append(replace(earlier, subject=replace(subject, model_version=model.version)))
    if wanted:
        benchmarks.add(connection, device, _DEFAULT_WAIT_SECONDS, with_variants_in_use(connection, wanted))


def _is_compiler(device: Device | None) -> bool:
    return bool(device and device.capabilities and device.capabilities.is_compiler)


def _found(connection: Connection, benchmark_id: str) -> BenchmarkInfo:
    info = benchmarks.find(connection, benchmark_id)
    if info is None:
        raise NotFound(f"There is no benchmark '{benchmark_id}'. `muster benchmarks` lists them.")
    return info


def check_shape_names(request: MeasuringRequest, chosen: Sequence[ModelSummary]) -> None:
    if request.lengths and not any(model.is_language_model for model in chosen):
        raise Invalid.at(pointer("lengths"), "Only a language model, in a GGUF file, has lengths. Use shapes.")
    known = dict.fromkeys(name for model in chosen for x in model.inputs for name in (x.name, x.alias) if name)
    for name in (name for shapes in request.shapes_by_case for name in shapes):
        if name not in known:
            hint = suggestion(name, known) or f" The inputs are: {', '.join(known) or 'none'}."
            raise Invalid.at(pointer("shapes", name), f"No model has an input '{name}'.{hint}", FaultCode.UNKNOWN_KEY)


@dataclass(eq=False)
class Measurements:
    """Lists, removes, accepts and pins measurements."""

    _database: Database
    _overrules: Overrules

    def get(self, measurement_id: str) -> Measurement:
        found = self.list(1, id=measurement_id).items
        if not found:
            raise NotFound(f"There is no measurement '{measurement_id}'. `muster measurements` lists them.")
        return found[0]

    def with_ids(self, ids: Collection[str]) -> dict[str, Measurement]:
        return self._database.fetch(measurements.with_ids, ids)

    def list(self, limit: int, cursor: str | None = None, **equal: str | int | None) -> Page[Measurement]:
        found = self._database.fetch(measurements.recent, limit + 1, cursor, False, **equal)
        # A page ends before a measurement that would be shortened, so paging loses nothing.
        fitting = next((at for at, each in enumerate(found) if each.is_shortened), limit)
        return page(found, min(fitting, limit), lambda x: x.id)

    def remove(self, actor: TokenInfo, measurement_id: str) -> None:
        series = self._series_of(actor, measurement_id)
        require(actor, Right.OVERRULE, series.device)
        with self._database.versioned_write() as connection:
            measurements.remove(connection, measurement_id)
            series.update_open(connection)
            announce.finished_benchmarks(connection)
            audit.add(connection, actor.name, "remove measurement", series.device, detail=measurement_id)

    def accept(self, actor: TokenInfo, measurement_id: str) -> Measurement:
        series = self._series_of(actor, measurement_id)
        self._overrules.accept(actor, series, measurement_id, "accept measurement", measurement_id)
        return self.get(measurement_id)

    def undo_acceptance(self, actor: TokenInfo, measurement_id: str) -> None:
        self._overrules.undo_acceptance(actor, self._series_of(actor, measurement_id), measurement_id, measurement_id)

    def pin(self, actor: TokenInfo, measurement_id: str, pinned: bool) -> None:
        self._overrules.pin(actor, self._series_of(actor, measurement_id), measurement_id, pinned, measurement_id)

    def _series_of(self, actor: TokenInfo, measurement_id: str) -> MeasurementSeries:
        require(actor, Right.OVERRULE)
        measurement = self.get(measurement_id)
        return MeasurementSeries(measurement.device, measurement.model or measurement.draft or "", measurement.case)

"""Records what was seen outside a benchmark: logs, posted times, wrong results, and the times of warm runs."""

import threading
import time
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from app.fleet.device import Device
from app.results.variants import KeyedVariant
from app.schemas.devices import ModelVerdict, ObservationRequest, UploadOptions
from app.schemas.measurements import Latency, Lengths, MeasurementStatus, Result, Verdict
from app.schemas.models import ModelInfo
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.services.fleet_cache import FleetCache
from app.services.measurements.gate import MeasurementGate
from app.services.measurements.subjects import expectation_of, subject_of
from app.services.models.catalog import Models
from app.services.models.graphs import ResolvedModel
from app.store import models
from app.store.access import audit
from app.store.database import Connection, Database
from app.store.results import measurements, wrong_results
from app.store.results.measurements import Expectation, Subject
from app.store.results.wrong_results import WrongResult

# Saving times outdates every shared plan, so it waits for a pause in the runs, for this long at most.
_LONGEST_UNSAVED_SECONDS = 20


@dataclass
class _UnsavedRuns:
    resolved: ResolvedModel
    device: Device
    relaxed: bool
    variant: KeyedVariant
    samples_us: list[float] = field(default_factory=list)
    began: float = field(default_factory=time.monotonic)
    # Whether any came since the last flush.
    is_busy: bool = True

    @property
    def is_due(self) -> bool:
        return not self.is_busy or time.monotonic() - self.began > _LONGEST_UNSAVED_SECONDS


class _Observed(NamedTuple):
    subject: Subject
    driver: str | None
    result: Result
    expectation: Expectation

    @classmethod
    def of(
        cls,
        device: Device,
        model: ModelInfo | None,
        resolved: ResolvedModel,
        result: Result,
        relaxed: bool = False,
        lengths: Lengths | None = None,
    ) -> "_Observed":
        subject = subject_of(device.name, model, resolved, relaxed, lengths=lengths)
        return cls(subject, device.driver_version, result, expectation_of(resolved, device, relaxed))


class Observations:
    def __init__(self, database: Database, fleet_cache: FleetCache, models: Models, gate: MeasurementGate) -> None:
        self._database = database
        self._fleet_cache = fleet_cache
        self._models = models
        self._gate = gate
        self._unsaved: dict[tuple[str, str, str | None, bool, str], _UnsavedRuns] = {}
        self._lock = threading.Lock()

    def observe(self, actor: TokenInfo, name: str, request: ObservationRequest) -> None:
        require(actor, Right.UPLOAD, name)
        device = self._fleet_cache.fleet().get(name)
        model = self._models.get(request.model, request.version) if request.model else None
        resolved = self._models.resolved(model, request.shapes) if model else None
        observed = None
        if resolved and request.samples_us:
            result = Result(status=MeasurementStatus.SUCCEEDED, latency=Latency.of(request.samples_us))
            observed = _Observed.of(device, model, resolved, result, request.relaxed)
        digest = model.graph_digest if model else ""
        with self._database.versioned_write() as connection:
            if "wrong" in request.model_fields_set:
                wrong = WrongResult(name, device.driver_version or "", digest, request.op or "", request.wrong)
                wrong_results.put(connection, wrong)
            if observed:
                self._add(connection, observed, threshold=None)
            audit.add(connection, actor.name, "observe", name, detail=request.wrong or request.op or digest)

    def add_logged(
        self,
        actor: TokenInfo,
        name: str,
        model: ModelInfo,
        resolved: ResolvedModel,
        result: Result,
        options: UploadOptions,
        lengths: Lengths | None,
    ) -> ModelVerdict:
        """What another tool's log says of a model. A dry run only judges it. The caller has checked the rights."""
        measurement_id = None
        if options.dry_run:
            with self._database.read() as connection:
                subject = subject_of(name, model, resolved, lengths=lengths)
                verdict = self._gate.judge(connection, subject, result, options.threshold)
        else:
            observed = _Observed.of(self._fleet_cache.fleet().get(name), model, resolved, result, lengths=lengths)
            observed = observed._replace(subject=replace(observed.subject, commit=(options.commit or "")[:255] or None))
            with self._database.versioned_write() as connection:
                measurement_id, verdict = self._add(connection, observed, options.threshold)
                audit.add(connection, actor.name, "observe", name, detail=model.digest)
        return ModelVerdict(model=model.name, version=model.version, measurement=measurement_id, verdict=verdict)

    def _add(self, connection: Connection, observed: _Observed, threshold: float | None) -> tuple[str, Verdict | None]:
        subject, driver, result, expectation = observed
        measurement_id = measurements.add_observation(connection, subject, driver, result)
        measurements.set_expectation(connection, measurement_id, expectation)
        return measurement_id, self._gate.record(connection, measurement_id, subject, result, threshold)

    def note_run(
        self, resolved: ResolvedModel, device: Device, relaxed: bool, variant: KeyedVariant, us: float
    ) -> None:
        """Kept until a `flush`, so that a run costs no extra write."""
        key = resolved.key, device.name, device.driver_version, relaxed, variant.key
        with self._lock:
            runs = self._unsaved.setdefault(key, _UnsavedRuns(resolved, device, relaxed, variant))
            runs.samples_us.append(us)
            runs.is_busy = True

    def flush(self) -> None:
        with self._lock:
            unsaved = {key: runs for key, runs in self._unsaved.items() if runs.is_due}
            self._unsaved = {key: runs for key, runs in self._unsaved.items() if key not in unsaved}
            for runs in self._unsaved.values():
                runs.is_busy = False
        if not unsaved:
            return
        expectations = {key: expectation_of(x.resolved, x.device, x.relaxed) for key, x in unsaved.items()}
        with self._database.versioned_write(durable=False) as connection:
            for key, runs in unsaved.items():
                model = models.with_digest(connection, runs.resolved.digest)
                subject = subject_of(runs.device.name, model, runs.resolved, runs.relaxed).with_variant(runs.variant)
                measurement_id = measurements.add_runs(connection, subject, runs.device.driver_version, runs.samples_us)
                measurements.set_expectation(connection, measurement_id, expectations[key])

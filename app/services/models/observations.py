"""Measured times and reports of wrong results. They refine later plans for the same driver version."""

import hashlib
import json
import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from app.base.cache import Cache
from app.fleet.device import Device
from app.fleet.snapshot import Fleet
from app.planning.evidence import FleetEvidence, KnownWrong, MeasuredTime
from app.schemas.devices import ObservationRequest
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.services.fleet_cache import FleetCache
from app.services.models.catalog import Models
from app.services.models.graphs import ResolvedModel
from app.store import audit, observations
from app.store.database import Database, lock_and_bump_version
from app.store.observations import Observation


def _conditions_of(model: ResolvedModel, relaxed: bool) -> str:
    return hashlib.sha256(json.dumps([model.key, relaxed]).encode()).hexdigest()


def _timing_of(model: ResolvedModel, device: Device, relaxed: bool) -> Observation:
    """Without its samples."""
    return Observation(device.name, device.driver_version or "", model.digest, "", _conditions_of(model, relaxed))


class Observations:
    def __init__(self, database: Database, fleet_cache: FleetCache, models: Models) -> None:
        self._database = database
        self._fleet_cache = fleet_cache
        self._models = models
        self._recent: Cache[tuple[str, int], list[Observation]] = Cache(64)
        self._unsaved_samples: dict[Observation, list[float]] = defaultdict(list)
        self._lock = threading.Lock()

    def evidence(self, model: ResolvedModel, fleet: Fleet, relaxed: bool, loads: Mapping[str, int]) -> FleetEvidence:
        conditions = _conditions_of(model, relaxed)
        measured = {}
        wrong = defaultdict(list)
        for seen in self._recent.obtain((model.digest, fleet.version), lambda: self._load(model.digest)):
            device = fleet.find(seen.device)
            if device is None or (device.driver_version or "") != seen.driver_version:
                continue
            if seen.wrong:
                wrong[seen.device].append(KnownWrong(seen.op or None, seen.wrong))
            elif seen.conditions == conditions:
                measured[seen.device] = MeasuredTime(*np.quantile(seen.samples_us, [0.5, 0.1, 0.9]).tolist())
        return FleetEvidence(loads, measured, dict(wrong))

    def _load(self, digest: str) -> list[Observation]:
        with self._database.read() as connection:
            return observations.for_graph(connection, digest)

    def observe(self, actor: TokenInfo, name: str, request: ObservationRequest) -> None:
        require(actor, Right.UPLOAD, name)
        device = self._fleet_cache.fleet().get(name)
        model = None
        if request.model:
            model = self._models.resolved(self._models.get(request.model, request.version), request.shapes)
        found = []
        if "wrong" in request.model_fields_set:
            digest = model.digest if model else ""
            found.append(
                Observation(name, device.driver_version or "", digest, request.op or "", "", (), request.wrong)
            )
        if model and request.samples_us:
            found.append(replace(_timing_of(model, device, request.relaxed), samples_us=request.samples_us))
        with self._database.write() as connection:
            lock_and_bump_version(connection)
            for seen in found:
                observations.record(connection, seen)
                audit.add(connection, actor.name, "observe", name, detail=seen.wrong or seen.op or seen.graph_digest)

    def note_run(self, model: ResolvedModel, device: Device, relaxed: bool, us: float) -> None:
        """Kept until the next `flush`, so that a run costs no extra write."""
        with self._lock:
            self._unsaved_samples[_timing_of(model, device, relaxed)].append(us)

    def flush(self) -> None:
        with self._lock:
            unsaved = self._unsaved_samples
            self._unsaved_samples = defaultdict(list)
        if unsaved:
            with self._database.write() as connection:
                lock_and_bump_version(connection)
                for timing, samples in unsaved.items():
                    observations.record(connection, replace(timing, samples_us=samples))

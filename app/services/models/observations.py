"""Measured times and "wrong result" verdicts, which refine later plans for the same driver version."""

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
from app.services.models.graphs import ResolvedModel
from app.store import audit, observations
from app.store.database import Database, lock_and_bump_version
from app.store.observations import Observation


def driver_of(device: Device) -> str:
    return (device.capabilities and device.capabilities.driver_version) or ""


def conditions_of(resolved: ResolvedModel, relaxed: bool) -> str:
    return hashlib.sha256(json.dumps([resolved.key, relaxed]).encode()).hexdigest()


class Observations:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._recent: Cache[tuple[str, int], list[Observation]] = Cache(64)
        self._pending: dict[Observation, list[float]] = defaultdict(list)
        self._lock = threading.Lock()

    def evidence(self, resolved: ResolvedModel, fleet: Fleet, relaxed: bool, live: Mapping[str, int]) -> FleetEvidence:
        measured, verdicts, conditions = {}, defaultdict(list), conditions_of(resolved, relaxed)
        for seen in self._recent.obtain((resolved.digest, fleet.version), lambda: self._load(resolved.digest)):
            if (device := fleet.find(seen.device)) is None or driver_of(device) != seen.driver_version:
                continue
            if seen.wrong:
                verdicts[seen.device].append(KnownWrong(seen.op or None, seen.wrong))
            elif seen.conditions == conditions:
                measured[seen.device] = MeasuredTime(*np.quantile(seen.samples_us, [0.5, 0.1, 0.9]).tolist())
        return FleetEvidence(live, measured, dict(verdicts))

    def _load(self, digest: str) -> list[Observation]:
        with self._database.read() as connection:
            return observations.bearing_on(connection, digest)

    def record(self, *found: Observation, actor: str | None = None) -> None:
        with self._database.write() as connection:
            lock_and_bump_version(connection)
            for seen in found:
                observations.record(connection, seen)
                if actor:
                    audit.add(
                        connection, actor, "observe", seen.device, detail=seen.wrong or seen.op or seen.graph_digest
                    )

    def note_run(self, resolved: ResolvedModel, device: Device, relaxed: bool, us: float) -> None:
        """Kept until the next flush, so that a run costs no extra write."""
        with self._lock:
            self._pending[
                Observation(device.name, driver_of(device), resolved.digest, "", conditions_of(resolved, relaxed))
            ].append(us)

    def flush(self) -> None:
        with self._lock:
            pending, self._pending = self._pending, defaultdict(list)
        if pending:
            self.record(*(replace(seen, samples_us=samples) for seen, samples in pending.items()))

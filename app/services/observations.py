"""Measured times and "wrong result" verdicts, which refine later plans for the same driver version."""

import hashlib
import json
import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from app.cache import Cache
from app.capability.device import Device
from app.capability.fleet import Fleet
from app.planning.field import Measurement, Situation, Verdict
from app.services.graphs import Shaped
from app.store import audit, observations
from app.store.database import Database, tick
from app.store.observations import Seen


def driver_of(device: Device) -> str:
    return (device.profile and device.profile.driver_version) or ""


def conditions_of(shaped: Shaped, relaxed: bool) -> str:
    return hashlib.sha256(json.dumps([shaped.key, relaxed]).encode()).hexdigest()


class Observations:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._recent: Cache[tuple[str, int], list[Seen]] = Cache(64)
        self._pending: dict[Seen, list[float]] = defaultdict(list)
        self._lock = threading.Lock()

    def situation(self, shaped: Shaped, fleet: Fleet, relaxed: bool, live: Mapping[str, int]) -> Situation:
        measured, verdicts, conditions = {}, defaultdict(list), conditions_of(shaped, relaxed)
        for seen in self._recent.obtain((shaped.digest, fleet.version), lambda: self._load(shaped.digest)):
            if (device := fleet.find(seen.device)) is None or driver_of(device) != seen.driver_version:
                continue
            if seen.wrong:
                verdicts[seen.device].append(Verdict(seen.op or None, seen.wrong))
            elif seen.conditions == conditions:
                measured[seen.device] = Measurement(*np.quantile(seen.samples_us, [0.5, 0.1, 0.9]).tolist())
        return Situation(live, measured, dict(verdicts))

    def _load(self, digest: str) -> list[Seen]:
        with self._database.read() as connection:
            return observations.bearing_on(connection, digest)

    def record(self, *found: Seen, actor: str | None = None) -> None:
        with self._database.write() as connection:
            tick(connection)
            for seen in found:
                observations.record(connection, seen)
                if actor:
                    audit.add(
                        connection, actor, "observe", seen.device, detail=seen.wrong or seen.op or seen.graph_digest
                    )

    def note_run(self, shaped: Shaped, device: Device, relaxed: bool, us: float) -> None:
        """Kept until the next flush, so that a run costs no extra write."""
        with self._lock:
            self._pending[
                Seen(device.name, driver_of(device), shaped.digest, "", conditions_of(shaped, relaxed))
            ].append(us)

    def flush(self) -> None:
        with self._lock:
            pending, self._pending = self._pending, defaultdict(list)
        if pending:
            self.record(*(replace(seen, samples_us=samples) for seen, samples in pending.items()))

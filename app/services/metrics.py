"""Prometheus metrics. No label holds a name that users choose, so the number of series is bounded."""

from collections.abc import Mapping

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from app.fleet.device import DeviceStatus
from app.fleet.snapshot import Fleet
from app.schemas.placements import Run

_SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
_RATIOS = (0.25, 0.5, 0.7, 0.9, 1.1, 1.4, 2, 4)
_STATES = [*DeviceStatus, "QUARANTINED"]


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("muster_requests", "HTTP requests", ("method", "route", "status"), registry=registry)
        self.latency = Histogram(
            "muster_request_seconds", "Their time", ("route",), buckets=_SECONDS, registry=registry
        )
        self._runs = Counter("muster_runs", "Runs that this replica ended", ("status", "code"), registry=registry)
        self._run_time = Histogram("muster_run_seconds", "From acceptance to end", buckets=_SECONDS, registry=registry)
        self._error = Histogram("muster_estimate_ratio", "Real time over estimated", buckets=_RATIOS, registry=registry)
        self._unfinished = Gauge("muster_unfinished_runs", "Queued or running on this replica", registry=registry)
        self._workers = Gauge("muster_workers", "Live workers", registry=registry)
        self._devices = Gauge("muster_devices", "Devices", ("status",), registry=registry)

    def run_ended(self, run: Run, fair_us: float | None = None) -> None:
        self._runs.labels(run.status, run.error.code if run.error else "").inc()
        if run.finished_at:
            self._run_time.observe((run.finished_at - run.created_at).total_seconds())
        if fair_us and run.estimated_us:
            self._error.observe(fair_us / run.estimated_us)

    def exposition(self, fleet: Fleet, loads: Mapping[str, int], unfinished: int) -> bytes:
        self._unfinished.set(unfinished)
        self._workers.set(len(loads))
        states = fleet.column(
            "state", lambda x: 1 + _STATES.index("QUARANTINED" if x.quarantine else x.status), np.int8
        ).copy()
        busy = np.array([fleet.slots[name] for name, load in loads.items() if load and name in fleet.slots], np.intp)
        states[busy[states[busy] == 1 + _STATES.index(DeviceStatus.AVAILABLE)]] = 1 + _STATES.index(DeviceStatus.BUSY)
        for number, state in enumerate(_STATES, 1):
            self._devices.labels(state).set(int((states == number).sum()))
        return generate_latest(self._registry)

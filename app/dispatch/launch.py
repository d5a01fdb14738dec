"""Starts Dask's scheduler and workers, with mutual TLS, explicit addresses and no web pages."""

import logging
from pathlib import Path

import dask
import psutil
from distributed import Nanny, Scheduler

from app.dispatch.agent import Agent
from app.dispatch.messages import Assignment
from app.dispatch.tls import Credentials

_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.worker-ttl": "30s",
    "distributed.worker.profile.enabled": False,
    # No Dask data lives on a worker, so there is nothing to spill or pause for. The nanny's hard limit stays.
    "distributed.worker.memory": {"target": False, "spill": False, "pause": False, "terminate": 0.95},
    # Dask's default makes malloc return memory after every call, and each run then faults its pages in again.
    "distributed.nanny.pre-spawn-environ": {"PYTHONHASHSEED": "0"},
    "distributed.admin.system-monitor": {"interval": "1s", "log-length": 16, "disk": False, "host-cpu": False},
    "distributed.admin.tick.interval": "200ms",
    "distributed.comm.timeouts.connect": "5s",
    "distributed.comm.compression": False,
    "logging": {"distributed": "error", "tornado": "critical"},
}
_BASE_MEMORY_BYTES = 2**30


def configure() -> None:
    merged = {
        key: {**dask.config.get(key, {}), **value} if isinstance(value, dict) and "environ" not in key else value
        for key, value in _CONFIG.items()
    }
    dask.config.set(merged)
    logging.getLogger("distributed").setLevel(logging.ERROR)


async def start_scheduler(credentials: Credentials, host: str = "127.0.0.1", port: int = 0) -> Scheduler:
    configure()
    scheduler = Scheduler(
        host=host,
        port=port,
        protocol="tls",
        security=credentials.security(),
        dashboard=False,
        dashboard_address="127.0.0.1:0",
    )
    await scheduler
    return scheduler


def new_worker(
    scheduler: str,
    credentials: Credentials,
    assignment: Assignment,
    folder: Path,
    host: str = "127.0.0.1",
    port: int = 0,
) -> Nanny:
    """Await it to start it. The nanny starts the worker's process again whenever that dies."""
    configure()
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(assignment.threads))
    dask.config.set({"distributed.nanny.pre-spawn-environ": {"PYTHONHASHSEED": "0", **threads}})
    # A backstop for the reference code, whose allocations no run limit can see.
    memory = _BASE_MEMORY_BYTES + 2 * (assignment.memory_limit_bytes + assignment.prepared_bytes)
    return Nanny(
        scheduler,
        worker_class=Agent,
        assignment=assignment,
        nthreads=1,
        host=host,
        worker_port=port,
        protocol="tls",
        security=credentials.security(),
        local_directory=str(folder),
        memory_limit=min(memory, psutil.virtual_memory().total),
        dashboard=False,
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.ERROR,
    )

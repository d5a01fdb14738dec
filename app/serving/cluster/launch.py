"""Starts Dask's scheduler and workers, with mutual TLS, explicit addresses and no web pages."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import signal
import socket
from collections.abc import AsyncIterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import dask
import psutil
from distributed import Nanny, Scheduler, Worker
from distributed.comm.addressing import get_address_host_port, unparse_address, unparse_host_port
from distributed.core import Status

from app import __version__
from app.backends.table import open_backend
from app.errors import Invalid, Unreachable
from app.serving.cluster import rpc
from app.serving.cluster.rpc import Caller
from app.serving.cluster.tls import Credentials
from app.serving.messages import Heartbeat, Identity, NotDelivered, WorkerConfig
from app.serving.runner import StepRunner

_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.worker-ttl": "30s",
    "distributed.worker.capabilities.enabled": False,
    # No Dask data lives on a worker, so there is nothing to spill or pause for. The nanny's hard limit stays.
    "distributed.worker.memory": {"target": False, "spill": False, "pause": False, "terminate": 0.95},
    "distributed.admin.system-monitor": {"interval": "1s", "log-length": 16, "disk": False, "host-cpu": False},
    "distributed.admin.tick.interval": "200ms",
    "distributed.comm.timeouts.connect": "5s",
    "distributed.comm.compression": False,
    "logging": {"distributed": "error", "tornado": "critical"},
}
DASK_VERSION = version("distributed")
_CONNECT_SECONDS = 3
# For the last reply to leave a draining worker.
_REPLY_SECONDS = 0.2
_BASE_MEMORY_BYTES = 2**30


class DaskWorker(Worker):
    """A Dask worker that carries a `StepRunner`."""

    def __init__(self, *arguments: Any, worker_config: WorkerConfig, **options: Any) -> None:
        # Ctrl-C reaches the whole process group, but the parent stops its workers in order.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        # The nanny starts another process when this one exits.
        runner = StepRunner(worker_config, open_backend(worker_config.backend), on_stuck=lambda: os._exit(1))
        super().__init__(
            *arguments,
            startup_information={"muster": lambda _: dataclasses.asdict(runner.identity)},
            metrics={"muster_busy": lambda _: runner.is_busy},
            **options,
        )
        rpc.offer(self, runner.operations)


def heartbeat_of(info: Mapping[str, Any]) -> Heartbeat | None:
    """Reads the scheduler's record of a worker. Returns None unless it is a `DaskWorker` of this Muster version."""
    if info.get("muster", {}).get("version") != __version__:
        return None
    return Heartbeat(Identity(**info["muster"]), info["last_seen"], bool(info["metrics"].get("muster_busy")))


def configure() -> None:
    merged = {
        key: {**dask.config.get(key, {}), **value} if isinstance(value, dict) else value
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


async def serve_scheduler(credentials: Credentials, host: str, port: int) -> None:
    try:
        scheduler = await start_scheduler(credentials, host, port)
    except RuntimeError as error:
        raise Invalid(f"Cannot listen on {host}:{port}: {error.__cause__ or error}") from None
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await stop.wait()
    await scheduler.close()


def address(host: str, port: int) -> str:
    return unparse_address("tls", unparse_host_port(host, port))


def host_and_port(scheduler: str) -> tuple[str, int]:
    return get_address_host_port(scheduler if "://" in scheduler else f"tls://{scheduler}")


def is_running(nanny: Nanny) -> bool:
    return nanny.status not in (Status.closing, Status.closing_gracefully, Status.closed, Status.failed)


@contextlib.asynccontextmanager
async def worker(
    scheduler: str,
    credentials: Credentials,
    config: WorkerConfig,
    folder: Path,
    host: str | None = None,
    port: int = 0,
) -> AsyncIterator[Nanny]:
    """A worker whose nanny starts it again whenever it dies. On the way out, its current step may finish.

    Without `host` it listens on the address through which this machine reaches the scheduler.
    """
    nanny = _nanny(scheduler, credentials, config, folder, host or _own_address(*host_and_port(scheduler)), port)
    try:
        try:
            await nanny.start()
        except (RuntimeError, TimeoutError, AssertionError) as error:  # Dask asserts if the start outlasts its limit.
            raise Unreachable(
                f"The worker could not join the scheduler at {scheduler}: {error.__cause__ or error}."
            ) from None
        yield nanny
    finally:
        if nanny.status is Status.running and nanny.worker_address:
            with contextlib.suppress(OSError, NotDelivered):
                async with Caller(credentials.security()) as caller:
                    await caller.call(nanny.worker_address, "drain")
                await asyncio.sleep(_REPLY_SECONDS)
        await nanny.close()


def _own_address(host: str, port: int) -> str:
    try:
        with socket.create_connection((host, port), _CONNECT_SECONDS) as connection:
            return str(connection.getsockname()[0])
    except OSError as error:
        raise Unreachable(f"The scheduler at {host}:{port} cannot be reached ({error}). Is that port open?") from None


def _nanny(scheduler: str, credentials: Credentials, config: WorkerConfig, folder: Path, host: str, port: int) -> Nanny:
    configure()
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(config.backend.threads))
    # This also drops Dask's malloc setting, under which each run would fault its pages in again.
    dask.config.set({"distributed.nanny.pre-spawn-environ": {"PYTHONHASHSEED": "0", **threads}})
    # A backstop for the reference code, whose allocations no run limit can see.
    memory = _BASE_MEMORY_BYTES + 2 * (config.backend.memory_limit_bytes + config.prepared_bytes)
    return Nanny(
        scheduler,
        worker_class=DaskWorker,
        worker_config=config,
        nthreads=1,
        death_timeout=30,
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

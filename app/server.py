"""Wires a replica together, and starts and stops it."""

import asyncio
import contextlib
import gc
import logging
import re
import socket
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import uvicorn
from fastapi import FastAPI

from app import __version__
from app.api import routes
from app.cluster import launch
from app.cluster.members import Cluster
from app.cluster.tls import Authority
from app.dashboard import routes as pages
from app.errors import Invalid, Unavailable, Unreachable
from app.services.container import Services
from app.services.runs.driver import BEAT_SECONDS
from app.settings import Settings
from app.store.database import Database
from app.store.files import Files
from app.store.opening import open_store
from app.worker.messages import WorkerConfig

log = logging.getLogger(__name__)

_STARTUP_POLL_SECONDS = 0.1
_MEMBERSHIP_POLL_SECONDS = 0.5
_EXPIRY_SECONDS = 600
_STOP_SECONDS = 15
# More than cores, since these threads mostly wait for the store.
_THREADS = 32


def create_app(settings: Settings) -> FastAPI:
    """Migrates the store at once, so that a bad setting fails here. The cluster starts with the application."""
    database, files = open_store(settings)
    database.migrate()

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
            stack.callback(database.close)
            app.state.services = await _start(settings, database, files, stack)
            yield

    app = FastAPI(
        title="Muster",
        summary="A capability registry and placement service for fleets of CPUs, GPUs and NPUs",
        version=__version__,
        lifespan=lifespan,
        docs_url=None,  # It would load its scripts from another host.
        redoc_url=None,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
    )
    routes.install(app)
    pages.install(app)
    return app


async def _start(settings: Settings, database: Database, files: Files, stack: contextlib.AsyncExitStack) -> Services:
    authority = Authority(settings.authority_dir)
    credentials = authority.credentials("server")
    launch.configure()
    if settings.scheduler:
        advertised: tuple[str | None, int] = launch.host_and_port(settings.scheduler)
        cluster = Cluster(launch.address(*launch.host_and_port(settings.scheduler)), credentials)
    else:
        scheduler = await launch.start_scheduler(credentials, settings.host, settings.cluster_port)
        stack.push_async_callback(scheduler.close)
        advertised = None, scheduler.port
        cluster = Cluster(launch.address(settings.local_host, scheduler.port), credentials)
    await cluster.start()
    stack.push_async_callback(cluster.close)
    configs = _local_workers(settings)
    services = Services(settings, database, files, cluster, authority, advertised, [each.name for each in configs])
    services.tokens.ensure_admin(settings)
    services.runs.beat()

    def begin(chore: Callable[[], Awaitable[None]], pause_seconds: Callable[[], float]) -> None:
        stack.push_async_callback(_stop, asyncio.create_task(_repeat(chore, pause_seconds)))

    async def keep_worker(config: WorkerConfig) -> None:
        async with launch.worker(cluster.scheduler, credentials, config, settings.data_dir / "scratch") as nanny:
            await nanny.finished()

    for config in configs:
        begin(partial(keep_worker, config), lambda: 1)
    stack.push_async_callback(services.runs.close)
    begin(
        services.workers.tend, lambda: _STARTUP_POLL_SECONDS if services.absent_workers() else _MEMBERSHIP_POLL_SECONDS
    )
    begin(partial(services.runs.tend, services.placements.rebuild), lambda: BEAT_SECONDS)
    begin(partial(asyncio.to_thread, services.observations.flush), lambda: BEAT_SECONDS)
    begin(partial(asyncio.to_thread, services.upkeep.expire), lambda: _EXPIRY_SECONDS)
    return services


def _local_workers(settings: Settings) -> list[WorkerConfig]:
    """Replicas that share a scheduler need names that differ."""
    host = socket.gethostname()
    prefix = re.sub(r"[^A-Za-z0-9.-]", "-", f"{host}-{settings.port}") if settings.scheduler else "local"
    backends = {str(number): "numpy" for number in range(settings.workers)}
    backends |= {x.lower().replace(":", "-"): x for x in settings.extra_workers.replace(",", " ").split()}
    limits = settings.worker_threads, settings.max_run_bytes, settings.prepared_bytes
    return [WorkerConfig(f"{prefix}-{name}", host, x, *limits, shared=x == "numpy") for name, x in backends.items()]


async def _stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task], timeout=_STOP_SECONDS)


async def _repeat(chore: Callable[[], Awaitable[None]], pause_seconds: Callable[[], float]) -> None:
    while True:
        try:
            await chore()
        except (Unavailable, Unreachable) as outage:
            log.warning("%s", outage.detail)
        except Exception:
            log.exception("A background chore failed, and will be tried again.")
        await asyncio.sleep(pause_seconds())


def serve(settings: Settings, on_ready: Callable[[Services], None]) -> None:
    """Serves until a signal. `on_ready` runs in a thread once the local workers have joined."""
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=1024)
    except OSError as error:
        raise Invalid(f"Cannot listen on {settings.host}:{settings.port}: {error}. Try another --port.") from None
    app = create_app(settings)
    settings.url_file.write_text(settings.local_url + "\n")
    # Planning is plain Python. Handing the interpreter over often keeps other requests quick meanwhile.
    sys.setswitchinterval(0.001)
    # A large graph is a million small objects, which the collector would otherwise walk again and again.
    gc.freeze()
    gc.set_threshold(100_000, 20, 20)
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=5, timeout_keep_alive=75)
    _Server(config, lambda: _when_ready(app.state.services, on_ready)).run([listener])


def _when_ready(services: Services, on_ready: Callable[[Services], None]) -> None:
    give_up = time.monotonic() + 120
    while services.absent_workers() and time.monotonic() < give_up:
        time.sleep(_STARTUP_POLL_SECONDS)
    if absent := services.absent_workers():
        log.error("These local workers did not start: %s", ", ".join(absent))
    else:
        on_ready(services)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, after_startup: Callable[[], None]) -> None:
        super().__init__(config)
        self._after_startup = after_startup

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            threading.Thread(target=self._after_startup, daemon=True).start()

"""Wires a replica together, and starts and stops it."""

import asyncio
import contextlib
import gc
import logging
import socket
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import uvicorn
from fastapi import FastAPI

from app import __version__
from app.api import routes
from app.dispatch import launch
from app.dispatch.cluster import Cluster
from app.dispatch.messages import Assignment
from app.dispatch.tls import Authority
from app.errors import Invalid, Unavailable
from app.services.hub import Hub
from app.services.runs import BEAT_SECONDS
from app.settings import Settings
from app.store.database import Database
from app.store.files import Files

log = logging.getLogger(__name__)

_STARTUP_POLL_SECONDS = 0.1
_MEMBERSHIP_POLL_SECONDS = 0.5


def open_store(settings: Settings) -> tuple[Database, Files]:
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        files = Files(settings.files_url, settings.data_dir)
    except (OSError, ValueError, ImportError) as error:
        raise Invalid(f"The data folder or MUSTER_FILES_URL cannot be used: {error}") from None
    url = settings.database_url
    database = Database(url.get_secret_value()) if url else Database.in_folder(settings.data_dir)
    database.migrate()
    return database, files


def create_app(settings: Settings) -> FastAPI:
    """Migrates the store at once, so that a bad setting fails here. The cluster starts with the application."""
    database, files = open_store(settings)

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(database.close)
            app.state.hub = await _start(settings, database, files, stack)
            yield

    app = FastAPI(
        title="Muster",
        summary="A capability registry and placement service for fleets of CPUs, GPUs and NPUs",
        version=__version__,
        lifespan=lifespan,
        redoc_url=None,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
    )
    routes.install(app)
    return app


async def _start(settings: Settings, database: Database, files: Files, stack: contextlib.AsyncExitStack) -> Hub:
    credentials = Authority(settings.data_dir / "cluster").credentials("server")
    scheduler = await launch.start_scheduler(credentials)
    stack.push_async_callback(scheduler.close)
    cluster = Cluster(scheduler.address, credentials)
    await cluster.start()
    stack.push_async_callback(cluster.close)
    names = {f"local-{number}": "numpy" for number in range(settings.workers)}
    names |= {"local-" + x.lower().replace(":", "-"): x for x in settings.extra_workers.replace(",", " ").split()}
    limits = settings.worker_threads, settings.max_run_bytes, settings.prepared_bytes
    for name, backend in names.items():
        assignment = Assignment(name, socket.gethostname(), backend, *limits, shared=backend == "numpy")
        worker = launch.new_worker(cluster.scheduler, credentials, assignment, settings.data_dir / "scratch")
        stack.push_async_callback(worker.close)
        stack.callback(asyncio.ensure_future(worker.start()).cancel)
    hub = Hub(settings, database, files, cluster, names)
    hub.tokens.ensure_admin(settings)
    hub.runs.beat()
    stack.push_async_callback(hub.runs.close)
    chores = [
        _repeat(hub.workers.tend, lambda: _STARTUP_POLL_SECONDS if hub.absent_workers() else _MEMBERSHIP_POLL_SECONDS),
        _repeat(lambda: asyncio.to_thread(hub.observations.flush), lambda: BEAT_SECONDS),
        _repeat(lambda: hub.runs.tend(hub.placements.rebuild), lambda: BEAT_SECONDS),
    ]
    for chore in chores:
        stack.callback(asyncio.create_task(chore).cancel)
    return hub


async def _repeat(chore: Callable[[], Awaitable[None]], pause_seconds: Callable[[], float]) -> None:
    while True:
        try:
            await chore()
        except Unavailable as outage:
            log.warning("%s", outage.detail)
        except Exception:
            log.exception("A background chore failed, and will be tried again.")
        await asyncio.sleep(pause_seconds())


def serve(settings: Settings, on_ready: Callable[[Hub], None]) -> None:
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
    _Server(config, lambda: _when_ready(app.state.hub, on_ready)).run([listener])


def _when_ready(hub: Hub, on_ready: Callable[[Hub], None]) -> None:
    give_up = time.monotonic() + 120
    while hub.absent_workers() and time.monotonic() < give_up:
        time.sleep(_STARTUP_POLL_SECONDS)
    if absent := hub.absent_workers():
        log.error("These local workers did not start: %s", ", ".join(absent))
    else:
        on_ready(hub)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, after_startup: Callable[[], None]) -> None:
        super().__init__(config)
        self._after_startup = after_startup

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            threading.Thread(target=self._after_startup, daemon=True).start()

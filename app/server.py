"""Wires a replica together, and starts and stops it."""

import asyncio
import contextlib
import gc
import logging
import socket
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import filelock
from fastapi import FastAPI

from app import __version__
from app.api import routes
from app.api.connections import HttpServer
from app.backends.interface import BackendConfig
from app.base.names import as_name
from app.dashboard import routes as pages
from app.errors import Invalid, Unavailable, Unreachable
from app.measuring.agent import Agent
from app.measuring.measurer import Measurer
from app.measuring.registration import HostedCompiler, hosted_compilers
from app.schemas.agents import LONGEST_WAIT_SECONDS
from app.services.alerts.courier import LOOK_SECONDS
from app.services.container import Services
from app.services.devices import revocations
from app.services.devices.agents import CHECK_SECONDS, LocalSource
from app.services.runs.takeover import HEARTBEAT_SECONDS
from app.serving.cluster import transport as dask_transport
from app.serving.messages import Transport, WorkerConfig
from app.serving.pool import WorkerPool
from app.settings import Settings
from app.store.opening import open_store

log = logging.getLogger(__name__)

Connect = Callable[[Settings], contextlib.AbstractAsyncContextManager[Transport]]
Chore = Callable[[], Awaitable[None]]

_STARTUP_SECONDS = 120
_STARTUP_POLL_SECONDS = 0.1
_MEMBERSHIP_POLL_SECONDS = 0.5
_EXPIRY_SECONDS = 600
_DAY_SECONDS = 86_400
_STOP_SECONDS = 15
# More than cores, since these threads mostly wait for the store.
_THREADS = 32


def create_app(settings: Settings, connect: Connect = dask_transport.connect) -> FastAPI:
    """Migrates the store at once, so that a bad setting fails here. The workers start with the application."""
    database, files = open_store(settings)
    database.migrate()
    compilers = hosted_compilers(settings, _local_prefix(settings))

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(database.close)
            pool = WorkerPool(await stack.enter_async_context(connect(settings)))
            stack.callback(pool.close)
            local_workers = _local_workers(settings)
            app.state.services = Services(settings, database, files, pool, [config.name for config in local_workers])
            await _start(app.state.services, local_workers, compilers, stack)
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


def _local_prefix(settings: Settings) -> str:
    """Replicas that share a scheduler need names that differ."""
    return as_name(f"{socket.gethostname()}-{settings.port}".replace("_", "-")) if settings.scheduler else "local"


def _local_workers(settings: Settings) -> list[WorkerConfig]:
    prefix = _local_prefix(settings)
    backends = {str(number): "numpy" for number in range(settings.workers)}
    backends |= {as_name(name.lower()): name for name in settings.extra_workers.replace(",", " ").split()}
    return [
        WorkerConfig.of(settings, f"{prefix}-{suffix}", BackendConfig.of(settings, backend))
        for suffix, backend in backends.items()
    ]


async def _start(
    services: Services,
    local_workers: Sequence[WorkerConfig],
    compilers: Sequence[HostedCompiler],
    stack: contextlib.AsyncExitStack,
) -> None:
    """Starts the background work. The stack stops it in the reverse order."""

    def repeat(chore: Chore, pause_seconds: Callable[[], float], first_pause_seconds: float = 0) -> None:
        stack.push_async_callback(_stop, asyncio.create_task(_repeat(chore, pause_seconds, first_pause_seconds)))

    def membership_pause_seconds() -> float:
        return _STARTUP_POLL_SECONDS if services.absent_workers() else _MEMBERSHIP_POLL_SECONDS

    def source_for(device: str) -> LocalSource:
        return LocalSource(device, services.agents, services.assignments, services.waiting_room)

    def keep_running(agent: Agent) -> None:
        # An agent never gives its thread back, so it must not take one of those that serve requests.
        thread = ThreadPoolExecutor(1, "agent")
        stack.callback(thread.shutdown, wait=False)
        stack.callback(agent.stopping.set)
        repeat(partial(asyncio.get_running_loop().run_in_executor, thread, agent.run), lambda: 1)

    await asyncio.to_thread(services.tokens.ensure_admin, services.settings)
    await services.takeover.beat()
    for config in local_workers:
        repeat(partial(services.pool.transport.run_local_worker, config), lambda: 1)
        measurer = Measurer.of(services.settings, config.backend)
        keep_running(Agent(source_for(config.name), measurer, registers=False))
    for compiler in compilers:
        source = source_for(compiler.name)
        agent = Agent(source, compiler.measurer, compiler.registration.host)
        await asyncio.to_thread(agent.register, compiler.registration)
        services.local_compilers.append(compiler.name)
        repeat(source.show_life, lambda: LONGEST_WAIT_SECONDS)
        keep_running(agent)
    stack.callback(services.waiting_room.close)
    repeat(services.waiting_room.look_for_work, lambda: 0.05)
    repeat(services.agents.check, lambda: CHECK_SECONDS)
    stack.push_async_callback(services.takeover.leave)
    await services.revocations.enforce()
    repeat(services.revocations.enforce, lambda: revocations.LOOK_SECONDS)
    repeat(services.workers.follow_heartbeats, membership_pause_seconds)
    repeat(services.takeover.beat, lambda: HEARTBEAT_SECONDS)
    repeat(partial(asyncio.to_thread, services.observations.flush), lambda: HEARTBEAT_SECONDS)
    repeat(partial(asyncio.to_thread, services.upkeep.expire), lambda: _EXPIRY_SECONDS)
    # It reads every measurement, so it first waits for the start to be over.
    repeat(partial(asyncio.to_thread, services.upkeep.remove_unused_repeats), lambda: _DAY_SECONDS, _EXPIRY_SECONDS)
    repeat(partial(asyncio.to_thread, services.budget.enforce), lambda: _EXPIRY_SECONDS)
    repeat(partial(asyncio.to_thread, services.budget.enforce_if_due), lambda: 1)
    repeat(partial(asyncio.to_thread, services.worker_watch.announce_overdue), lambda: LOOK_SECONDS)
    stack.push_async_callback(asyncio.to_thread, services.courier.close)
    repeat(partial(asyncio.to_thread, services.courier.dispatch), lambda: LOOK_SECONDS)


async def _stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task], timeout=_STOP_SECONDS)


async def _repeat(chore: Chore, pause_seconds: Callable[[], float], first_pause_seconds: float) -> None:
    await asyncio.sleep(first_pause_seconds)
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
    # Planning holds the GIL for long. Switching threads often keeps other requests quick meanwhile.
    sys.setswitchinterval(0.001)
    # A large graph is a million small objects, which the collector would otherwise walk again and again.
    gc.freeze()
    gc.set_threshold(100_000, 20, 20)
    server = HttpServer(
        app,
        on_started=threading.Thread(target=lambda: _when_ready(app.state.services, on_ready), daemon=True).start,
        # Each idle agent has an open request, which would hold up the stop.
        on_stopping=lambda: app.state.services.waiting_room.close(),
    )
    with _published_address(settings):
        server.run([listener])


@contextlib.contextmanager
def _published_address(settings: Settings) -> Iterator[None]:
    """Tells the CLI on this machine where the server is, unless another live server uses the same data folder."""
    with settings.url_file.open("a+") as file:
        if filelock.lock_descriptor(file.fileno(), blocking=False):
            file.truncate(0)
            print(settings.local_url, file=file, flush=True)
        else:
            log.warning(
                "Another server uses this data folder. Set MUSTER_URL=%s to reach this one.", settings.local_url
            )
        yield


def _when_ready(services: Services, on_ready: Callable[[Services], None]) -> None:
    give_up = time.monotonic() + _STARTUP_SECONDS
    while services.absent_workers() and time.monotonic() < give_up:
        time.sleep(_STARTUP_POLL_SECONDS)
    if absent := services.absent_workers():
        log.error("These local workers did not start: %s", ", ".join(absent))
    else:
        on_ready(services)

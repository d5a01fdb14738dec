"""The processes that join a server, `muster agent`, `worker` and `scheduler`, and `muster agents`."""

import asyncio
import contextlib
import signal
import threading
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from app.backends.interface import BackendConfig
from app.base.extras import require_worker
from app.base.names import as_name
from app.cli.common.files import parse_pairs
from app.cli.common.output import AsJson, connect, print_list, say
from app.cli.fleet.probe import DEFAULT_SECONDS, Backend, Host, Options, Url, Vary, backend_config, device_name, measure
from app.cli.fleet.together import run_in_threads, serve_until_signal
from app.errors import Invalid

if TYPE_CHECKING:
    from app.capability.document import Capabilities
    from app.cli.doctor.runtimes import Working
    from app.schemas.agents import AgentRegistration, Assignment
    from app.schemas.measurements import Result

AUTO = "auto"
_LAST_PORT = 65535


def agent(
    name: Annotated[str | None, typer.Option(help="Of its device. [default: HOST-BACKEND]")] = None,
    backend: Backend = "numpy",
    option: Options = None,
    vary: Vary = None,
    host: Host = None,
    label: Annotated[list[str] | None, typer.Option(help="KEY=VALUE for the device. May be repeated.")] = None,
    once: Annotated[bool, typer.Option("--once", help="Exit when nothing is left to measure.")] = False,
    url: Url = None,
    token: Annotated[str | None, typer.Option(help="With the agent role. [default: MUSTER_TOKEN]")] = None,
) -> None:
    """Register a device, and measure what is wanted of it. It only dials out."""
    from app.base import logs
    from app.client import Client
    from app.measuring.agent import Agent
    from app.measuring.http_source import HttpSource
    from app.measuring.measurer import Measurer
    from app.settings import Settings

    settings = Settings.load()
    logs.configure(settings.log_level)
    labels = parse_pairs(label, "--label", "lab=east")
    config = backend_config(backend, option, vary)
    # A stop by systemd then unwinds as Ctrl-C does, which ends the measurement's process.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Client(url, token) as client, contextlib.suppress(KeyboardInterrupt):

        def run(device: str, config: BackendConfig, prefix: str = "") -> None:
            Agent(
                HttpSource(client, device),
                Measurer.of(settings, config),
                host=host,
                labels=labels,
                once=once,
                on_registered=partial(_say_ready, device),
                on_result=partial(_say_result, prefix=prefix),
            ).run()

        if config.family == AUTO:
            found = _found_here(name, host, config, must_compute=False)
            run_in_threads({device: partial(run, device, x.config, f"{device}: ") for device, x in found.items()})
        else:
            run(_checked_name(name, host, config), config)


def _checked_name(name: str | None, host: str | None, config: BackendConfig) -> str:
    from app.cli.fleet.varied import require_working_values

    device = device_name(name, host, config.name)
    require_working_values(config)
    return device


def _found_here(name: str | None, host: str | None, shared: BackendConfig, must_compute: bool) -> "dict[str, Working]":
    """By their devices' names."""
    from app.cli.fleet.auto import working_backends

    def name_for(backend: str) -> str:
        return device_name(name and f"{name}-{as_name(backend.lower())}", host, backend)

    name_for(AUTO)  # It refuses a bad name before the trials.
    return {name_for(x.config.name): x for x in working_backends(shared, must_compute)}


def _say_ready(name: str, device: "AgentRegistration") -> None:
    meter = f". Its meter is {device.meter.label}." if device.meter else ""
    say(f"{name} is ready: {device.product}, {device.driver_version}{meter}")


def _say_result(assignment: "Assignment", result: "Result", prefix: str = "") -> None:
    from app.reports.measurements import time_of

    if result.error:
        outcome = f"{result.status}. {result.error.detail}"
    else:
        outcome = time_of(result) if result.latency or result.accelerator_us else result.status
    model = f"{assignment.model}@{assignment.model_version}" if assignment.model else "A draft"
    # `say` would escape the line breaks in a tool's output.
    first, *rest = f"{prefix}{model}: {outcome}".split("\n")
    say(first)
    for line in rest:
        say(f"  {line}")


def agents(as_json: AsJson = False) -> None:
    """List agents, with when each was last seen."""
    with connect() as client:
        found = list(client.agents())
    rows = (
        (x.device, "online" if x.online else "OFFLINE", f"{x.last_seen_at:%Y-%m-%d %H:%M:%S}", x.backend, x.version)
        for x in found
    )
    empty = "No agents. Attach a device with: muster agent --name NAME --backend litert"
    print_list(as_json, found, ("Device", "Status", "Last seen (UTC)", "Back end", "Muster"), rows, empty)


def worker(
    url: Url = None,
    token: Annotated[str | None, typer.Option(help="With the worker role. [default: MUSTER_TOKEN]")] = None,
    name: Annotated[str | None, typer.Option(help="Of the worker and its device. [default: HOST-BACKEND]")] = None,
    backend: Backend = "numpy",
    option: Options = None,
    vary: Vary = None,
    host: Host = None,
    listen: Annotated[str | None, typer.Option(help="The address at which the server can reach this machine.")] = None,
    port: Annotated[int, typer.Option(min=0, max=_LAST_PORT, help="The port that the server calls; 0 for any.")] = 0,
    shared: Annotated[bool, typer.Option(help="With numpy, also imitate devices that have no worker.")] = True,
    quick: Annotated[bool, typer.Option("--quick", help="Measure for a second instead of running a probe.")] = False,
) -> None:
    """Probe this machine, join a server and take work. SIGTERM lets the current step finish."""
    require_worker()
    from app.backends.table import open_backend
    from app.base import logs
    from app.client import Client
    from app.measuring.agent import Agent
    from app.measuring.http_source import HttpSource
    from app.measuring.measurer import Measurer
    from app.serving.cluster.remote import RemoteWorker
    from app.serving.messages import WorkerConfig
    from app.settings import Settings

    settings = Settings.load()
    logs.configure(settings.log_level)
    chosen = backend_config(backend, option, vary)
    if chosen.family == AUTO:
        found = _found_here(name, host, chosen, must_compute=True)
        devices = {device: (x.config, x.hardware) for device, x in found.items()}
    else:
        devices = {_checked_name(name, host, chosen): (chosen, open_backend(chosen).hardware)}
    if port + len(devices) - 1 > _LAST_PORT:
        raise Invalid(f"Each of the {len(devices)} workers needs a port, from --port on. Give a lower one.")
    probing, stopping = threading.Lock(), threading.Event()

    def probe_in_turn(config: BackendConfig) -> "Capabilities":
        with probing:
            return measure(config, DEFAULT_SECONDS, stopping)

    with Client(url, token) as client:
        runs = {}
        for index, (device, (config, hardware)) in enumerate(devices.items()):
            agent = Agent(HttpSource(client, device), Measurer.of(settings, config), registers=False)
            threading.Thread(target=agent.run_beside_worker, daemon=True).start()
            own = WorkerConfig.of(settings, device, config, shared, host)
            probe = None if quick else partial(probe_in_turn, config)
            own_port = port + index if port else 0
            runs[device] = RemoteWorker(client, own, hardware, settings.scratch_dir, listen, own_port, probe).serve
        asyncio.run(serve_until_signal(runs, stopping))


def scheduler(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=_LAST_PORT)] = 8471,
) -> None:
    """Run the Dask scheduler that several replicas share. It needs their MUSTER_CLUSTER_DIR."""
    require_worker()
    from app.base import logs
    from app.serving.cluster import launch
    from app.serving.cluster.tls import Authority
    from app.settings import Settings

    settings = Settings.load()
    logs.configure(settings.log_level)
    asyncio.run(launch.serve_scheduler(Authority(settings.authority_dir).credentials("scheduler"), host, port))

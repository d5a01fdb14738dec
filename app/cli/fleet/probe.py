"""`muster probe`."""

import csv
import json
import re
import socket
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.backends.interface import BackendConfig
from app.backends.table import implementation_of, is_probe_only, open_backend, usage
from app.base.names import NAME_PATTERN, NAME_RULE, as_name, marked
from app.cli.common.files import check_writable, file_errors
from app.cli.common.output import console, say
from app.errors import Cancelled, Invalid

if TYPE_CHECKING:
    from app.capability.document import Capabilities

Backend = Annotated[
    str,
    typer.Option(help=f"One of: {usage()}. opencl is only for a probe; auto, for an agent or a worker."),
]
Options = Annotated[
    list[str] | None, typer.Option(help="KEY=VALUE for the back end, as in threads=4. May be repeated.")
]
Vary = Annotated[
    list[str] | None,
    typer.Option(
        help="Offers variants to `muster tune`, as in threads=1,2,4. The first is the default. May be repeated."
    ),
]
Host = Annotated[
    str | None,
    typer.Option(help="The machine that the device is in. [default: its current host, or this machine's name]"),
]
Url = Annotated[str | None, typer.Option(help="The server. [default: MUSTER_URL]")]
Seconds = Annotated[float, typer.Option(min=1, help="How long to measure. At least three rounds are always run.")]
DEFAULT_SECONDS = 45


def device_name(given: str | None, host: str | None, backend: str) -> str:
    if given and not re.fullmatch(NAME_PATTERN, given):
        raise Invalid(f"'{given}' cannot be a device's name. A name has {NAME_RULE}.")
    machine = host or socket.gethostname()
    name = as_name(f"{machine}-{backend}".lower(), 120)
    return given or (name if machine.isascii() else marked(name, machine))


def backend_config(backend: str, options: list[str] | None, vary: list[str] | None = None) -> BackendConfig:
    from app.settings import Settings

    listed = _pairs(vary, "--vary threads=1,2,4")
    # A value with a comma of its own is quoted, as in CSV.
    varied = {key: [x.strip() for x in next(csv.reader([text]))] for key, text in listed.items()}
    return BackendConfig.of(Settings.load(), backend, _pairs(options, "--option threads=4"), varied)


def _pairs(arguments: list[str] | None, example: str) -> dict[str, str]:
    found = {}
    for argument in arguments or ():
        # A value may hold signs of its own, as a command line does.
        key, sign, value = argument.partition("=")
        if not sign or not key.strip():
            raise Invalid(f"{example.split()[0]} takes KEY=VALUE, as in {example}; not '{argument}'.")
        found[key.strip()] = value.strip()
    return found


def measure(backend: BackendConfig, seconds: float, stopping: threading.Event | None = None) -> "Capabilities":
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    run_probe = _probe_for(backend)
    with Progress(BarColumn(), TimeElapsedColumn(), "{task.description}", console=console(True), transient=True) as bar:
        task = bar.add_task("Starting", total=1)

        def on_progress(stage: str, done: float) -> None:
            if stopping and stopping.is_set():
                raise Cancelled("The probe was stopped.")
            bar.update(task, description=stage, completed=done)

        return run_probe(seconds, on_progress)


def _probe_for(backend: BackendConfig) -> Callable[..., "Capabilities"]:
    if is_probe_only(backend):
        opener = partial(implementation_of(backend), backend)  # This names a missing extra, so it comes first.
        from app.measuring.probe.opencl.full import probe as probe_opencl

        return partial(probe_opencl, opener, sensors=backend.sensors)
    from app.measuring.probe.full import probe

    return partial(probe, partial(open_backend, backend), sensors=backend.sensors)


def _summary(document: "Capabilities") -> str:
    if document.operations is None and document.runtime is None:
        return f"{len(document.operand_performance)} types timed, with launches and transfers"
    if document.operations is None:
        return f"{len(document.operand_performance)} types timed. Only `muster bench` can tell which models it runs"
    rules = document.operations.values()
    counts = f"{sum(bool(x.verified) for x in rules)} operators verified, {sum(bool(x.wrong) for x in rules)} wrong"
    return f"{counts}, {len(document.timings or ())} timings"


def probe(
    backend: Backend = "numpy",
    option: Options = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="[default: standard output]")] = None,
    seconds: Seconds = DEFAULT_SECONDS,
) -> None:
    """Measure this machine and write a capability document."""
    if output:
        check_writable(output)
    config = backend_config(backend, option)
    document = measure(config, seconds)
    if is_probe_only(config):
        for subject, finding in (document.details or {}).items():
            say(f"{subject}: {finding}", stderr=True)
    text = json.dumps(document.to_json(), indent=1) + "\n"
    if output is None:
        print(text, end="")
        return
    with file_errors(output):
        output.write_text(text)
    say(f"Wrote {output}: {_summary(document)}.", stderr=True)
    say(f"Send it with: muster upload NAME {output}", stderr=True)

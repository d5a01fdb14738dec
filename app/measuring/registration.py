"""What a device says of itself when it is attached. The vendor's library is asked in a process of its own."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from app import __version__
from app.backends.interface import BackendConfig, SensorOptions
from app.base.names import NAME_PATTERN, NAME_RULE, as_name
from app.errors import Invalid, NotRunnable
from app.measuring.isolation import ChildLost, run_isolated
from app.measuring.measure import OpenBackend
from app.measuring.measurer import Measurer
from app.measuring.probe.description import description_of
from app.measuring.sensors.choice import Sensors
from app.schemas.agents import AgentRegistration
from app.settings import Settings


def registration_of(measurer: Measurer, host: str | None, labels: Mapping[str, str]) -> AgentRegistration:
    try:
        registration = next(run_isolated(partial(_description, measurer.opener, measurer.sensors), measurer.limits))
    except ChildLost as lost:
        raise NotRunnable(f"The back end cannot start. {lost.detail}") from None
    return registration.model_copy(update={"host": host, "labels": dict(labels)})


def _description(opener: OpenBackend, sensor_options: SensorOptions) -> Iterator[AgentRegistration]:
    backend = opener()
    backend.check_options()
    document = description_of(backend)
    sensors = Sensors(backend, sensor_options)
    sensors.thermometer()
    meter = sensors.meter()
    yield AgentRegistration(
        version=__version__,
        backend=backend.name,
        type=backend.hardware.type,
        product=backend.hardware.product,
        driver_version=backend.hardware.driver_version,
        formats=document.runtime.formats if document.runtime else None,
        details=document.details or {},
        machine=backend.machine,
        speed=document.speed,
        meter=meter.info() if meter else None,
    )


@dataclass(frozen=True)
class HostedCompiler:
    """A compiler that the server runs itself. It has no worker, so it is on record as an agent."""

    name: str
    measurer: Measurer
    registration: AgentRegistration


def hosted_compilers(settings: Settings, prefix: str) -> list[HostedCompiler]:
    """Reads MUSTER_COMPILERS. Each compiler is tried, so that a bad option stops the server as it starts."""
    devices = [_hosted_compiler(settings, prefix, entry) for entry in settings.compilers.split(";") if entry.strip()]
    names = [device.name for device in devices]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise Invalid(f"Two compilers are named '{repeated}'. Give one of them name=NAME.")
    return devices


def _hosted_compiler(settings: Settings, prefix: str, entry: str) -> HostedCompiler:
    try:
        backend, *pairs = shlex.split(entry)
        options = dict(pair.split("=", 1) for pair in pairs)
    except ValueError:
        example = "vela:ethos-u55-128 host=board sram-bytes=256KiB"
        raise Invalid(f"A compiler is a back end and KEY=VALUE pairs, as in '{example}'; not '{entry}'.") from None
    name = options.pop("name", as_name(f"{prefix}-{backend}".lower()))
    if not re.fullmatch(NAME_PATTERN, name):
        raise Invalid(f"'{name}' cannot be a device's name. A name has {NAME_RULE}.")
    host = options.pop("host", None)
    measurer = Measurer.of(settings, BackendConfig.of(settings, backend, options))
    registration = registration_of(measurer, host, labels={})
    if "compiler" not in registration.details:
        raise Invalid(
            f"{backend} is no compiler here. Put it in MUSTER_EXTRA_WORKERS, or attach it with `muster agent`."
        )
    return HostedCompiler(name, measurer, registration)

"""What a device is registered with, and the compilers that a server attaches itself."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from app.backends.interface import BackendConfig
from app.base.names import NAME_PATTERN, NAME_RULE, as_name
from app.errors import Invalid
from app.measuring.measurer import Measurer
from app.schemas.agents import AgentRegistration
from app.settings import Settings


def registration_of(measurer: Measurer, host: str | None, labels: Mapping[str, str]) -> AgentRegistration:
    return measurer.describe(host).model_copy(update={"labels": dict(labels)})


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

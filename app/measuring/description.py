"""What a device says of itself. It asks the vendor's library, so it runs in a process of its own."""

from collections.abc import Iterator

from app import __version__
from app.backends.interface import BackendConfig
from app.backends.table import offer_of
from app.measuring.locks import Claim, claims_of
from app.measuring.measure import OpenBackend
from app.measuring.probe.description import description_of
from app.measuring.sensors.choice import Sensors
from app.schemas.agents import AgentRegistration


def describe(
    opener: OpenBackend, config: BackendConfig, host: str | None
) -> Iterator[tuple[AgentRegistration, list[Claim]]]:
    backend = opener(config)
    backend.check_options()
    document = description_of(backend)
    sensors = Sensors(backend, config.sensors)
    sensors.thermometer()
    meter = sensors.meter()
    registration = AgentRegistration(
        version=__version__,
        backend=backend.name,
        type=backend.hardware.type,
        product=backend.hardware.product,
        driver_version=backend.hardware.driver_version,
        formats=document.runtime.formats if document.runtime else None,
        details=document.details or {},
        machine=backend.machine,
        speed=document.speed,
        variants=offer_of(backend, config),
        meter=meter.info() if meter else None,
        host=host,
    )
    yield registration, claims_of(backend, host)

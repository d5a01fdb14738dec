"""The power that a device draws under a probe's work, by the meter that its benchmarks use."""

from collections.abc import Callable
from typing import Any

from app.backends.interface import Backend, SensorOptions
from app.capability.document import Source
from app.errors import MusterError
from app.graph.work import REFERENCE_WATTS
from app.measuring.probe.sandbox import Sandbox
from app.measuring.sensors.choice import Sensors
from app.measuring.sensors.instruments import Instruments

AUTOMATIC = SensorOptions()
_LIMIT_SECONDS = 120
# Given the back end, it returns the call to repeat. It must pickle.
Load = Callable[[Any], Callable[[], object]]


def energy_per_time(sandbox: Sandbox, sensors: SensorOptions, load: Load) -> tuple[float, Source]:
    """As a ratio to the reference CPU's. Without a meter, energy is taken to follow time."""
    try:
        watts = sandbox.call_within(_LIMIT_SECONDS, _watts, sensors, load)
    except MusterError:
        watts = None
    return (watts / REFERENCE_WATTS, Source.MEASURED) if watts else (1, Source.ESTIMATED)


def _watts(backend: Backend, sensors: SensorOptions, load: Load) -> float | None:
    instruments = Instruments(Sensors(backend, sensors))
    instruments.measure_idle()
    return instruments.measure_loop(load(backend)) if instruments.has_meter else None

"""What a meter and a thermometer are."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import NamedTuple

from app.schemas.measurements import MeterInfo


class SensorFault(Exception):
    """It gives no usable reading now. The text says why."""


class Reading(NamedTuple):
    value: float
    # True for a rising count of joules. Otherwise the value holds at this moment: watts, or degrees Celsius.
    is_count: bool = False


# It goes on, at the sensor's own pace, until it is closed or raises SensorFault.
Readings = Generator[Reading, None, None]
Thermometer = Callable[[], Readings]


@dataclass(frozen=True)
class Meter:
    name: str
    # A GPU's own counter and a wall plug cover different things.
    covers: str
    readings: Callable[[], Readings]

    def info(self, problem: str | None = None) -> MeterInfo:
        return MeterInfo(name=self.name, covers=self.covers[:2000], problem=problem and problem[:2000])

"""Temperatures in Linux's files: thermal zones, hwmon, and a phone's battery."""

import re
from collections.abc import Sequence
from functools import partial

from app.measuring.sensors.files import SensorFiles, Survey, beside, number_in
from app.measuring.sensors.interface import Reading, Readings, Thermometer

_ZONES = "/sys/class/thermal/thermal_zone*"
_CHIPS = "/sys/class/hwmon/hwmon*"
_BATTERY = "/sys/class/power_supply/battery/temp"
PATTERNS = (f"{_ZONES}/type", f"{_ZONES}/temp", f"{_CHIPS}/name", _BATTERY)
# Qualcomm's zones with "trip" in their names hold a limit, not a temperature.
_ZONE_OF_A_CHIP = re.compile(r"(?!.*trip).*(cpu|gpu|npu|tpu|soc|pkg|big|little)", re.IGNORECASE)
_PROCESSOR_DRIVERS = ("coretemp", "k10temp")
# A zone that is switched off reads as far outside this, in thousandths of a degree.
_LIKELY = range(1000, 150_000)
_PAUSE_SECONDS = 0.5


def find(files: SensorFiles, survey: Survey) -> Thermometer | None:
    """The hottest part of the chip, or else the battery."""
    kinds = survey.matching(f"{_ZONES}/type").items()
    zones = [beside(path, "temp") for path, kind in kinds if _ZONE_OF_A_CHIP.match(kind)]
    paths = [path for path in zones if survey.get(path, "").isdigit() and int(survey[path]) in _LIKELY]
    drivers = survey.matching(f"{_CHIPS}/name").items()
    paths = paths or [beside(path, "temp1_input") for path, name in drivers if name in _PROCESSOR_DRIVERS]
    paths = paths or ([_BATTERY] if survey.get(_BATTERY) else [])
    return at(files, paths) if paths else None


def at(files: SensorFiles, paths: Sequence[str]) -> Thermometer:
    return partial(_readings, files, paths)


def _readings(files: SensorFiles, paths: Sequence[str]) -> Readings:
    steps_in_a_degree = [10 if "/power_supply/" in path else 1000 for path in paths]
    for lines in files.watch(paths, _PAUSE_SECONDS):
        yield Reading(max(number_in(line) / steps for line, steps in zip(lines, steps_in_a_degree, strict=True)))

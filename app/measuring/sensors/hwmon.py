"""Linux's hwmon: the rails of a Jetson or another board, and the sensors of AMD's and Intel's graphics cards."""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from app.errors import Invalid
from app.measuring.sensors.files import SensorFiles, Survey, beside, name_of, number_in
from app.measuring.sensors.interface import Meter, Reading, Readings

FILE_NAME = re.compile(r"(energy|power|curr)(\d+)_(?:input|average)")
_CHIPS = "/sys/class/hwmon/hwmon*"
PATTERNS = tuple(
    f"{_CHIPS}/{name}" for name in ("name", "in*_label", "power1_average", "power1_input", "energy1_input")
)
# Rails that together feed a whole module. The others lie behind these, and would count twice.
_WHOLE_MODULES = (
    ("VDD_IN",),
    ("POM_5V_IN",),
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),
    ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"),
)
# By a graphics driver's name, words in the names of its products.
_CARDS = {"amdgpu": ("amd", "radeon"), "i915": ("intel",), "xe": ("intel",)}
_PAUSE_SECONDS = 0.05


class _Channel(NamedTuple):
    # Their values' product is in millionths of a joule or a watt. A current is in mA, and its voltage in mV.
    paths: tuple[str, ...]
    is_count: bool


def find_rails(files: SensorFiles, survey: Survey) -> Meter | None:
    labels = survey.matching(f"{_CHIPS}/in*_label").items()
    currents = {label: re.sub(r"/in(\d+)_label$", r"/curr\1_input", path) for path, label in labels}
    for rails in _WHOLE_MODULES:
        if all(rail in currents for rail in rails):
            return _meter(files, [currents[rail] for rail in rails], f"the whole module ({', '.join(rails)})")
    return None


def find_card(files: SensorFiles, survey: Survey, product: str) -> Meter | None:
    """With two cards of one maker, nothing tells which is in use."""
    drivers = survey.matching(f"{_CHIPS}/name").items()
    chips = [path for path, name in drivers if any(word in product.lower() for word in _CARDS.get(name, ()))]
    if len(chips) != 1:
        return None
    offered = (beside(chips[0], name) for name in ("energy1_input", "power1_input", "power1_average"))
    path = next((path for path in offered if path in survey), None)
    return _meter(files, [path], "the GPU") if path else None


def at(files: SensorFiles, paths: Sequence[str]) -> Meter:
    return _meter(files, paths, f"what {' and '.join(paths)} measures")


def _meter(files: SensorFiles, paths: Sequence[str], covers: str) -> Meter:
    channels = list(map(_channel, paths))
    if len({channel.is_count for channel in channels}) > 1:
        raise Invalid("The option 'meter' mixes files of energy with files of power. Give only one kind.")
    return Meter("hwmon", covers, partial(_readings, files, channels))


def _channel(path: str) -> _Channel:
    parts = FILE_NAME.fullmatch(name_of(path))
    assert parts
    kind, number = parts.groups()
    return _Channel((path, beside(path, f"in{number}_input")) if kind == "curr" else (path,), kind == "energy")


def _readings(files: SensorFiles, channels: Sequence[_Channel]) -> Readings:
    paths = [path for channel in channels for path in channel.paths]
    for lines in files.watch(paths, _PAUSE_SECONDS):
        values = dict(zip(paths, map(number_in, lines), strict=True))
        millionths = sum(math.prod(values[path] for path in channel.paths) for channel in channels)
        yield Reading(millionths / 1e6, channels[0].is_count)

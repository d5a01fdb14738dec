"""The fuel gauge of a phone's battery. It tells what the phone draws only while nothing else feeds it."""

from functools import partial

from app.measuring.sensors.files import SensorFiles, beside, number_in
from app.measuring.sensors.interface import Meter, Reading, Readings, SensorFault

FILE_NAME = "current_now"
ANDROID_PATH = f"/sys/class/power_supply/battery/{FILE_NAME}"
_CHARGERS = ("usb", "ac", "dc", "wireless", "AC")
# Linux asks for µA and µV, and some makers give mA or mV. A phone that is awake draws over 10 mA and under 10 A.
_LEAST_IN_MILLIONTHS = 10_000
_PAUSE_SECONDS = 0.25


def at(files: SensorFiles, path: str) -> Meter:
    return Meter("battery", "the whole device, with its screen and radios", partial(_readings, files, path))


def _readings(files: SensorFiles, path: str) -> Readings:
    chargers = files.survey(*(beside(path, f"../{name}/online") for name in _CHARGERS))
    plugs = [plug for plug, state in chargers.items() if state]
    paths = [path, beside(path, "voltage_now"), beside(path, "status"), *plugs]
    for current, voltage, status, *plugged in files.watch(paths, _PAUSE_SECONDS):
        # A weak charger leaves the battery discharging, and still gives some of the power.
        if status != "Discharging" or any(state != "0" for state in plugged):
            raise SensorFault(
                "The device is charging or plugged in, so its battery does not show what it draws. "
                "Unplug it, and use adb over Wi-Fi."
            )
        yield Reading(_in_whole_units(current) * _in_whole_units(voltage))


def _in_whole_units(text: str) -> float:
    """Makers also differ in the sign of a current that leaves the battery."""
    value = abs(number_in(text))
    return value / (1e6 if value >= _LEAST_IN_MILLIONTHS else 1e3)

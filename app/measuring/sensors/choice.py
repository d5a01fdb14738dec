"""Chooses a device's meter and thermometer, as its options say or by what covers it."""

import re
from dataclasses import replace
from functools import cached_property

from app.backends.interface import BaseBackend, SensorOptions
from app.backends.tools.options import program_in
from app.errors import Invalid
from app.measuring.sensors import battery, command, hwmon, nvml, powercap, thermal
from app.measuring.sensors.files import FilesOverShell, LocalFiles, SensorFiles, Survey, name_of
from app.measuring.sensors.interface import Meter, Thermometer

_NVML = re.compile(r"nvml(?::([0-9]{1,3}))?", re.IGNORECASE)


class Sensors:
    """Each method raises Invalid if its option names something that is not there."""

    def __init__(self, backend: BaseBackend, options: SensorOptions, files: SensorFiles | None = None) -> None:
        self._backend = backend
        self._options = options
        self._files = files or (FilesOverShell(backend.link) if backend.link else LocalFiles())
        # A command's device could be anywhere, and a compiler has none.
        self._is_local = backend.is_local
        self._is_in_reach = self._is_local or backend.link is not None

    @cached_property
    def _survey(self) -> Survey:
        return self._files.survey(*dict.fromkeys((*powercap.PATTERNS, *hwmon.PATTERNS, *thermal.PATTERNS)))

    @cached_property
    def _card(self) -> nvml.Card | None:
        if named := _NVML.fullmatch(self._options.meter):
            return nvml.card_numbered(int(named[1] or 0))
        return nvml.card_of(self._backend.hardware) if self._is_local else None

    def meter(self) -> Meter | None:
        meter = self._chosen_meter()
        return replace(meter, covers=self._options.meter_covers) if meter and self._options.meter_covers else meter

    def _chosen_meter(self) -> Meter | None:
        choice = self._options.meter
        if self._options.meter_command:
            return command.of(program_in("meter-command", self._options.meter_command))
        if choice.lower() == "none":
            return None
        if choice.lower() == "auto":
            return self._covering_meter() if self._is_in_reach else None
        if _NVML.fullmatch(choice):
            return nvml.meter_of(self._card)
        return self._meter_at(choice.split(","))

    def _covering_meter(self) -> Meter | None:
        """A processor's counter says nothing of a card or an NPU beside it."""
        hardware = self._backend.hardware
        if self._backend.name == "adb":
            return battery.at(self._files, battery.ANDROID_PATH)
        if rails := hwmon.find_rails(self._files, self._survey):
            return rails
        if hardware.type == "CPU" or hardware.is_software:
            return powercap.find(self._files, self._survey)
        if self._card is not None:
            return nvml.meter_of(self._card)
        return hwmon.find_card(self._files, self._survey, hardware.product) if hardware.type == "GPU" else None

    def _meter_at(self, paths: list[str]) -> Meter:
        names = list(map(name_of, paths))
        if all(name == powercap.FILE_NAME for name in names):
            return powercap.at(self._files, self._existing("meter", paths))
        if all(map(hwmon.FILE_NAME.fullmatch, names)):
            return hwmon.at(self._files, self._existing("meter", paths))
        if names == [battery.FILE_NAME]:
            return battery.at(self._files, *self._existing("meter", paths))
        raise Invalid(
            "The option 'meter' is auto, none, nvml, or the path of a file named like energy_uj, energy1_input, "
            f"power1_input, curr1_input or current_now; not '{self._options.meter}'. "
            "For a program, use 'meter-command'."
        )

    def thermometer(self) -> Thermometer | None:
        choice = self._options.thermometer
        if choice.lower() == "none":
            return None
        if choice.lower() != "auto":
            return thermal.at(self._files, self._existing("thermometer", choice.split(",")))
        if self._card is not None:
            return nvml.thermometer_of(self._card)
        return thermal.find(self._files, self._survey) if self._is_in_reach else None

    def _existing(self, option: str, paths: list[str]) -> list[str]:
        """A star stands for a number that may change with each boot, as in hwmon*."""
        survey = self._files.survey(*paths)
        for path in paths:
            if path not in survey and not survey.matching(path):
                where = self._backend.link.target if self._backend.link else "this machine"
                raise Invalid(f"The option '{option}' names {path}, which is no file on {where}.")
        return sorted(survey)

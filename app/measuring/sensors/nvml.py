"""The energy counter and the thermometer of an NVIDIA card."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import pynvml

from app.backends.interface import Hardware
from app.errors import Invalid
from app.measuring.sensors.interface import Meter, Reading, Readings, SensorFault, Thermometer

# NVML's handle.
Card = Any

# The counter ticks ten times a second, and reading it takes some milliseconds.
_PAUSE_SECONDS = 0.02
_THERMOMETER_PAUSE_SECONDS = 0.5


def card_of(hardware: Hardware) -> Card | None:
    """None without NVIDIA's driver, or if nothing tells which of several cards it is."""
    if hardware.type != "GPU":
        return None
    try:
        pynvml.nvmlInit()
        if hardware.pci_bus_id:
            return pynvml.nvmlDeviceGetHandleByPciBusId(hardware.pci_bus_id)
        cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        alike = [card for card in cards if pynvml.nvmlDeviceGetName(card) in hardware.product]
    except pynvml.NVMLError:
        return None
    return alike[0] if len(alike) == 1 else None


def card_numbered(number: int) -> Card:
    try:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetHandleByIndex(number)
    except pynvml.NVMLError as error:
        raise Invalid(f"NVML has no card {number} ({error}). See what nvidia-smi lists.") from None


def meter_of(card: Card) -> Meter:
    return Meter("NVML", "the graphics card, without its host", partial(_power_readings, card))


def thermometer_of(card: Card) -> Thermometer:
    read = partial(pynvml.nvmlDeviceGetTemperature, card, pynvml.NVML_TEMPERATURE_GPU)
    return partial(_repeatedly, lambda: Reading(read()), _THERMOMETER_PAUSE_SECONDS)


def _power_readings(card: Card) -> Readings:
    def joules() -> Reading:
        return Reading(pynvml.nvmlDeviceGetTotalEnergyConsumption(card) / 1e3, is_count=True)

    def watts() -> Reading:
        return Reading(pynvml.nvmlDeviceGetPowerUsage(card) / 1e3)

    try:
        joules()
    except pynvml.NVMLError:  # Cards from before Volta count no energy.
        return _repeatedly(watts, _PAUSE_SECONDS)
    return _repeatedly(joules, _PAUSE_SECONDS)


def _repeatedly(read: Callable[[], Reading], pause_seconds: float) -> Readings:
    try:
        while True:
            yield read()
            time.sleep(pause_seconds)
    except pynvml.NVMLError as error:
        raise SensorFault(f"NVML cannot read the card: {error}.") from None

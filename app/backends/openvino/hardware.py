"""Describes the device that OpenVINO really uses, which for AUTO need not be the first that was named."""

from collections.abc import Mapping

import openvino

from app.backends.interface import Hardware
from app.backends.openvino.compiler import Compiler

_DEVICE_TYPES = {"CPU": "CPU", "GPU": "GPU", "NPU": "ACCELERATOR"}
_DRIVER_VERSIONS = ("NPU_DRIVER_VERSION", "NPU_COMPILER_VERSION", "GPU_DRIVER_VERSION")


def hardware_of(compiler: Compiler, settings: Mapping[str, str]) -> Hardware:
    core, device = compiler.core, compiler.device
    offered = core.get_property(device, "SUPPORTED_PROPERTIES")
    release = openvino.get_version().partition("-")[0]
    where = device if compiler.target == device else f"{compiler.target} on {device}"
    drivers = [f"{key} {core.get_property(device, key)}" for key in _DRIVER_VERSIONS if key in offered]
    options = [f"{key}={value}" for key, value in settings.items()]
    return Hardware(
        _DEVICE_TYPES.get(device.partition(".")[0], "OTHER"),
        core.get_property(device, "FULL_DEVICE_NAME").strip(),
        ", ".join([f"openvino {release}", where, *drivers, *options]),
    )

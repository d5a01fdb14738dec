"""Floating-point bit masks. OpenCL, Level Zero and LLVM offload number the same eight flags differently."""

from typing import Any

from app.capability.document import FloatFlag
from app.importers.report import Report, ReportedDevice, device_type, is_true

_EXACT, _SOFT = FloatFlag.CORRECTLY_ROUNDED_DIVIDE_SQRT, FloatFlag.SOFT_FLOAT
_ROUNDING = (FloatFlag.ROUND_TO_NEAREST, FloatFlag.ROUND_TO_ZERO, FloatFlag.ROUND_TO_INF)
_LOW_BITS = (FloatFlag.DENORM, FloatFlag.INF_NAN, *_ROUNDING, FloatFlag.FMA)
# From the lowest bit up.
BITS = {"opencl": (*_LOW_BITS, _SOFT, _EXACT), "level-zero": (*_LOW_BITS, _EXACT, _SOFT), "offload": tuple(FloatFlag)}
_MODULE_FLAGS = {"half": 1, "double": 2}


def flags_of(api: str, mask: int) -> dict[FloatFlag, bool]:
    return {flag: bool(mask >> bit & 1) for bit, flag in enumerate(BITS[api])}


def read(document: Any) -> Report | None:
    """{"api": "level-zero", "devices": [{"name", "type", "half", "single", "double", "moduleFlags"}]}"""
    if not isinstance(document, dict) or "api" not in document:
        return None
    api = str(document["api"]).lower().replace("_", "-").replace(" ", "-")
    if api not in BITS:
        raise ValueError(f"'api' must be one of {', '.join(BITS)}")
    report = Report(f"{api}-masks")
    for entry in document.get("devices", [document]):
        device = ReportedDevice(str(entry.get("name", api)), device_type(entry.get("type")))
        device.state(entry.get("driverVersion"))
        for precision in ("half", "single", "double"):
            if entry.get(precision) is None:
                continue
            mask, supported = int(str(entry[precision]), 0), is_true(entry.get(f"{precision}Supported"))
            if not 0 <= mask < 256:
                raise ValueError(f"the {precision} mask must be from 0 to 255")
            # Level Zero fills in a mask even for a precision that its module flags rule out.
            if "moduleFlags" in entry and precision in _MODULE_FLAGS:
                supported = bool(int(str(entry["moduleFlags"]), 0) & _MODULE_FLAGS[precision])
            device.precision(precision, mask > 0 if supported is None else supported, flags_of(api, mask))
        report.devices.append(device)
    return report

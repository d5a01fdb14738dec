"""clinfo's two layouts that use OpenCL's own key names: --json and --raw."""

import re
from collections.abc import Mapping
from typing import Any

from app.capability.document import FloatFlag
from app.importers.masks import flags_of
from app.importers.report import Report, ReportedDevice, device_type

_RAW_ROW = re.compile(r"^[ \t]*\[([^\]/\n]*)/(\d+)\][ \t]+(CL_\w+)[ \t]*(.*)$", re.MULTILINE)


def read_json(document: Any) -> Report | None:
    if not isinstance(document, dict) or not isinstance(document.get("platforms"), list):
        return None
    entries = [entry for platform in document.get("devices", ()) for entry in platform.get("online", ())]
    report = Report("clinfo-json", [_device(entry) for entry in entries if entry])
    report.expect(None)
    return report


def read_raw(text: str) -> Report | None:
    entries: dict[tuple[str, str], dict[str, str]] = {}
    for platform, number, key, value in _RAW_ROW.findall(text):
        entries.setdefault((platform, number), {}).setdefault(key, value.strip())
    if not entries and not re.search(r"^[ \t]*#PLATFORMS\s", text, re.MULTILINE):
        return None
    report = Report("clinfo-raw", [_device(entry) for entry in entries.values()])
    report.expect(sum(map(int, re.findall(r"#DEVICES[ \t]+(\d{1,6})", text))))
    return report


def _device(entry: Mapping[str, Any]) -> ReportedDevice:
    name, vendor = str(entry.get("CL_DEVICE_NAME") or "Unnamed device"), entry.get("CL_DEVICE_VENDOR")
    device = ReportedDevice(name, device_type(entry.get("CL_DEVICE_TYPE")), vendor and str(vendor))
    device.state(*map(entry.get, ("CL_DRIVER_VERSION", "CL_DEVICE_GLOBAL_MEM_SIZE", "CL_DEVICE_MAX_MEM_ALLOC_SIZE")))
    for precision, bits in (("half", 16), ("single", 32), ("double", 64)):
        config = entry.get(f"CL_DEVICE_{precision.upper()}_FP_CONFIG")
        if isinstance(config, dict) and "raw" in config:
            flags = flags_of("opencl", int(config["raw"]))
        elif config is not None and "error" not in str(config).lower():
            flags = {flag: f"CL_FP_{flag}" in str(config) for flag in FloatFlag}
        else:
            flags = {}
        listed = re.search(rf"\bcl_(khr|amd)_fp{bits}\b", str(entry.get("CL_DEVICE_EXTENSIONS"))) is not None
        # clinfo leaves out a key that does not apply, so absence means "no" only in a report that got that far.
        if flags or (precision != "single" and {"CL_DEVICE_EXTENSIONS", "CL_DEVICE_SINGLE_FP_CONFIG"} <= entry.keys()):
            device.precision(precision, any(flags.values()) or listed, flags)
    return device

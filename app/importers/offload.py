"""Reads and writes the layout of llvm-offload-device-info."""

import re
from collections.abc import Iterator

from app.capability.document import Capabilities, FloatFlag, FloatingPoint
from app.graph.types import Precision
from app.importers.masks import flags_of
from app.importers.report import Report, ReportedDevice, device_type, is_true, leading_number

_ORDER = (Precision.SINGLE, Precision.DOUBLE, Precision.HALF)
_HEADING = re.compile(r"^[ \t]*\[(?!Liboffload error)(.+)\][ \t]*$", re.MULTILINE)
_ROW = re.compile(r"^[ \t]*([A-Za-z][\w ]*):[ \t]*(.*?)[ \t]*$", re.MULTILINE)


def read(text: str) -> Report | None:
    if not re.search(r"(?i)Liboffload Version|Precision Floating Point Capability: *\d", text):
        return None
    head, *parts = _HEADING.split(text)
    report = Report("offload")
    for title, body in zip(parts[::2], parts[1::2], strict=True):
        values = {key.lower(): value for key, value in reversed(_ROW.findall(body))}
        device = ReportedDevice(values.get("product name") or title, device_type(values.get("type")))
        device.state(*map(values.get, ("driver version", "global mem size", "max mem allocation size")))
        for precision in _ORDER:
            label = f"{precision} precision floating point"
            # A mask is whole only once the brace after it is there.
            stated = values.get(f"{label} capability", "")
            mask = leading_number(stated) if "{" in stated else None
            supported = is_true(values.get(f"{label} support") or None)
            supported = mask > 0 if supported is None and mask is not None else supported
            device.precision(precision, supported, None if mask is None else flags_of("offload", mask))
        if values.get("platform backend") in ("CUDA", "AMDGPU", "HOST"):
            report.warnings.append(f"{device.product}: this plugin states fixed flags, whatever the hardware does.")
        report.devices.append(device)
    count = re.search(r"(?i)Num Devices: *(\d{1,6})", head)
    report.expect(int(count[1]) if count else None)
    return report


def lines(name: str, product: str | None, kind: str, document: Capabilities) -> Iterator[str]:
    """What Muster knows of a device, in that tool's words. What is unknown is left out."""
    yield from (f"[{product or name}]", f"Name: {name}", f"Product Name: {product or name}", f"Type: {kind}")
    if document.driver_version:
        yield f"Driver Version: {document.driver_version}"
    if document.memory and document.memory.max_allocation_bytes:
        yield f"Max Mem Allocation Size: {document.memory.max_allocation_bytes} B"
    if document.memory and document.memory.total_bytes:
        yield f"Global Mem Size: {document.memory.total_bytes} B"
    for precision in _ORDER:
        stated, label = (document.floating_point or FloatingPoint()).of(precision), f"{precision.title()} Precision"
        if stated.supported is not None:
            flags = stated.flags or []
            mask = sum(1 << bit for bit, flag in enumerate(FloatFlag) if flag in flags)
            yield f"{label} Floating Point Support: {int(stated.supported)}"
            yield f"{label} Floating Point Capability: {mask} {{ {''.join(f'{flag} ' for flag in flags)}}}"

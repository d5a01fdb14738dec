"""clinfo's text for people, and the layout of AMD's own clinfo."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from app.capability.document import FloatFlag
from app.importers.report import Report, ReportedDevice, device_type, leading_number

_FLAG_ROWS = {
    **dict.fromkeys(("denormals", "denorms"), FloatFlag.DENORM),
    **dict.fromkeys(("infinity and nans", "quiet nans"), FloatFlag.INF_NAN),
    **dict.fromkeys(("round to nearest", "round to nearest even"), FloatFlag.ROUND_TO_NEAREST),
    **dict.fromkeys(("round to infinity", "round to +ve and infinity"), FloatFlag.ROUND_TO_INF),
    "round to zero": FloatFlag.ROUND_TO_ZERO,
    "ieee754-2008 fused multiply-add": FloatFlag.FMA,
    "support is emulated in software": FloatFlag.SOFT_FLOAT,
    "correctly-rounded divide and sqrt operations": FloatFlag.CORRECTLY_ROUNDED_DIVIDE_SQRT,
}
_LABELS = (
    *_FLAG_ROWS,
    *("device name", "device vendor id", "device vendor", "device type", "driver version", "number of devices"),
    *("global memory size", "max memory allocation", "device extensions", "extensions", "name", "vendor id", "vendor"),
    *("null platform behavior", "icd loader properties", "number of platforms", "platform name"),
    *(f"{name}-precision floating-point support" for name in ("half", "single", "double")),
    "single precision floating point capability",
)
# Labels are matched by name, not by column: pasting often collapses the spaces between label and value.
_ROW = re.compile(
    r"([\s>|]*)(" + "|".join(sorted(map(re.escape, _LABELS), key=len, reverse=True)) + r")(:|\s|$)(.*)", re.IGNORECASE
)
_ERROR = re.compile(r"<.*error.*>", re.IGNORECASE)


@dataclass
class _Section:
    values: dict[str, str] = field(default_factory=dict)
    # Per precision: what its heading says, and its rows.
    precisions: dict[str, tuple[str, dict[FloatFlag, bool]]] = field(default_factory=dict)

    def add(self, label: str, value: str) -> None:
        if "precision" in label:
            self.precisions.setdefault(re.split("[- ]", label)[0], (value, {}))
        elif label in _FLAG_ROWS and self.precisions and value.lower()[:2] in ("ye", "no"):
            list(self.precisions.values())[-1][1].setdefault(_FLAG_ROWS[label], value.lower().startswith("y"))
        elif not _ERROR.match(value):
            self.values.setdefault(label.removeprefix("device "), value)


def _rows(text: str) -> Iterator[tuple[str, bool, str]]:
    """Each known label, whether a colon follows it, and its value."""
    for line in text.replace("\xa0", " ").splitlines():
        if match := _ROW.match(line):
            yield match[2].lower(), match[3] == ":", match[4].strip()


def read(text: str) -> Report | None:
    rows = list(_rows(text))
    seen = {(label, colon) for label, colon, _ in rows}
    if not any(label in ("number of platforms", "number of devices", "device name") for label, _ in seen):
        return None
    amd = ("device type", True) in seen and ("device name", False) not in seen
    runs, counts = _runs(rows, "device type" if amd else "device name")
    report = Report("clinfo-amd" if amd else "clinfo")
    last = max(reversed(range(len(runs))), key=lambda at: len(runs[at]))
    if sum(map(bool, runs)) > 1:
        report.warnings.append("The file holds several runs of clinfo. The last complete one was read.")
    report.devices = [_device(section) for section in runs[last]]
    report.expect(counts[last])
    return report


def _runs(rows: list[tuple[str, bool, str]], opener: str) -> tuple[list[list[_Section]], list[int]]:
    runs: list[list[_Section]] = [[]]
    counts, section, in_trailer = [0], None, False
    for label, _, value in rows:
        if label == "number of platforms" or (label == "number of devices" and in_trailer):
            runs.append([])
            counts.append(0)
            in_trailer = False
        if label == "number of devices":
            counts[-1] += leading_number(value) or 0
        if label in ("null platform behavior", "icd loader properties"):
            in_trailer = True  # What follows repeats the names of devices.
        if label.startswith("number of") or in_trailer:
            section = None
        elif label == opener:
            runs[-1].append(section := _Section())
        if section is not None:
            section.add(label, value)
    return runs, counts


def _device(section: _Section) -> ReportedDevice:
    values = section.values
    device = ReportedDevice(
        values.get("name") or "Unnamed device", device_type(values.get("type")), values.get("vendor")
    )
    device.state(values.get("driver version"), values.get("global memory size"), values.get("max memory allocation"))
    for name, bits in (("half", 16), ("single", 32), ("double", 64)):
        if name in section.precisions:
            heading, flags = section.precisions[name]
            device.precision(
                name, None if "error" in heading.lower() and not flags else "n/a" not in heading.lower(), flags
            )
        elif "extensions" in values and name != "single":
            device.precision(name, bool(re.search(rf"\bcl_(khr|amd)_fp{bits}\b", values["extensions"])))
    return device

"""What every importer returns, and helpers for the values that tools print."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from app.base.names import marked
from app.capability.document import TOOL_SETTINGS, FloatFlag
from app.fleet.device import DeviceType
from app.graph.ir import Operand
from app.schemas.measurements import Lengths, Result

PRECISION_BITS = {"half": 16, "single": 32, "double": 64}


@dataclass(frozen=True)
class ProfiledKernel:
    """A row of a profile that does not say which operation it ran."""

    # Those that it can stand for.
    operators: tuple[str, ...]
    us: float
    calls: int = 1


@dataclass(frozen=True)
class TracedNode:
    """A node that a runtime ran, after its own optimizations."""

    op: str
    inputs: list[Operand]
    outputs: list[Operand]


@dataclass
class ModelRun:
    """What a benchmark tool reported of one whole model."""

    result: Result
    # The times as the report gives them: each run's, or just their mean.
    samples_us: list[float]
    # These three identify the file and its conditions, where the report tells them.
    model: str | None = None
    file_bytes: float | None = None
    # In the order of the model's inputs.
    shapes: list[list[int]] | None = None
    # For a log that names the inputs. It may leave some out.
    named_shapes: dict[str, list[int]] = field(default_factory=dict)
    batch: int | None = None
    # Of a language model. Its tool tells the size of its weights, and not that of its file.
    lengths: Lengths | None = None
    weight_bytes: int | None = None
    # The tool takes from the file any shape that its log does not state.
    keeps_file_shapes: bool = False
    signature: str | None = None
    # Those that the tool was given, and did not know.
    ignored_flags: list[str] = field(default_factory=list)
    # How to get a log that shows which hardware ran the model, if this one does not.
    missing_evidence: str | None = None
    # By the name of each operation's output tensor. They become timings once the model gives their sizes.
    operation_us: dict[str, float] = field(default_factory=dict)
    # In the order in which they ran.
    kernels: list[ProfiledKernel] = field(default_factory=list)
    # For a profile that does not name its model.
    trace: list[TracedNode] = field(default_factory=list)


@dataclass
class ReportedDevice:
    """One device. `stated` holds, as JSON, only the parts of a capability document that the report states."""

    product: str
    type: DeviceType | None = None
    vendor: str | None = None
    stated: dict[str, Any] = field(default_factory=dict)
    run: ModelRun | None = None
    # The report would read the same for other hardware in the same host.
    is_vague: bool = False

    def set_driver_and_memory(
        self, driver: object = None, total_bytes: object = None, max_allocation_bytes: object = None
    ) -> None:
        if driver is not None and str(driver).strip():
            self.stated["driverVersion"] = str(driver).strip()[:255]
        sizes = {"totalBytes": leading_number(total_bytes), "maxAllocationBytes": leading_number(max_allocation_bytes)}
        if memory := {key: size for key, size in sizes.items() if size and size < 2**63}:
            self.stated["memory"] = memory

    def set_settings(self, **settings: object) -> None:
        """Records a tool's settings. The same hardware under other settings is another device."""
        text = ", ".join(f"{key}={value}" for key, value in {"on": self.product, **settings}.items() if value)
        self.stated.setdefault("details", {})[TOOL_SETTINGS] = text if len(text) <= 255 else marked(text[:240], text)

    @property
    def settings(self) -> str | None:
        text: str | None = self.stated.get("details", {}).get(TOOL_SETTINGS)
        return text

    def has_other_settings(self, stored: str | None) -> bool:
        if not stored or not self.settings or stored == self.settings:
            return False
        if stored.startswith("on="):
            return True
        # Earlier releases recorded neither `on` nor OpenVINO's precision, and their series go on.
        return stored != re.sub(r"^on=[^,]*(?:, )?|, inference_precision=[^,]*", "", self.settings)

    def set_precision(self, name: str, supported: bool | None, flags: Mapping[FloatFlag, bool] | None = None) -> None:
        """A flag that is not in `flags` stays unknown."""
        if supported is None:
            return
        entry: dict[str, Any] = {"supported": supported}
        if supported and flags:
            entry["flags"] = [flag for flag, present in flags.items() if present]
            if unknown := [flag for flag in FloatFlag if flag not in flags]:
                entry["unknown"] = unknown
        self.stated.setdefault("floatingPoint", {})[name] = entry


@dataclass
class ToolReport:
    format: str
    devices: list[ReportedDevice] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def warn_if_cut_off(self, announced_devices: int | None = None) -> None:
        if announced_devices is not None and announced_devices > len(self.devices):
            self.warnings.append(
                f"The report announces {announced_devices} devices but holds {len(self.devices)}; it seems cut off."
            )
        for device in self.devices:
            missing = [x for x in PRECISION_BITS if x not in device.stated.get("floatingPoint", {})]
            if missing:
                self.warnings.append(
                    f"{device.product}: nothing is stated of {', '.join(missing)} precision. Is it cut off?"
                )


def leading_number(value: object) -> int | None:
    match = re.match(r"\s*(\d{1,30})", str(value))
    return int(match[1]) if match else None


def device_type(words: object) -> DeviceType | None:
    """Reads a device type in any tool's spelling. Of several, GPU wins over CPU, and CPU over accelerator."""
    text = str(words).upper()
    kinds = {
        "GPU": "GPU",
        "CPU": "CPU",
        "HOST": "CPU",
        "ACCELERATOR": "ACCELERATOR",
        "CUSTOM": "OTHER",
        "OTHER": "OTHER",
    }
    return next((DeviceType(kind) for word, kind in kinds.items() if word in text), None)


def is_true(value: object) -> bool | None:
    return None if value is None else str(value).strip().lower() in ("1", "true", "yes")


def unique_names(products: Iterable[str]) -> list[str]:
    """A valid device name for each product, numbered where two would be the same."""
    names: dict[str, None] = {}
    for product in products:
        base = re.sub(r"[^a-z0-9]+", "-", re.sub(r"\((r|tm|c)\)", "", product.lower()))[:56].strip("-") or "device"
        if any(char.isalnum() and not char.isascii() for char in product):
            base = marked(base[:49], product)
        name = base
        number = 1
        while name in names:
            number += 1
            name = f"{base}-{number}"
        names[name] = None
    return list(names)

"""A device as the planner and the lists see it: small enough to hold a whole fleet in memory."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from app.base.documents import Choice
from app.capability.index import CapabilityIndex


class DeviceType(Choice):
    """In the order of NNAPI's numbers, which start at 1."""

    OTHER = "OTHER"
    CPU = "CPU"
    GPU = "GPU"
    ACCELERATOR = "ACCELERATOR"

    @classmethod
    def numbered(cls, value: object) -> Self | None:
        return {str(number): member for number, member in enumerate(cls, 1)}.get(str(value).strip())

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return cls.numbered(value) or super()._missing_(value)


class DeviceStatus(Choice):
    AVAILABLE = "AVAILABLE"
    BUSY = "BUSY"
    OFFLINE = "OFFLINE"
    UNKNOWN = "UNKNOWN"


# Lists show it in place of a status.
QUARANTINED = "QUARANTINED"


@dataclass(frozen=True, slots=True, eq=False)
class Device:
    name: str
    type: DeviceType
    capabilities: CapabilityIndex | None = None
    host: str | None = None
    vendor: str | None = None
    product: str | None = None
    labels: Mapping[str, str] | None = None
    status: DeviceStatus = DeviceStatus.UNKNOWN
    # Why it was taken out of placement.
    quarantine: str | None = None
    revision: int | None = None
    # The revision that uploads are compared with, if one is pinned.
    baseline: int | None = None
    uploaded_at: datetime | None = None

    @property
    def driver_version(self) -> str | None:
        return self.capabilities.driver_version if self.capabilities else None

    @property
    def formats(self) -> frozenset[str]:
        """Those that its runtime takes. Empty for a back end that runs Muster's own reading of a graph."""
        return self.capabilities.support.formats if self.capabilities else frozenset()

    @property
    def is_down(self) -> bool:
        return bool(self.quarantine) or self.status is DeviceStatus.OFFLINE

    @property
    def shown_status(self) -> str:
        return QUARANTINED if self.quarantine else self.status.value


def can_measure(formats: Collection[str], file_format: str | None, has_graph: bool) -> bool:
    """Whether a device with these `formats` can measure such a file."""
    if not formats:
        return has_graph  # It has no runtime, and runs the graph that Muster reads.
    # Only a JSON graph is exported for a runtime. Any other converted file is not what ships.
    return file_format in (*formats, "json", None)

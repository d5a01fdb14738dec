"""Devices and their capability revisions."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from app.capability.device import DeviceStatus, DeviceType
from app.capability.document import Capabilities
from app.capability.selector import LABEL_KEY, LABEL_VALUE
from app.documents import Answer, Document, Name, Text

MAX_BATCH = 1000
Labels = dict[Annotated[str, Field(pattern=f"^{LABEL_KEY}$")], Annotated[str, Field(pattern=f"^{LABEL_VALUE}$")]]
# Plain JSON in answers, so that a client reads a document with keys that are newer than it.
CapabilitiesJson = Annotated[dict[str, Any], WithJsonSchema({"type": "object", "title": "Capabilities"})]


class DeviceUpdate(Document):
    """A key that is left out keeps its value, and null clears it."""

    type: DeviceType
    vendor: Text | None = None
    product: Text | None = None
    host: Text | None = Field(None, description="Devices on one host can share a plan")
    labels: Labels | None = Field(None, max_length=64)
    status: DeviceStatus | None = Field(None, description="A device with a worker gets this from its heartbeats")


class DeviceEntry(DeviceUpdate):
    name: Name
    capabilities: Capabilities | None = None


class DeviceBatch(Document):
    devices: list[DeviceEntry] = Field(max_length=MAX_BATCH)


class DeviceInfo(Answer):
    name: str
    type: DeviceType
    vendor: str | None
    product: str | None
    host: str | None
    labels: dict[str, str]
    status: DeviceStatus
    quarantine: str | None = Field(description="Why it was taken out of placement")
    revision: int | None
    baseline: int | None = Field(description="The pinned revision that uploads are compared with")
    driver_version: str | None
    uploaded_at: datetime | None


class RevisionInfo(Answer):
    device: str
    revision: int
    driver_version: str | None
    uploaded_at: datetime
    uploaded_by: str


class Revision(RevisionInfo):
    capabilities: CapabilitiesJson


class Upload(Answer):
    device: str
    revision: int = Field(description="For a dry run, the number that it would get")
    stored: bool = Field(description="False for a dry run, and for a document identical to the current one")
    capabilities: CapabilitiesJson


class WorkerInfo(Answer):
    name: str
    device: str
    host: str
    pid: int
    backend: str
    address: str
    status: DeviceStatus
    load: int = Field(description="Steps that this replica has running or waiting there")

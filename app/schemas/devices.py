"""Devices and their capability revisions."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from app.base.documents import Amount, Count, Document, Flag, Name, ResponseModel, Sentence, Text, documented_as
from app.capability.changes import Change
from app.capability.document import Capabilities
from app.capability.operator_names import KnownOperatorName
from app.fleet.device import DeviceStatus, DeviceType
from app.fleet.labels import MAX_LABELS, LabelKey, Labels, LabelValue
from app.schemas.common import Page
from app.schemas.measurements import Outcome, Verdict

MAX_BATCH = 1000
Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,255}$")]
# Plain JSON in responses, so that a client reads a document with keys that are newer than it.
CapabilitiesJson = Annotated[dict[str, Any], documented_as(Capabilities)]


class DeviceUpdate(Document):
    """A key that is left out keeps its value, and null clears it."""

    type: Annotated[DeviceType | None, documented_as(DeviceType)] = Field(None, description="Required for a new device")
    vendor: Text | None = None
    product: Text | None = None
    host: Text | None = Field(None, description="Devices on one host can share a plan")
    labels: Labels | None = Field(None, max_length=MAX_LABELS)
    status: DeviceStatus | None = Field(
        None, description="While a device has a worker, it gets this from its heartbeats"
    )

    @field_validator("type")
    @classmethod
    def _not_cleared(cls, value: DeviceType | None) -> DeviceType:
        if value is None:
            raise ValueError("A type cannot be cleared. Leave the key out to keep it")
        return value


class DeviceEntry(DeviceUpdate):
    name: Name
    capabilities: Capabilities | None = None


class DeviceBatch(Document):
    devices: list[DeviceEntry] = Field(max_length=MAX_BATCH)


class DeviceInfo(ResponseModel):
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
    formats: list[str] = Field([], description="The file formats that its runtime takes, if it has one")
    uploaded_at: datetime | None


class BatchResult(Page[DeviceInfo]):
    regressions: list[str] = Field([], description="The devices whose document is a regression")
    warnings: list[str] = []


class LabelChanges(Document):
    labels: dict[LabelKey, LabelValue | None] = Field(description="null removes a label; the others stay")


class InventoryImport(ResponseModel):
    stored: bool = Field(description="False for a dry run")
    created: list[str]
    updated: list[str]
    unchanged: list[str]
    label_keys: list[str] = Field(description="The labels that its other columns became")
    warnings: list[str]


class AffectedModel(ResponseModel):
    model: str
    version: int
    effect: str = Field(description="'no longer fits', 'moves' or 'slows down'")
    detail: str


class GateResult(ResponseModel):
    compared_with: int | None = Field(description="The pinned baseline, or else the last good or accepted revision")
    regression: bool
    changes: list[Change]
    affected_models: list[AffectedModel]
    models_planned: int | None = Field(None, description="How many stored models were planned with both documents")


class RevisionInfo(GateResult):
    device: str
    revision: int
    driver_version: str | None
    uploaded_at: datetime
    uploaded_by: str
    commit: str | None
    job_url: str | None
    accepted_by: str | None


class Revision(RevisionInfo):
    capabilities: CapabilitiesJson


class UploadOptions(Document):
    dry_run: bool = Field(False, description="Say what would change, and store nothing")
    threshold: float | None = Field(None, ge=0, le=100, description="Instead of MUSTER_SLOWDOWN_THRESHOLD")
    commit: Line | None = None
    job_url: str | None = Field(None, pattern=r"^https?://[!-~]{1,2000}$")


class ImportOptions(UploadOptions):
    host: Line | None = Field(None, description="Stores the devices as HOST-PRODUCT, on this host")
    device: Name | None = Field(None, description="Stores a single device under this name, and several as NAME-PRODUCT")
    index: int | None = Field(None, ge=0, description="Takes only this device of the report")
    model: Name | None = Field(None, description="The stored model that a benchmark or a profile ran")
    type: DeviceType | None = Field(None, description="What a log's time must be of. Else the device's own type")
    shape: list[Annotated[str, Field(max_length=2000, pattern=r"^.+=(\d{1,9}(,\d{1,9}){0,31})?$")]] = Field(
        [], max_length=1000, description="INPUT=1,3,224,224, for each open input whose size the log does not state"
    )

    @property
    def shapes(self) -> dict[str, list[int]]:
        items = (item.rpartition("=") for item in self.shape)
        return {name: [int(size) for size in sizes.split(",") if size] for name, _, sizes in items}


class PruneRequest(Document):
    older_than_days: Annotated[Amount, Field(le=36_500)]


class Prune(ResponseModel):
    removed: bool = Field(description="False for a dry run")
    revisions: dict[str, list[int]] = Field(description="By device")
    bytes: int = Field(description="Of their documents, as stored")


class Baseline(Document):
    revision: Annotated[Count, Field(ge=1, lt=2**31)]


class ObservationRequest(Document):
    model: Name | None = None
    version: Count | None = None
    shapes: dict[str, list[Count]] = {}
    relaxed: Flag = False
    op: KnownOperatorName | None = Field(None, description="Instead of `model`, for a verdict")
    samples_us: list[Annotated[Amount, Field(gt=0, le=1e12)]] = Field([], max_length=1000)
    wrong: Sentence | None = Field(None, description="What is wrong with the results; null withdraws the verdict")

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if (self.model is None) == (self.op is None) or not ("wrong" in self.model_fields_set or self.samples_us):
            raise ValueError("Give 'model' with 'samplesUs' or 'wrong', or else 'op' with 'wrong'")
        if self.op and self.samples_us:
            raise ValueError("An operator's times belong in the document's 'timings'")
        return self


class Comparison(ResponseModel):
    from_: str = Field(alias="from")
    to: str
    changes: list[Change]


class ModelVerdict(ResponseModel):
    """On the time of a whole model that a log gave."""

    model: str | None
    version: int | None
    measurement: str | None = Field(description="Its id; null for a dry run")
    verdict: Verdict | None


class Upload(GateResult):
    device: str
    revision: int = Field(description="For a dry run, the number that it would get")
    stored: bool = Field(description="False for a dry run, and for a document identical to the current one")
    unchanged: bool = Field(description="The document is identical to the current one")
    capabilities: CapabilitiesJson
    warnings: list[str] = []
    measured: ModelVerdict | None = Field(
        None, description="For a log of a stored model; unless it passes, `regression` is true"
    )

    @property
    def outcome(self) -> Outcome:
        """Of the document and the measured model together."""
        measured = self.measured.verdict.outcome if self.measured and self.measured.verdict else None
        document_is_worse = bool(self.affected_models) or any(change.regression for change in self.changes)
        if self.regression and document_is_worse:
            return Outcome.REGRESSION
        return measured or (Outcome.PASSED if self.compared_with else Outcome.NO_BASELINE)


class ImportedDevice(ResponseModel):
    name: str
    product: str
    type: DeviceType
    vendor: str | None
    capabilities: CapabilitiesJson = Field(description="Only what the report states")
    samples_us: list[float] | None = Field(description="Times of a whole model")
    upload: Upload | None


class Import(ResponseModel):
    regression: bool = Field(False, description="Of any of its devices")
    format: str
    devices: list[ImportedDevice]
    warnings: list[str]


class WorkerInfo(ResponseModel):
    name: str
    device: str
    host: str
    pid: int
    backend: str
    address: str
    status: DeviceStatus
    load: int = Field(description="Steps that this replica has running or waiting there")


class Quarantine(Document):
    reason: Sentence


class JoinRequest(Document):
    name: Name
    type: DeviceType
    public_key: str = Field(max_length=2000, description="An elliptic-curve key, in PEM")
    version: Text
    dask_version: Text


class Ticket(ResponseModel):
    scheduler_host: str | None = Field(description="null: the host of the API")
    scheduler_port: int
    authority: str
    certificate: str

"""What agents and the server say to each other. Their versions may differ, so unknown keys are ignored both ways."""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from app.base.documents import Document, ResponseModel, Text
from app.base.manifest import Digest, FileFormat, InnerPath
from app.capability.datasheet import Speed
from app.fleet.device import DeviceType
from app.fleet.labels import MAX_LABELS, Labels
from app.graph.ir import Array
from app.graph.samples import random_tensor
from app.schemas.measurements import Latency, Lengths, MeasurementStatus, MeterInfo, Result, Scenario
from app.schemas.models import TensorInfo
from app.schemas.placements import TensorJson
from app.schemas.variants import Offer, Variant

# How long a request for work is held open. Proxies commonly cut a silent connection at 60 s.
LONGEST_WAIT_SECONDS = 50


class AgentRegistration(Document):
    model_config = ConfigDict(extra="ignore")

    version: Text = Field(description="Of Muster, on the agent")
    backend: Text
    type: DeviceType
    product: Text
    driver_version: Text
    formats: list[Text] | None = Field(None, max_length=20, description="Those that its runtime takes; null for any")
    details: dict[Text, Text] = Field({}, max_length=50)
    speed: Speed | None = Field(None, description="Of a compiler's NPU")
    machine: Text | None = Field(
        None, description="It becomes the host of a device that has none. Without it, the device is its own host"
    )
    variants: Offer = Field({}, description="The settings that a task may choose among")
    meter: MeterInfo | None = None
    host: Text | None = None
    labels: Labels = Field({}, max_length=MAX_LABELS, description="Added to those that the device has")


class AgentWelcome(ResponseModel):
    instance: str = Field(description="Pass it when asking for work. A later agent of the same name replaces this one")
    overruled_labels: list[str] = Field(default_factory=list, description="Keys that a person has set otherwise")


class AgentInfo(ResponseModel):
    device: str
    backend: str
    version: str
    online: bool
    last_seen_at: datetime


class TaskInput(ResponseModel):
    name: str
    dtype: str
    shape: list[int]
    resized: bool = Field(False, description="The shape is not the one that a tool would take from the file")


class ComparedFile(ResponseModel):
    """Its tensors are in the file's order, under the names of the draft's. Each input has one sample's shape."""

    digest: Digest
    format: FileFormat
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]


class AgreementTask(ResponseModel):
    """Run another file over the data set too, and compare their outputs."""

    draft: ComparedFile
    stored: ComparedFile
    data_digest: Digest = Field(description="An .npz of real values, with an array for each of the draft's inputs")


class DataSetTask(ResponseModel):
    """Run the file over a data set."""

    file: ComparedFile
    data_digest: Digest = Field(description="An .npz of real values: an array for each input that is fed, then labels")
    samples: int
    has_labels: bool = False
    state: dict[str, str] = Field({}, description="Outputs, each with the input that gets it with the next sample")
    by_layer: bool = Field(False, description="Compare its layers with those of the other file, and not its outputs")
    detections: list[str] = Field([], description="The outputs that together list boxes")


class Progress(NamedTuple):
    """Of a long measurement."""

    done: float
    total: float

    @property
    def share(self) -> float:
        return min(self.done / self.total, 1)


class Task(ResponseModel):
    """What to measure. It never holds a command, or a path outside the model's own folder."""

    digest: Digest = Field(description="Of the model's file, or of the manifest that lists its parts")
    format: FileFormat
    bytes: int = Field(0, description="Of the model, with all its parts")
    main: InnerPath | None = Field(None, description="As in its manifest, if it has one")
    inputs: list[TaskInput] = Field(description="In the file's order")
    outputs: list[str]
    own_inputs: bool = Field(description="Some inputs are kept with the model, and can be fetched")
    reduced_precision: bool = Field(description="The model computes in 16 bits or fewer")
    quantized: bool = Field(False, description="It rounds its inner results to integers")
    lengths: Lengths | None = Field(None, description="Of a language model, whose data set is the bytes of a text")
    variant: Variant = {}
    screens_for: list[str] | None = Field(None, description="Set for a quick look, which needs only these metrics")
    scenario: Scenario = Scenario.BURST
    rate: float | None = Field(None, description="Frames a second, for `paced`")
    seconds: float
    least_runs: int = Field(1, description="That a budget on a percentile needs")
    data_set: DataSetTask | None = None
    agreement: AgreementTask | None = None
    budgets: list[str] = Field([], description="A benchmark's, which the server holds the result to")
    max_bytes: int | None = Field(None, description="A check's budget, which a compiler aims for")

    def inputs_with(self, given: Mapping[str, Array]) -> list[Array]:
        """Those that are not given are seeded, the same on every device."""
        rng = np.random.default_rng(0)
        return [given[x.name] if x.name in given else random_tensor(x.dtype, x.shape, rng) for x in self.inputs]

    @property
    def formats_by_digest(self) -> dict[str, str]:
        """The files that the device needs for it."""
        formats = {self.digest: self.format}
        if self.data_set:
            formats[self.data_set.data_digest] = "npz"
        if self.agreement:
            formats |= {self.agreement.stored.digest: self.agreement.stored.format, self.agreement.data_digest: "npz"}
        return formats

    @property
    def is_screening(self) -> bool:
        return self.screens_for is not None

    @property
    def has_text(self) -> bool:
        return self.lengths is not None and self.data_set is not None

    @property
    def is_resized(self) -> bool:
        return any(x.resized for x in self.inputs)

    @property
    def input_bytes(self) -> int:
        return sum(math.prod(x.shape) * np.dtype(x.dtype).itemsize for x in self.inputs)


class Assignment(ResponseModel):
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{1,32}$", description="Of the measurement")]
    model: str | None = Field(description="null for a draft")
    model_version: int | None
    driver_version: str | None = Field(description="What the result will be recorded under")
    task: Task
    baseline: Latency | None = Field(None, description="While the model seems slower than this, measure for longer")
    baseline_metrics: dict[str, float] = Field({}, description="If it seems worse than these, measure it again")


class KeptInputs(ResponseModel):
    inputs: dict[str, TensorJson]


class ReportedResult(Result, Document):
    model_config = ConfigDict(extra="ignore")

    @model_validator(mode="after")
    def _is_an_ending(self) -> Self:
        if self.status is MeasurementStatus.SUCCEEDED and self.error is None:
            return self
        if self.status in (MeasurementStatus.UNSUPPORTED, MeasurementStatus.FAILED) and self.error and not self.latency:
            return self
        raise ValueError("Report SUCCEEDED without an 'error', or UNSUPPORTED or FAILED with one and no 'latency'")

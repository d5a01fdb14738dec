"""The model gate: drafts, and the checks that judge them."""

from datetime import datetime
from typing import Any, Self

from pydantic import Field, model_validator

from app.base.documents import Amount, Count, Document, Flag, Name, ResponseModel
from app.schemas.measurements import BenchmarkStatus, Measurement, MeasuringRequest, ModelReference
from app.schemas.models import ModelSummary


class Draft(ModelSummary):
    """A file under check. It is no version of any model, and nothing is served from it."""

    id: str
    name: str = Field(description="Only for reports")
    digest: str = Field(description="The SHA-256 of the file that is run")

    @property
    def graph_digest(self) -> str:
        return self.digest


class Requirements(Document):
    """What a draft must meet on each device, beyond running there with right outputs."""

    max_us: Amount | None = Field(None, description="For the median")
    max_bytes: Count | None = Field(None, description="For `peakBytes`, or else the SRAM in a compiler's `memory`")
    fully_accelerated: Flag = False
    against: ModelReference | None = Field(None, description="A stored model that it must be no slower than")
    min_agreement: Amount | None = Field(None, le=1, description="The least top-1 agreement with that model")


class CheckRequest(Requirements, MeasuringRequest):
    draft: Name = Field(description="Its id")
    inputs: dict[str, Any] | None = Field(
        None, description="A data set of real values by input name, with the samples along the first axis"
    )

    @model_validator(mode="after")
    def _agreement_has_what_it_needs(self) -> Self:
        if self.min_agreement is not None and not (self.against and self.inputs):
            raise ValueError("A least agreement needs a model and a data set. Give 'against' and 'inputs' too")
        if self.shapes and self.inputs:
            raise ValueError("The data set's samples decide the shapes. Give 'shapes' or 'inputs', not both")
        return self


class DeviceCheck(ResponseModel):
    device: str
    passed: bool
    reasons: list[str] = Field(description="Every reason why it did not pass")
    speed_up: float | None = Field(description="The stored model's time divided by the draft's")
    measurement: Measurement | None = Field(description="Of the draft; null if it was removed")
    against: Measurement | None = Field(description="Of the stored model")


class Check(ResponseModel):
    id: str = Field(description="Also that of its benchmark, which shows the progress and can be cancelled")
    status: BenchmarkStatus
    passed: bool = Field(description="True only if there are devices, and every one has passed")
    created_at: datetime
    draft: Draft
    requirements: Requirements
    devices: list[DeviceCheck]

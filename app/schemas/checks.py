"""The model gate: drafts, and the checks that judge them."""

from datetime import datetime
from typing import Any, Self

from pydantic import Field, model_validator

from app.base.documents import Amount, Count, Document, Flag, Name, ResponseModel, Text
from app.schemas.measurements import BenchmarkStatus, Measurement, MeasuringRequest, ModelReference, Verdict
from app.schemas.models import ModelSummary


class Draft(ModelSummary):
    """A file under check. It is no version of any model, and nothing is served from it."""

    id: str
    name: str = Field(description="Only for reports")
    digest: str = Field(description="The SHA-256 of the file that is run")
    stored_version: int | None = Field(None, description="The latest of the model of that name, if it is this file")

    @property
    def graph_digest(self) -> str:
        return self.digest


class Requirements(Document):
    """What a draft must meet on each device, beyond running there with right outputs."""

    budgets: list[Text] = Field([], max_length=100, description="Each as in `p99Us<=5ms`")
    max_us: Amount | None = Field(None, description="Short for a budget on `medianUs`")
    max_bytes: Count | None = Field(None, description="Short for one on `peakBytes`, or for a compiler `sramBytes`")
    fully_accelerated: Flag = Field(False, description="Short for `fallbacks<=0`")
    min_agreement: Amount | None = Field(None, le=1, description="Short for a budget on `agreement`")
    against: ModelReference | None = Field(
        None, description="A stored model that it must be no worse than. NAME is each device's last good version"
    )
    against_draft: Name | None = Field(None, description="The id of another draft, instead of `against`")
    pass_over_refusals: Flag | None = Field(
        None, description="Leave out a device that refuses both files. That is the default unless devices are chosen"
    )
    layers: Flag = Field(False, description="Compare the two files' layers instead of their outputs, as `diff` shows")

    @property
    def names_another_file(self) -> bool:
        return bool(self.against or self.against_draft)


class CheckRequest(Requirements, MeasuringRequest):
    draft: Name = Field(description="Its id")
    inputs: dict[str, Any] | None = Field(
        None, description="A small data set, instead of `dataSet`: real values by name, samples along the first axis"
    )

    @property
    def has_data_set(self) -> bool:
        return bool(self.data_set or self.inputs)

    @model_validator(mode="after")
    def _agreement_has_what_it_needs(self) -> Self:
        if self.against and self.against_draft:
            raise ValueError("Give 'against' or 'againstDraft', not both")
        if self.layers and not self.names_another_file:
            raise ValueError("Layers are compared with another file's. Give 'against' or 'againstDraft' too")
        if self.min_agreement is not None and not (self.names_another_file and self.has_data_set):
            raise ValueError("A least agreement needs a model and a data set. Give 'against' and 'inputs' too")
        if self.inputs and self.data_set:
            raise ValueError("Give 'inputs' or 'dataSet', not both")
        return self


class DeviceCheck(ResponseModel):
    """One case on one device."""

    device: str
    passed: bool
    verdict: Verdict
    reasons: list[str] = Field(description="Every reason why it did not pass")
    speed_up: float | None = Field(description="The other file's median divided by the draft's")
    measurement: Measurement | None = Field(description="Of the draft; null if it was removed")
    against: Measurement | None = Field(description="Of the file that it is compared with")


class Check(ResponseModel):
    id: str = Field(description="Also that of its benchmark, which shows the progress and can be cancelled")
    status: BenchmarkStatus
    passed: bool = Field(description="True only if there are devices, and every one has passed")
    created_at: datetime
    draft: Draft
    requirements: Requirements
    devices: list[DeviceCheck]

"""Tunings, which search each device's variants for a model's best."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from app.base.documents import Amount, ResponseModel, Text
from app.schemas.measurements import BenchmarkStatus, Measurement, MeasuringRequest, ModelReference


class TuningRequest(MeasuringRequest):
    models: list[ModelReference] = Field(min_length=1, max_length=1000, description="Each NAME or NAME@VERSION")
    metric: Text = Field("medianUs", description="What to tune for")
    budgets: list[Text] = Field([], max_length=100, description="That the winner must meet, each as in `p99Us<=5ms`")
    limit_seconds: Annotated[Amount, Field(gt=0, le=30 * 86_400)] | None = Field(
        None, description="The search takes two thirds of this. A round of finals that has begun is finished"
    )

    @model_validator(mode="before")
    @classmethod
    def _scenario_follows_the_metric(cls, given: Any) -> Any:
        is_sustained = isinstance(given, dict) and str(given.get("metric")).lower() == "sustainedus"
        return {"scenario": "sustained", **given} if is_sustained else given

    @model_validator(mode="after")
    def _has_one_case(self) -> Self:
        if len(self.shapes_by_case) > 1:
            raise ValueError("A model has one variant on a device, whatever its shapes. Give the one that matters")
        if len(self.lengths) > 1:
            raise ValueError("A model has one variant on a device, whatever its lengths. Give those that matter")
        return self


class TuningResult(ResponseModel):
    """Of one model on one device."""

    model: str
    device: str
    is_finished: bool
    default: Measurement | None = Field(description="With the device's own settings")
    best: Measurement | None = Field(description="Of the variant that won; null until one has, or if none works")
    tried: list[Measurement] = Field(description="Oldest first, without their operations")
    speed_up: float | None = Field(description="How many times as good as the default the winner is")
    reason: str | None = Field(description="Why the default stays, or why nothing won")


class Tuning(ResponseModel):
    id: str = Field(description="Also that of its benchmark, which can be cancelled")
    status: BenchmarkStatus
    created_at: datetime
    metric: str
    budgets: list[str]
    results: list[TuningResult]

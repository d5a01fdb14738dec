"""Variants: the settings that a device offers, and the choice among them for each model."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from app.base.documents import Document, ResponseModel, Text

Setting = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_.-]{0,99}$")]
# Setting to value. One that is left out keeps its default.
Variant = Annotated[dict[Setting, Text], Field(max_length=20)]
# Each setting's values. The first is the default.
Offer = Annotated[dict[Setting, Annotated[list[Text], Field(min_length=1, max_length=64)]], Field(max_length=20)]


class Offered(ResponseModel):
    variants: dict[str, list[str]] = Field(description="Each setting's values. The first is the default")


class VariantRequest(Document):
    variant: Variant


class VariantChoice(ResponseModel):
    """The variant that a model's benchmarks, checks, plans and runs use on a device."""

    model: str
    device: str
    variant: dict[str, str]
    is_offered: bool = Field(description="If false, the device has stopped offering it, and its defaults are used")
    chosen_at: datetime
    chosen_by: str
    tuning: str | None = Field(description="The id of the tuning that chose or last confirmed it; null if it was set")
    metric: str | None = Field(description="What it was tuned for")
    speed_up: float | None = Field(description="How many times as good as the default it was by that metric")
    driver_version: str | None = Field(description="At that time")

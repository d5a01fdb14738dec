"""How a model has done on a device over time."""

from datetime import datetime

from pydantic import Field

from app.base.documents import Choice, ResponseModel
from app.schemas.measurements import Outcome, Scenario


class Cause(Choice):
    MODEL = "model"
    DRIVER = "driver"
    VARIANT = "variant"
    UNEXPLAINED = "unexplained"


class PastResult(ResponseModel):
    """As much of a measurement as a history needs."""

    id: str
    created_at: datetime
    model_version: int
    driver_version: str | None
    variant: dict[str, str] = Field(description="The settings that were not at their defaults")
    commit: str | None
    branch: str | None
    commit_url: str | None
    metrics: dict[str, float]
    is_compiled: bool
    meter: str | None = Field(description="The one that counted its energy")
    error: str | None
    outcome: Outcome = Field(description="What was accepted has passed")
    quoted: list[str] = Field(description="The metrics that its verdict's reasons quote")


class Change(ResponseModel):
    """A lasting step in one metric. What follows `alsoChanged` is of the first result after the step."""

    metric: str
    before: float
    after: float
    is_worse: bool
    is_estimate: bool = Field(description="The figures are a compiler's")
    cause: Cause
    also_changed: list[Cause] = Field(description="What changed at the same result, and could be the cause as well")
    commit: str | None = Field(description="If the cause is the model, that of its new version's first result")
    commit_url: str | None
    model_version: int
    driver_version: str | None
    variant: dict[str, str]
    measurement: str
    created_at: datetime
    case: str = Field(description="Of its series")


class Case(ResponseModel):
    """What was measured and where, whatever the version, the driver and the variant."""

    model: str
    device: str
    case: str = Field(description="As it is with the device's defaults")
    shapes: dict[str, list[int]] | None
    scenario: Scenario
    rate: float | None


class SeriesHistory(Case):
    """Across the variants that were in use."""

    results: list[PastResult] = Field(description="Oldest first")
    has_older: bool = Field(description="There are older results, which were not searched")


class History(ResponseModel):
    changes: list[Change] = Field(description="Oldest first")
    series: list[SeriesHistory] = Field(description="The one measured last comes first")
    series_left_out: int = 0

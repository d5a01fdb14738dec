"""Placements and runs."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from app.base.documents import Choice, Count, Document, Flag, Name, ResponseModel, documented_as
from app.capability.reasons import Reason
from app.graph.document import GraphDocument
from app.graph.tensors import MAX_RANK
from app.schemas.accuracy import Accuracy
from app.schemas.common import Page
from app.schemas.plan_options import PlanOptions
from app.schemas.plans import Advice, Decision, HostPlan, MemoryNeed, OperationSupport

# The graph reader checks it, so that a posted graph and a stored one get the same errors.
GraphJson = Annotated[dict[str, Any], documented_as(GraphDocument)]
Shapes = dict[str, Annotated[list[Count], Field(max_length=MAX_RANK)]]


class Encoding(Choice):
    DATA = "data"
    BASE64 = "base64"


class RunStatus(Choice):
    QUEUED = "QUEUED"
    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"


class GraphChoice(Document):
    graph: GraphJson | None = None
    model: Name | None = Field(None, description="A stored model, instead of `graph`")
    version: Count | None = Field(None, description="Of the model; the latest if left out")
    draft: Name | None = Field(None, description="The id of a draft, to ask about a file without making a version")
    shapes: Shapes = Field({}, description="Input name to shape, for a dynamic model without `inputs`")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(source is not None for source in (self.graph, self.model, self.draft)) != 1:
            raise ValueError("Give either 'graph' or 'model', or else a 'draft'")
        return self


class RunOptions(Document):
    encoding: Encoding = Field(Encoding.DATA, description="Of the outputs")
    verify: Flag = Field(False, description="Compare the outputs with a full-precision run")
    profile: Flag = Field(False, description="Time each operation")
    record_timings: Flag = Field(False, description="Average each operation's time into its device's `timings`")
    fallback: Flag = Field(True, description="If a step fails, try it on a numpy worker, and then the whole graph")
    timeout_seconds: float | None = Field(None, gt=0, strict=True, description="At most MUSTER_MAX_RUN_SECONDS")
    random_inputs: list[str] = Field([], description="The inputs that were made up. The run's page says so")


class PlanRequest(GraphChoice, PlanOptions):
    def plan_options(self) -> PlanOptions:
        return PlanOptions.model_construct(**{name: getattr(self, name) for name in PlanOptions.model_fields})


class SupportRequest(GraphChoice):
    relaxed: Flag = False


class SupportReport(ResponseModel):
    device: str
    revision: int
    supported: bool
    checked: bool | None = Field(None, description="If false, `supported` is only assumed: no rule or run says so")
    reasons: list[Reason] = Field([], description="Against the model as a whole, such as its runtime's refusal")
    memory: MemoryNeed | None = None
    operations: list[OperationSupport]


class Ranking(Page[HostPlan]):
    total: int


class PlacementRequest(PlanRequest, RunOptions):
    advice: Flag = Field(False, description="Say what would make it faster; this plans several more times")
    inputs: dict[str, Any] | None = Field(
        None, description="Runs the graph. Each is a nested list, {dtype, shape, data} or {dtype, shape, base64}"
    )

    def run_options(self) -> RunOptions:
        return RunOptions.model_construct(**{name: getattr(self, name) for name in RunOptions.model_fields})


class TensorJson(ResponseModel):
    dtype: str
    shape: list[int]
    data: list[Any] | None = Field(None, exclude_if=lambda value: value is None)
    base64: str | None = Field(None, exclude_if=lambda value: value is None)


class RunStep(ResponseModel):
    device: str
    worker: str
    emulated: bool = Field(description="A numpy worker imitated the device, so `us` is not the device's time")
    us: float = Field(description="Time spent computing on the worker")
    passes: int = Field(1, description="How often it ran. Inside a Loop, `us` is the sum of all passes")
    cold: bool | None = Field(None, description="A first run at these shapes, so `us` is above the device's time")
    reexported: bool | None = Field(
        None, description="A runtime ran Muster's export of the graph, so `us` is not its time for the model's file"
    )

    @property
    def caveats(self) -> list[str]:
        """Why `us` is not the device's time for the model."""
        if self.emulated:
            return ["emulated"]
        return [word for word, applies in (("cold", self.cold), ("re-exported", self.reexported)) if applies]


class RunError(ResponseModel):
    code: str
    detail: str


class OperationTime(ResponseModel):
    operation: str
    op: str
    device: str
    emulated: bool
    us: float = Field(description="0 for a view, and for an operation that was folded into its neighbour")


class FallbackScope(Choice):
    STEP = "step"
    GRAPH = "graph"


class Fallback(ResponseModel):
    scope: FallbackScope = Field(description="What was run again, on a shared numpy worker")
    device: str = Field(description="Where it had failed")
    cause: RunError


class RecordedTimings(ResponseModel):
    device: str
    revision: int | None
    regression: bool = Field(description="The gate's verdict on this run's own times, not on the means")


class RunResult(ResponseModel):
    steps: list[RunStep] = []
    error: RunError | None = None
    fallbacks: list[Fallback] = []
    accuracy: Accuracy | None = None
    profile: list[OperationTime] | None = None
    recorded: list[RecordedTimings] = Field([], description="The devices whose `timings` took this run's times")


class Run(RunResult):
    id: str
    placement: str
    status: RunStatus
    model: str | None
    device: str
    estimated_us: float | None
    created_at: datetime
    finished_at: datetime | None = None
    outputs: dict[str, TensorJson] | None = Field(None, description="Left out of lists")
    outputs_dropped: bool = Field(False, description="They made room for newer ones; see MUSTER_KEPT_OUTPUT_BYTES")


class PlacementInfo(ResponseModel):
    id: str
    created_at: datetime
    model: str | None
    version: int | None
    device: str
    estimated_us: float | None


class Placement(Decision, PlacementInfo):
    options: dict[str, Any] = Field(description="What was asked for, without the graph and the inputs")
    reference_kernels: list[str] = Field(description="Operators that run on ONNX's slow reference code")
    advice: list[Advice] | None = Field(None, description="Most time saved first; null unless asked for")
    run: Run | None = None

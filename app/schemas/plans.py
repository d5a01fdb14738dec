"""What the planner answers. Unknown figures are null, never zero."""

from pydantic import Field

from app.base.documents import Choice, ResponseModel
from app.base.units import size
from app.capability.document import Source
from app.capability.reasons import Reason


class Evidence(Choice):
    """What a time or an energy rests on, strongest first."""

    MEASURED = "measured"
    COMPILED = "compiled"
    FITTED = "fitted"
    TIMINGS = "timings"
    RATIOS = "ratios"
    NONE = "none"


class Estimated(ResponseModel):
    estimated_us: float | None
    source: Source | None = Field(None, description="`measured` only for a time measured on this very model")
    range_us: tuple[float, float] | None = Field(None, description="Where the real time is likely to fall")
    estimated_energy: float | None = Field(None, description="In microseconds of the reference CPU's power")
    evidence: Evidence | None = Field(None, description="null in a placement that an earlier release stored")
    sustained: bool = Field(False, description="The time is that of the device once it is hot")
    energy_uj: float | None = Field(None, description="Of one inference")
    energy_evidence: Evidence | None = Field(None, description="`measured` only if a meter counted it for this model")
    variant: dict[str, str] = Field({}, description="The settings that the model is run with there")
    checked: bool | None = Field(
        None,
        description="The model was measured there, or each operation met a rule that its device lists. "
        "If false, it is only assumed to run",
    )


class Candidate(Estimated):
    device: str
    host: str | None


class Rejection(ResponseModel):
    device: str
    reasons: list[Reason]


class PlanStep(ResponseModel):
    device: str
    operations: list[str]
    estimated_us: float | None = Field(description="Its operations and its launch")
    launch_us: float = 0
    start_us: float | None = None
    end_us: float | None = None
    rank: int | None = Field(None, description="Of the ready steps, the dataflow executor takes the highest first")
    subgraphs: dict[str, "SubgraphPlan"] = Field(
        {}, description="Set if the step is one If or Loop that is partitioned inside. By the attribute's name"
    )


class MovementKind(Choice):
    TRANSFER = "transfer"
    PERMUTE = "permute"
    CONVERSION = "conversion"


class Movement(ResponseModel):
    """A cost that lies between operations."""

    kind: MovementKind
    tensor: str
    from_: str | None = Field(alias="from", description="null is host memory")
    to: str | None
    on: str | None = Field(None, description="The device that permutes or converts")
    bytes: int
    estimated_us: float
    source: Source
    start_us: float | None = None


class SubgraphPlan(ResponseModel):
    """A branch of an If, or one pass of a Loop. Its times count from its own start."""

    estimated_us: float | None
    steps: list[PlanStep]
    movements: list[Movement]


class Search(Choice):
    EXACT = "exact"
    BOUNDED = "bounded"
    RULE = "rule"


class Plan(Estimated):
    device: str = Field(description="The device that does most of the work")
    host: str | None
    steps: list[PlanStep]
    movements: list[Movement]
    shares: dict[str, float] = Field(description="Each device's share of the reference CPU's time for the graph")
    revisions: dict[str, int | None] = Field(description="The capability revision of each device in the plan")
    search: Search = Field(
        description="exact: no plan is cheaper. bounded: the best that a limited search found. "
        "rule: what the strategy's own rule gives"
    )
    notes: list[str]

    @property
    def is_on_one_device(self) -> bool:
        return len(self.steps) == 1 and not self.steps[0].subgraphs


class MemoryNeed(ResponseModel):
    """Of the whole graph, by Muster's count: operations run in order, and none is tiled or works in place."""

    weights_bytes: int
    peak_working_bytes: int | None = Field(description="The most that is live at once; null if a size is not known")

    def describe(self) -> str:
        peak = "is not known" if self.peak_working_bytes is None else f"is {size(self.peak_working_bytes)}"
        return f"The weights take {size(self.weights_bytes)}, and the peak of working memory {peak}."


class NextMeasurement(ResponseModel):
    device: str
    sustained: bool = Field(False, description="It takes the scenario `sustained`")
    detail: str = Field(description="Why there")


class Decision(Plan):
    memory: MemoryNeed | None = Field(None, description="null in a placement that an earlier release stored")
    candidates: list[Candidate] = Field(description="Devices that can run the whole graph alone, best first")
    candidates_total: int
    rejected: list[Rejection] = Field(description="Devices that cannot run the whole graph alone")
    rejected_total: int
    next_measurement: NextMeasurement | None = Field(None, description="The one that would most change this answer")


class Advice(ResponseModel):
    kind: str = Field(description="shapes, quantize, postProcessing, operator, memory, relaxed or acrossHosts")
    detail: str
    estimated_us: float | None = Field(description="Of the plan that following it would give")
    saved_us: float | None = Field(description="Under LOW_POWER it may be negative")
    energy_uj: float | None = Field(None, description="Of that plan")
    evidence: Evidence | None = Field(None, description="Of that plan. Unless `measured`, the gain is an estimate")
    op: str | None = None
    operations: list[str] = []


class HostPlan(Estimated):
    host: str | None
    device: str | None = Field(None, description="null if the host cannot run the graph")
    shares: dict[str, float] = {}
    steps: int = 0
    blockers: list[Reason] = []


class OperationSupport(ResponseModel):
    operation: str
    op: str
    supported: bool
    checked: bool | None = Field(None, description="If false, `supported` is only assumed: no rule or run says so")
    computed_as: str | None = Field(description="Set if it is widened to float32 or narrowed to float16")
    reasons: list[Reason]

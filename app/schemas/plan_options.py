"""What a caller can ask of the planner."""

from pydantic import Field

from app.base.documents import Amount, Choice, Count, Document, Flag, Name
from app.capability.document import FloatFlag
from app.graph.types import Precision


class Preference(Choice):
    LOW_POWER = "LOW_POWER"
    FAST_SINGLE_ANSWER = "FAST_SINGLE_ANSWER"
    SUSTAINED_SPEED = "SUSTAINED_SPEED"


# Each value names a file in app/planning/strategies.
class Strategy(Choice):
    AUTO = "auto"
    SINGLE = "single"
    NNAPI = "nnapi"
    HEFT = "heft"


class Executor(Choice):
    LINEAR = "linear"
    DATAFLOW = "dataflow"
    PARALLEL = "parallel"


class Partitioning(Choice):
    """NNAPI's modes."""

    NONE = "none"
    WITH_FALLBACK = "withFallback"
    WITHOUT_FALLBACK = "withoutFallback"


class PlanOptions(Document):
    preference: Preference = Preference.FAST_SINGLE_ANSWER
    relaxed: Flag = Field(False, description="float32 may be computed as float16")
    requires: dict[Precision, list[FloatFlag]] = Field({}, description="Precisions, and the flags that each must have")
    strategy: Strategy = Strategy.AUTO
    executor: Executor = Executor.LINEAR
    partitioning: Partitioning = Field(
        Partitioning.WITH_FALLBACK,
        description="none: all on a CPU. withFallback: a CPU takes over if the plan or a step fails",
    )
    devices: list[Name] | None = Field(None, max_length=10_000, description="Only these devices")
    selector: str | None = Field(None, description="Only devices whose labels match")
    require_worker: Flag = Field(False, description="Only devices with a live worker")
    across_hosts: Flag = Field(False, description="A plan may use devices of several hosts")
    pin: dict[str, Name] = Field(
        {}, max_length=10_000, description="An operation's name, or an operator, to the device that must run it"
    )
    exclude: dict[str, list[Name]] = Field(
        {}, max_length=10_000, description="As `pin`, to the devices that must not run it"
    )
    max_steps: Count | None = Field(None, ge=1)
    deadline_us: Amount | None = Field(None, gt=0, description="Only plans that are estimated to end within this")
    profiling: Flag = Field(False, description="Prefer what has no timing yet, if the strategy can")
    limit: Count = Field(10, le=1000, description="The length of `candidates` and of `rejected`")

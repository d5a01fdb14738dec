"""Measurements, and the benchmarks that ask for them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from app.base.documents import Amount, Choice, Count, Document, Name, ResponseModel
from app.base.names import NAME_PATTERN
from app.capability.document import Source
from app.graph.ir import Origin
from app.schemas.accuracy import OutputAccuracy
from app.schemas.placements import Shapes

ModelReference = Annotated[str, Field(pattern=NAME_PATTERN.removesuffix("$") + r"(@[0-9]{1,9})?$")]
# These come from agents too, so each has a bound.
Microseconds = Annotated[float, Field(ge=0, le=1e15, allow_inf_nan=False)]
Line = Annotated[str, Field(max_length=2000)]


class MeasurementStatus(Choice):
    QUEUED = "QUEUED"
    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    # The runtime refuses the file.
    UNSUPPORTED = "UNSUPPORTED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"


UNFINISHED = (MeasurementStatus.QUEUED, MeasurementStatus.RUNNING)


class MeasurementKind(Choice):
    """How it came about."""

    BENCHMARK = "benchmark"
    # Times that were posted, or imported from another tool's log.
    OBSERVATION = "observation"
    # The latest warm runs on the device's own worker.
    RUNS = "runs"


class ErrorCode(Choice):
    """Why a measurement gave no figures."""

    REFUSED = "REFUSED"
    RUNTIME_ERROR = "RUNTIME_ERROR"
    CRASHED = "CRASHED"
    TIMED_OUT = "TIMED_OUT"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    NOT_DOWNLOADED = "NOT_DOWNLOADED"
    DEVICE_OFFLINE = "DEVICE_OFFLINE"
    WITHDRAWN = "WITHDRAWN"


class MeasurementError(ResponseModel):
    code: Annotated[str, Field(max_length=64)]
    detail: Line = Field(description="In the runtime's own words, where it has any")


class Latency(ResponseModel):
    """The whole model's warm time inside the runtime."""

    min_us: Microseconds
    p10_us: Microseconds | None = None
    median_us: Microseconds = Field(gt=0)
    p90_us: Microseconds
    runs: int = Field(ge=1, lt=2**31)
    settled: bool | None = Field(None, description="False if time ran out before the median settled")

    @classmethod
    def of(cls, samples_us: Sequence[float], settled: bool | None = None) -> "Latency":
        least, p10, median, p90 = np.quantile(samples_us, [0, 0.1, 0.5, 0.9]).tolist()
        return cls(min_us=least, p10_us=p10, median_us=median, p90_us=p90, runs=len(samples_us), settled=settled)


class OperationResult(ResponseModel):
    """One of the file's own operations."""

    index: int = Field(ge=0, lt=2**31)
    name: Line
    op: Line = Field(description="In the file's vocabulary")
    accelerated: bool | None = Field(None, description="False if it fell back; null if the runtime does not tell")
    us: Microseconds | None = None
    reason: Line | None = Field(None, description="Why it fell back")

    @classmethod
    def of(
        cls, origin: Origin, accelerated: bool | None, us: float | None = None, reason: str | None = None
    ) -> "OperationResult":
        """Cuts the texts to what a result may hold."""
        name, op, reason = origin.name[:2000], origin.op[:2000], reason and reason[:2000]
        return cls(index=origin.index, name=name, op=op, accelerated=accelerated, us=us, reason=reason)


class ReferenceComparison(ResponseModel):
    reference: Line = Field(description="What the outputs were compared with")
    passed: bool
    outputs: list[OutputAccuracy] = Field([], max_length=1000)


class MemoryUse(ResponseModel):
    needed_bytes: int
    available_bytes: int | None


class Result(ResponseModel):
    """What was found. Unknown figures are null."""

    status: MeasurementStatus
    latency: Latency | None = None
    load_us: Microseconds | None = None
    first_us: Microseconds | None = Field(None, description="The first inference, which is cold")
    peak_bytes: int | None = Field(None, ge=0, lt=2**63, description="What loading and running added to the process")
    accelerator_us: Microseconds | None = Field(None, description="A compiler's time for the part that it took")
    memory: dict[Line, MemoryUse] | None = Field(None, max_length=16, description="From a compiler, by kind of memory")
    operations: list[OperationResult] = Field([], max_length=1_000_000)
    accuracy: ReferenceComparison | None = None
    details: dict[Line, Line] = Field({}, max_length=100, description="Such as the precision that was really used")
    notes: list[Line] = Field([], max_length=100)
    error: MeasurementError | None = None

    @classmethod
    def failure(cls, code: ErrorCode, detail: str) -> "Result":
        statuses = {ErrorCode.REFUSED: MeasurementStatus.UNSUPPORTED, ErrorCode.WITHDRAWN: MeasurementStatus.CANCELLED}
        error = MeasurementError(code=code, detail=detail[:2000])
        return cls(status=statuses.get(code, MeasurementStatus.FAILED), error=error)

    @property
    def accelerated_count(self) -> int | None:
        """Of the operations that are known to be. It is 0 only if every one is known to have fallen back."""
        verdicts = [operation.accelerated for operation in self.operations]
        if not verdicts or (None in verdicts and True not in verdicts):
            return None
        return verdicts.count(True)


class Measurement(Result):
    """What one source says about one model on one device. Once it has finished, it never changes."""

    id: str
    kind: MeasurementKind
    source: Source = Source.MEASURED
    benchmark: str | None
    model: str | None = Field(description="null for a graph that was posted and not stored")
    model_version: int | None
    device: str
    driver_version: str | None = Field(description="null until the device takes it up")
    shapes: dict[str, list[int]] | None = Field(description="Of the inputs; null if that was not recorded")
    own_inputs: bool = Field(description="It ran on the inputs that are kept with the model, not on seeded ones")
    created_at: datetime
    finished_at: datetime | None


class BenchmarkStatus(Choice):
    QUEUED = "QUEUED"
    RUNNING = "RUNNING"
    FINISHED = "FINISHED"
    CANCELLED = "CANCELLED"


class BenchmarkRequest(Document):
    models: list[ModelReference] = Field(min_length=1, max_length=1000, description="Each NAME or NAME@VERSION")
    devices: list[Name] | None = Field(None, max_length=10_000, description="Else all that have an agent or a worker")
    selector: str | None = Field(None, description="Only devices whose labels match")
    shapes: Shapes = Field({}, description="Input name to shape, for each model that has such an input")
    seconds: Amount = Field(3, ge=0.1, le=600, description="The longest that one model is repeated for")
    wait_seconds: Count = Field(300, le=30 * 86_400, description="How long to wait for a device that is offline")


class BenchmarkInfo(ResponseModel):
    id: str
    status: BenchmarkStatus
    created_at: datetime
    created_by: str
    wait_seconds: int
    total: int = Field(description="Measurements")
    finished: int


class Benchmark(BenchmarkInfo):
    measurements: list[Measurement]


class ModelInputs(Document):
    inputs: dict[str, Any] = Field(description="As for a run. Inputs that are left out are seeded")

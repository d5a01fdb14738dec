"""Measurements, and the benchmarks that ask for them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from app.base.documents import Amount, Choice, Count, Document, Name, ResponseModel, Text
from app.base.names import NAME_PATTERN
from app.capability.document import Source
from app.graph.ir import Origin
from app.schemas.accuracy import ReferenceComparison
from app.schemas.diffs import LayerDiff
from app.schemas.placements import Shapes
from app.schemas.variants import Variant

ModelReference = Annotated[str, Field(pattern=NAME_PATTERN.removesuffix("$") + r"(@[0-9]{1,9})?$")]
# These come from agents too, so each has a bound.
Microseconds = Annotated[float, Field(ge=0, le=1e15, allow_inf_nan=False)]
Line = Annotated[str, Field(max_length=2000)]
_Integer = Annotated[int, Field(strict=True, ge=-(2**63), lt=2**63)]
_Number = Annotated[float, Field(ge=-1e30, le=1e30, allow_inf_nan=False)]
Metrics = Annotated[dict[Line, _Integer | _Number], Field(max_length=100)]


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
    # For the model gate. It is never a baseline, and placement ignores it.
    CHECK = "check"
    # A step of a tuning's search. The same holds.
    TUNING = "tuning"


class Scenario(Choice):
    """How the model is put to work."""

    # Back to back, until the median settles.
    BURST = "burst"
    # Back to back for minutes, so that the device gets hot.
    SUSTAINED = "sustained"
    # Frames come at a rate, as from a camera.
    PACED = "paced"


class Lengths(Document):
    """Of a language model's case, in tokens. The defaults are llama-bench's. A saved table may lack either test."""

    prompt: int = Field(512, ge=0, le=2**24)
    answer: int = Field(128, ge=0, le=2**24, description="The tokens that it generates")

    @property
    def as_shapes(self) -> dict[str, list[int]]:
        """A measurement shows them where other models have their inputs' shapes."""
        return {"prompt": [self.prompt], "answer": [self.answer]}


def _has_both_tests(lengths: Lengths) -> Lengths:
    if not (lengths.prompt and lengths.answer):
        raise ValueError("The prompt and the answer each need a token or more")
    return lengths


AskedLengths = Annotated[Lengths, AfterValidator(_has_both_tests)]
# In the details of a result whose inference is one generated token.
PER_TOKEN = {"inference": "one generated token"}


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
    # The device cannot take this kind of measurement, whatever the model.
    NOT_OFFERED = "NOT_OFFERED"


class MeasurementError(ResponseModel):
    code: Annotated[str, Field(max_length=64)]
    detail: Line = Field(description="In the runtime's own words, where it has any")


class Latency(ResponseModel):
    """The whole model's warm time inside the runtime. What another tool's log leaves out is null."""

    min_us: Microseconds | None = None
    p10_us: Microseconds | None = None
    median_us: Microseconds = Field(gt=0)
    p90_us: Microseconds | None = None
    p99_us: Microseconds | None = None
    max_us: Microseconds | None = None
    std_us: Microseconds | None = None
    runs: int | None = Field(None, ge=1, lt=2**31)
    settled: bool | None = Field(None, description="False if time ran out before the median settled")
    quiet_us: Microseconds | None = Field(
        None, gt=0, description="The median of its quickest 25 ms; the gate judges it"
    )
    pace_us: Microseconds | None = Field(
        None, gt=0, description="The best time of a fixed piece of arithmetic meanwhile, which shows a busy machine"
    )
    waiting_share: float | None = Field(None, ge=0, le=1, description="Of the time, what it spent waiting for a core")

    @classmethod
    def of(cls, samples_us: Sequence[float], **more: Any) -> "Latency":
        names = "min_us", "p10_us", "median_us", "p90_us", "p99_us", "max_us"
        quantiles = dict(zip(names, np.quantile(samples_us, [0, 0.1, 0.5, 0.9, 0.99, 1]).tolist(), strict=True))
        return cls(**quantiles, **{"runs": len(samples_us)} | more, std_us=float(np.std(samples_us)))


class CurvePoint(ResponseModel):
    """A stretch of a sustained run."""

    seconds: float = Field(ge=0, le=1e30, allow_inf_nan=False, description="From the run's start to the stretch's end")
    median_us: Microseconds = Field(gt=0)
    power_w: _Number | None = None
    temperature_c: _Number | None = None


class MeterInfo(ResponseModel):
    name: Line
    covers: Line = Field(description="What it counts the energy of, such as a card or a whole board")
    problem: Line | None = Field(None, description="Why it gave no energy")

    @property
    def label(self) -> str:
        """Energies are compared only if this is the same."""
        return f"{self.name}, which covers {self.covers}"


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


class Acceleration(ResponseModel):
    """How much the accelerator took, from a tool that does not say which operations."""

    whole: bool
    taken: int | None = Field(None, ge=0, lt=2**31, description="Of the runtime's own nodes")
    total: int | None = Field(None, ge=0, lt=2**31)


class OutputAgreement(ResponseModel):
    name: Line
    top1: float | None = Field(None, ge=0, le=1, description="The share of equal choices; null if it makes no choice")
    classes: int | None = Field(None, description="How many different classes the stored model chose")
    identical: bool
    snr_db: float | None = Field(None, allow_inf_nan=False, description="Signal to noise; null where it is not finite")
    lost_values: int = Field(0, ge=0, description="NaN or infinite where the other file has a number")
    are_boxes: bool = Field(False, description="They are matched as detections, and `top1` is the share that matched")
    skipped: Line | None = Field(None, description="Why it was not compared")


class Agreement(ResponseModel):
    """How a draft's outputs follow a stored model's over a data set, both run on one device."""

    samples: int
    outputs: list[OutputAgreement] = Field(max_length=1000)


class MemoryUse(ResponseModel):
    needed_bytes: int = Field(ge=0, lt=2**63)
    available_bytes: int | None = Field(ge=0, lt=2**63)


class Result(ResponseModel):
    """What was found. Unknown figures are null."""

    status: MeasurementStatus
    source: Source = Field(Source.MEASURED, description="`estimated` from a compiler, which runs nothing on the device")
    metrics: Metrics = Field({}, description="By name. A device sends only those that have no key of their own")
    latency: Latency | None = None
    prompt_latency: Latency | None = Field(None, description="Of a language model, for its whole prompt")
    load_us: Microseconds | None = None
    first_us: Microseconds | None = Field(None, description="The first inference, which is cold")
    peak_bytes: int | None = Field(None, ge=0, lt=2**63, description="What loading and running added to the process")
    meter: MeterInfo | None = Field(None, description="Where its energy and power are from")
    curve: list[CurvePoint] = Field([], max_length=1000, description="Of a sustained run")
    accelerator_us: Microseconds | None = Field(None, description="A compiler's time for the part that it took")
    memory: dict[Line, MemoryUse] | None = Field(None, max_length=16, description="From a compiler, by kind of memory")
    operations: list[OperationResult] = Field([], max_length=1_000_000)
    acceleration: Acceleration | None = None
    accuracy: ReferenceComparison | None = None
    agreement: Agreement | None = None
    diff: LayerDiff | None = Field(None, description="Against another file, layer by layer")
    labelled: bool = Field(False, description="It was asked for its accuracy against labels")
    has_text: bool = Field(False, description="It was asked for its perplexity on a text")
    details: dict[Line, Line] = Field({}, max_length=100, description="Such as the precision that was really used")
    recipe: list[Line] = Field([], max_length=100, description="The lines that apply its variant in an application")
    screening: bool = Field(False, description="It was only a quick look, to rule out clear losers")
    notes: list[Line] = Field([], max_length=100)
    error: MeasurementError | None = None

    @classmethod
    def failure(cls, code: ErrorCode, detail: str) -> "Result":
        statuses = {ErrorCode.REFUSED: MeasurementStatus.UNSUPPORTED, ErrorCode.WITHDRAWN: MeasurementStatus.CANCELLED}
        error = MeasurementError(code=code, detail=detail[:2000])
        return cls(status=statuses.get(code, MeasurementStatus.FAILED), error=error)

    @property
    def is_compiled(self) -> bool:
        return self.source is Source.ESTIMATED

    @property
    def is_per_token(self) -> bool:
        return self.details.items() >= PER_TOKEN.items()

    def with_note(self, note: str) -> "Result":
        return self.model_copy(update={"notes": [*self.notes, note[:2000]]})

    @property
    def accelerated_count(self) -> int | None:
        """Of the operations that are known to be. It is 0 only if every one is known to have fallen back."""
        verdicts = [operation.accelerated for operation in self.operations]
        if not verdicts or (None in verdicts and True not in verdicts):
            return None
        return verdicts.count(True)

    @property
    def fallback_count(self) -> int | None:
        """The least number of operations that fell back, or None if nothing was told."""
        if self.accelerated_count is not None:
            return sum(operation.accelerated is False for operation in self.operations)
        if self.acceleration is None:
            return None
        if self.acceleration.taken is None or self.acceleration.total is None:
            return 0 if self.acceleration.whole else 1
        return self.acceleration.total - self.acceleration.taken


class Outcome(Choice):
    NO_BASELINE = "NO_BASELINE"
    PASSED = "PASSED"
    REGRESSION = "REGRESSION"
    # It is over a budget, or does not work where it has no baseline that did.
    FAILED = "FAILED"
    # It looks worse, but noise can explain that.
    TOO_NOISY = "TOO_NOISY"
    # A figure that the verdict needs is missing.
    UNKNOWN = "UNKNOWN"

    @property
    def is_pass(self) -> bool:
        return self in (Outcome.NO_BASELINE, Outcome.PASSED)


class Verdict(ResponseModel):
    """How a measurement compares with its baseline and any budgets."""

    outcome: Outcome
    compared_with: str | None = Field(None, description="The id of the measurement that the baseline's speed is from")
    baseline_was_pinned: bool = False
    baseline: dict[str, float] = Field({}, description="Its level, by metric")
    reasons: list[str] = Field([], description="What is worse, or why that cannot be told")
    metrics: list[str] = Field([], description="Those that the reasons quote")
    budgets: list[str] = Field([], description="Those that its benchmark gave. They leave `outcome` as it is")
    over_budget: list[str] = Field([], description="How it misses them, or why that cannot be told")
    loose: bool = Field(False, description="It passed only by its job's own threshold, so it closes no regression")

    @property
    def all_reasons(self) -> list[str]:
        return list(dict.fromkeys([*self.reasons, *self.over_budget]))


class Measurement(Result):
    """What one source says about one model on one device. Once it has finished, it never changes."""

    id: str
    kind: MeasurementKind
    benchmark: str | None
    model: str | None = Field(description="null for a draft, or a graph that was posted and not stored")
    model_version: int | None
    draft: str | None = Field(None, description="The name of the draft that was measured")
    device: str
    driver_version: str | None = Field(description="null until the device takes it up")
    case: str = Field("", description="Measurements with the same case and device form a series")
    variant: dict[str, str] = Field({}, description="Setting to value. Empty for the device's defaults")
    scenario: Scenario = Scenario.BURST
    rate: float | None = Field(None, description="Of a paced run, in frames a second")
    commit: str | None = None
    branch: str | None = None
    commit_url: str | None = None
    shapes: dict[str, list[int]] | None = Field(description="Of the inputs; null if that was not recorded")
    own_inputs: bool = Field(description="It ran on the inputs that are kept with the model, not on seeded ones")
    created_at: datetime
    finished_at: datetime | None
    verdict: Verdict | None = Field(None, description="null for what is not judged, such as a device's absence")
    open: bool = Field(False, description="A regression that nobody accepted and no later measurement replaced")
    accepted_by: str | None = None
    pinned: bool = Field(False, description="Later measurements are compared with this one")
    is_shortened: bool = Field(False, description="A long list left out its `operations` and `diff`. Get it by its id")

    @property
    def length(self) -> int:
        return len(self.operations) + (len(self.diff.layers) if self.diff else 0)

    def shortened(self) -> Self:
        taken, total = self.accelerated_count, len(self.operations)
        counted = None if taken is None else Acceleration(whole=taken == total, taken=taken, total=total)
        acceleration = self.acceleration or counted
        return self.model_copy(
            update={"operations": [], "diff": None, "acceleration": acceleration, "is_shortened": True}
        )

    @property
    def outcome(self) -> Outcome | None:
        """Its verdict's, except that what was accepted has passed."""
        if self.verdict is None:
            return None
        return Outcome.PASSED if self.accepted_by else self.verdict.outcome


class BenchmarkStatus(Choice):
    QUEUED = "QUEUED"
    RUNNING = "RUNNING"
    FINISHED = "FINISHED"
    CANCELLED = "CANCELLED"


_DEFAULT_SECONDS = {Scenario.BURST: 3, Scenario.SUSTAINED: 300, Scenario.PACED: 30}
_LONGEST_BURST_SECONDS = 600


class Checkout(Document):
    """Where in a repository a measurement is asked for."""

    commit: Text | None = None
    branch: Text | None = None
    commit_url: Annotated[str, Field(pattern=r"^https?://[^\s@]+$", max_length=1000)] | None = Field(
        None, description="The commit's page, which the dashboard links to"
    )


class MeasuringRequest(Checkout):
    """What benchmarks and checks share."""

    devices: list[Name] | None = Field(None, max_length=10_000, description="Else all that can measure the file")
    selector: str | None = Field(None, description="Only devices whose labels match")
    shapes: Shapes | Annotated[list[Shapes], Field(min_length=1, max_length=100)] = Field(
        {}, description="Input name to shape, for each model that has such an input. A list has a case for each item"
    )
    lengths: list[AskedLengths] = Field([], max_length=100, description="For language models. A case for each item")
    scenario: Scenario = Scenario.BURST
    rate: Annotated[Amount, Field(ge=0.01, le=10_000)] | None = Field(None, description="Frames a second, for `paced`")
    seconds: Annotated[Amount, Field(ge=0.1, le=86_400)] = Field(
        default_factory=lambda given: _DEFAULT_SECONDS[given.get("scenario", Scenario.BURST)],
        description="The longest that a burst takes, 3 by default. `sustained` (300) and `paced` (30) take all of it",
    )
    wait_seconds: Count = Field(300, le=30 * 86_400, description="How long to wait for a device that is offline")
    threshold: Amount | None = Field(None, le=100, description="Instead of MUSTER_SLOWDOWN_THRESHOLD")
    data_set: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = Field(None, description="Its id")
    labels: Line | None = Field(None, description="The data set's array that has each sample's class")
    state: dict[Line, Line] = Field(
        {}, max_length=1000, description="Outputs, each with the input that gets it with the data set's next sample"
    )

    @property
    def chooses_devices(self) -> bool:
        return self.devices is not None or bool(self.selector)

    @property
    def has_data_set(self) -> bool:
        return self.data_set is not None

    @model_validator(mode="after")
    def _scenario_fits(self) -> Self:
        if (self.scenario is Scenario.PACED) != (self.rate is not None):
            raise ValueError("The scenario 'paced' and a 'rate' go together, as in --scenario paced --rate 30")
        if self.scenario is Scenario.BURST and self.seconds > _LONGEST_BURST_SECONDS:
            raise ValueError(f"A burst has at most {_LONGEST_BURST_SECONDS} 'seconds'. Use the scenario 'sustained'")
        if self.rate and self.rate * self.seconds < 2:
            raise ValueError("At this 'rate', fewer than two frames would come. Give more 'seconds'")
        return self

    @model_validator(mode="after")
    def _data_set_fits(self) -> Self:
        if (self.labels is not None or self.state) and not self.has_data_set:
            raise ValueError("'labels' and 'state' describe a data set. Give 'dataSet' too")
        shaped = {name for shapes in self.shapes_by_case for name in shapes}
        if self.has_data_set and (len(self.shapes_by_case) > 1 or not shaped <= set(self.state.values())):
            raise ValueError("The data set's samples decide the shapes. Give 'shapes' or 'inputs', not both")
        return self

    @property
    def shapes_by_case(self) -> list[Shapes]:
        return self.shapes if isinstance(self.shapes, list) else [self.shapes]


class BenchmarkRequest(MeasuringRequest):
    models: list[ModelReference] = Field([], max_length=1000, description="Each NAME or NAME@VERSION")
    drafts: list[Name] = Field(
        [], max_length=1000, description="Ids. Each is judged as the next version of its name, and moves no baseline"
    )
    inputs: dict[str, dict[str, Any]] = Field(
        {}, description="For an item of `models` or `drafts`: tensors by input name, instead of those kept with it"
    )
    budgets: list[Text] = Field(
        [], max_length=100, description="Each as in `p99Us<=5ms`, for the verdict's `overBudget`"
    )
    variant: Variant | None = Field(None, description="Instead of each model's own choice. Empty for the defaults")

    @model_validator(mode="after")
    def _names_its_models(self) -> Self:
        if not self.models and not self.drafts:
            raise ValueError("Give 'models' or 'drafts'")
        if self.inputs and self.data_set:
            raise ValueError("Give 'inputs' or 'dataSet', not both")
        if not self.inputs.keys() <= {*self.models, *self.drafts}:
            raise ValueError("Each key of 'inputs' must be an item of 'models' or 'drafts'")
        return self


class BenchmarkInfo(ResponseModel):
    id: str
    status: BenchmarkStatus
    created_at: datetime
    created_by: str
    wait_seconds: int
    total: int = Field(description="Measurements")
    finished: int
    under_way: float = Field(0, description="How far running ones have got, as shares, summed")


class Benchmark(BenchmarkInfo):
    measurements: list[Measurement]


class ModelInputs(Document):
    inputs: dict[str, Any] = Field(description="As for a run. Inputs that are left out are seeded")


class DataSetInfo(ResponseModel):
    id: str
    shapes: dict[str, list[int]] = Field(description="Of its arrays")

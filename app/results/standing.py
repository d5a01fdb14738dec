"""Where a model stands on a device. Placement, the table of models and the estimates all ask `standing`."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from app.schemas.measurements import ErrorCode, MeasurementKind, MeasurementStatus, Result, Scenario


class Answer(StrEnum):
    """What a result says of the model on its device."""

    RUNS = "runs"
    WRONG = "wrong"
    REFUSED = "refused"
    FAILED = "failed"
    # It passed the device's limit on time or memory, which it may not do at other shapes.
    TOO_LARGE = "too large"


_ANSWERS_BY_ERROR: dict[str, Answer | None] = {
    ErrorCode.TIMED_OUT: Answer.TOO_LARGE,
    ErrorCode.OUT_OF_MEMORY: Answer.TOO_LARGE,
    ErrorCode.DEVICE_OFFLINE: None,
    ErrorCode.NOT_DOWNLOADED: None,
    ErrorCode.WITHDRAWN: None,
    ErrorCode.NOT_OFFERED: None,
}


def answer_of(result: Result) -> Answer | None:
    """None if the model never reached the runtime."""
    if result.status is MeasurementStatus.SUCCEEDED:
        return Answer.WRONG if result.accuracy and not result.accuracy.passed else Answer.RUNS
    if result.status is MeasurementStatus.UNSUPPORTED:
        return Answer.REFUSED
    return _ANSWERS_BY_ERROR.get(result.error.code, Answer.FAILED) if result.error else None


@dataclass(frozen=True)
class Answered:
    """As much of a measurement as `standing` and its callers need."""

    id: str
    device: str
    kind: MeasurementKind
    # A hash of the file, its shapes and whether it ran relaxed.
    conditions: str
    # Empty for the device's defaults.
    variant_key: str
    is_of_present_driver: bool
    answer: Answer
    # The median, the 10th and the 90th percentile, if they were measured.
    times_us: tuple[float, float, float] | None
    scenario: Scenario
    sustained_us: float | None
    energy_uj: float | None
    error: str | None
    # A compiler's whole result, even if the model does not fit.
    compiled: Result | None
    # What the reference CPU would take, and what the device's present document estimates.
    reference_us: float | None
    estimated_us: float | None


class Asked(NamedTuple):
    """The conditions that answer a question."""

    # A benchmark runs with the device's own options, whatever a request allows.
    of_benchmarks: Container[str] = ()
    of_others: Container[str] = ()

    def includes(self, answered: Answered) -> bool:
        is_benchmark = answered.kind is MeasurementKind.BENCHMARK
        return answered.conditions in (self.of_benchmarks if is_benchmark else self.of_others)


class Standing(NamedTuple):
    # The measurement that decides whether the model runs here, and how fast.
    deciding: Answered | None
    # With none, the nearest that there is: at other shapes, or under an earlier driver. They decide nothing.
    at_other_shapes: Answered | None = None
    outdated: Answered | None = None
    # If the model runs here, those that say what an inference costs, and how long it takes once the device is hot.
    with_energy: Answered | None = None
    sustained: Answered | None = None


def standing(of_one_file_and_device: Sequence[Answered], asked: Asked, variant_key: str = "") -> Standing:
    """The newest answer under the present driver decides, so a crash or wrong outputs outrank an older time.

    Only the variant in use has a say, even while it has no answer.
    """
    of_variant = [each for each in of_one_file_and_device if each.variant_key == variant_key]
    present = [each for each in of_variant if each.is_of_present_driver]
    answers = [each for each in present if asked.includes(each)]
    if newest := _newest(answers):
        return _running(answers) if newest.answer is Answer.RUNS else Standing(newest)
    # Only a benchmark is known not to have run relaxed.
    elsewhere = [each for each in present if each.kind is MeasurementKind.BENCHMARK]
    has_run = any(each.answer is Answer.RUNS for each in present)
    # A failure at other shapes holds here too, unless the file has been seen to run.
    if not has_run and (failure := _newest([each for each in present if each.answer is not Answer.TOO_LARGE])):
        return Standing(failure)
    outdated = [each for each in of_variant if each.answer is Answer.RUNS and not each.is_of_present_driver]
    return Standing(None, _newest(elsewhere), _newest(outdated))


def _running(answers: Sequence[Answered]) -> Standing:
    """Each scenario answers its own question, and a result without energy does not take back an earlier one's."""
    good = [each for each in answers if each.answer is Answer.RUNS]

    def newest_of(scenario: Scenario, among: Sequence[Answered]) -> Answered | None:
        return _newest([each for each in among if each.scenario is scenario])

    metered = [each for each in good if each.energy_uj]
    return Standing(
        newest_of(Scenario.BURST, good) or _newest(good),
        # A paced run's energy includes the pauses between its frames.
        with_energy=newest_of(Scenario.BURST, metered) or newest_of(Scenario.SUSTAINED, metered),
        sustained=newest_of(Scenario.SUSTAINED, good),
    )


def _newest(answers: Sequence[Answered]) -> Answered | None:
    """Warm runs count last. Their times include moving inputs and outputs, and their outputs are not compared."""
    return max(answers, key=lambda each: (each.kind is not MeasurementKind.RUNS, each.id), default=None)

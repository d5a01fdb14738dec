"""Measurements as rows: rounded for people, or exact for a spreadsheet."""

from collections.abc import Iterator, Mapping, Sequence

from app.base.units import binary_size, duration, memory_name, size
from app.schemas.measurements import Measurement, MeasurementKind, MeasurementStatus, MemoryUse, Outcome, Result

HEADERS = (
    *("Model", "Device", "Median>", "Min>", "p90>", "Load>", "First>", "Memory>"),
    *("Accelerated>", "Outputs", "Gate"),
)
CSV_HEADERS = (
    *("id", "model", "version", "device", "driver", "shapes", "status", "source", "median_us", "min_us", "p90_us"),
    *("runs", "load_us", "first_us", "peak_bytes", "accelerated", "operations", "outputs_agree", "gate", "error"),
    *("accelerator_us", "sram_bytes", "sram_available_bytes", "flash_bytes", "flash_available_bytes"),
)
_OUTCOME_WORDS: dict[Outcome | None, str] = {
    Outcome.NO_BASELINE: "first",
    Outcome.PASSED: "passed",
    Outcome.REGRESSION: "REGRESSION",
    Outcome.TOO_NOISY: "TOO NOISY",
}


def model_of(measurement: Measurement) -> str:
    if measurement.model:
        return f"{measurement.model}@{measurement.model_version}"
    return "(draft of a check)" if measurement.kind is MeasurementKind.CHECK else "(posted graph)"


def shapes_of(measurement: Measurement) -> str:
    return shapes_text(measurement.shapes)


def shapes_text(shapes: Mapping[str, Sequence[int]] | None) -> str:
    return " ".join(f"{name}={','.join(map(str, shape))}" for name, shape in (shapes or {}).items())


def median_of(measurement: Measurement) -> str:
    """Or else why there is none."""
    if measurement.status is not MeasurementStatus.SUCCEEDED:
        return measurement.status
    median = time_of(measurement)
    return f"~{median}" if _is_unsettled(measurement) else median


def time_of(result: Result) -> str:
    if result.latency:
        return ("est. " if result.is_compiled else "") + duration(result.latency.median_us)
    return f"NPU part only: est. {duration(result.accelerator_us)}" if result.accelerator_us else "unknown"


def memory_of(measurement: Measurement) -> str | None:
    if measurement.memory:
        return ", ".join(f"{memory_name(kind)} {_against_board(use)}" for kind, use in measurement.memory.items())
    return None if measurement.peak_bytes is None else size(measurement.peak_bytes)


def _against_board(use: MemoryUse) -> str:
    needed = binary_size(use.needed_bytes)
    return needed if use.available_bytes is None else f"{needed} of {binary_size(use.available_bytes)}"


def _is_unsettled(measurement: Measurement) -> bool:
    return measurement.latency is not None and measurement.latency.settled is False


def row(measurement: Measurement) -> tuple[str | None, ...]:
    latency = measurement.latency
    spread_us = (latency.min_us, latency.p90_us) if latency else (None, None)
    times_us = (*spread_us, measurement.load_us, measurement.first_us)
    return (
        model_of(measurement),
        measurement.device,
        median_of(measurement),
        *(None if us is None else duration(us) for us in times_us),
        memory_of(measurement),
        accelerated_of(measurement),
        _agreement(measurement),
        outcome_of(measurement),
    )


def outcome_of(measurement: Measurement) -> str | None:
    word = "accepted" if measurement.accepted_by else _OUTCOME_WORDS.get(measurement.outcome)
    return f"{word}, pinned" if measurement.pinned else word


def accelerated_of(measurement: Measurement) -> str | None:
    if measurement.accelerated_count is not None:
        return f"{measurement.accelerated_count} of {len(measurement.operations)}"
    if logged := measurement.acceleration:
        if logged.taken is not None and logged.total is not None:
            return f"{logged.taken} of {logged.total}"
        return "all" if logged.whole else "part"
    return "unknown" if measurement.status is MeasurementStatus.SUCCEEDED else None


def _agreement(measurement: Measurement) -> str | None:
    if measurement.accuracy is None:
        return "not compared" if measurement.status is MeasurementStatus.SUCCEEDED else None
    return "agree" if measurement.accuracy.passed else "DIFFER"


def csv_row(measurement: Measurement) -> tuple[object, ...]:
    latency = measurement.latency
    return (
        measurement.id,
        measurement.model,
        measurement.model_version,
        measurement.device,
        measurement.driver_version,
        shapes_of(measurement),
        measurement.status,
        measurement.source,
        *((latency.median_us, latency.min_us, latency.p90_us, latency.runs) if latency else (None,) * 4),
        measurement.load_us,
        measurement.first_us,
        measurement.peak_bytes,
        measurement.accelerated_count,
        len(measurement.operations) or None,
        measurement.accuracy and measurement.accuracy.passed,
        measurement.outcome,
        measurement.error and measurement.error.detail,
        measurement.accelerator_us,
        *_needed_and_available_bytes(measurement, "sram"),
        *_needed_and_available_bytes(measurement, "flash"),
    )


def _needed_and_available_bytes(measurement: Measurement, kind: str) -> tuple[int | None, int | None]:
    use = (measurement.memory or {}).get(kind)
    return (use.needed_bytes, use.available_bytes) if use else (None, None)


def footnotes(measurements: Sequence[Measurement]) -> Iterator[str]:
    for measurement in measurements:
        for remark in remarks(measurement):
            yield f"{model_of(measurement)} on {measurement.device}: {remark}"
    yield from legend(measurements)


def legend(measurements: Sequence[Measurement]) -> Iterator[str]:
    """Explains the marks on their times."""
    if any(x.is_compiled and x.accelerator_us and not x.error for x in measurements):
        yield "est. is a compiler's estimate: nothing ran on the NPU."
    if any(map(_is_unsettled, measurements)):
        yield "~ The median was still moving when time ran out. Give more --seconds."


def remarks(measurement: Measurement) -> Iterator[str]:
    """All that a reader must know before trusting its row."""
    if measurement.verdict and measurement.verdict.reasons:
        yield " ".join(measurement.verdict.reasons)
    elif measurement.error:
        yield measurement.error.detail
    if measurement.is_compiled and measurement.fallback_count and not measurement.error:
        operators = ", ".join(list(dict.fromkeys(x.op for x in measurement.operations if x.accelerated is False))[:10])
        yield f"The CPU must run {operators}. For the reasons: muster measurements show {measurement.id}"
    if measurement.details.get("software"):
        yield "The GPU is a program on the CPU, so this says nothing of any real GPU."
    if measurement.kind is MeasurementKind.RUNS:
        yield "These are the times of warm runs, which include moving inputs and outputs."
    if measurement.accuracy and not measurement.accuracy.passed:
        worst = max(measurement.accuracy.outputs, key=lambda output: output.mismatched)
        yield (
            f"{worst.mismatched} of {worst.elements} values of '{worst.name}' are more than {worst.atol:.3g} "
            f"from those of {measurement.accuracy.reference}."
        )
    yield from measurement.notes

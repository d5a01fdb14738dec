"""A measurement in words and figures, for reports and for the dashboard."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from app.base.units import binary_size
from app.reports.report import Cells
from app.results.metrics import METRICS, Metric
from app.results.variants import variant_text
from app.schemas.accuracy import FloatFormat
from app.schemas.histories import Case
from app.schemas.measurements import (
    ErrorCode,
    Measurement,
    MeasurementError,
    MeasurementKind,
    MeasurementStatus,
    Outcome,
    Result,
    Scenario,
    Verdict,
)

# For CSV.
METRIC_HEADINGS = {name: re.sub("([A-Z])", r"_\1", name).lower() for name in METRICS}

_OUTCOME_WORDS = {Outcome.NO_BASELINE: "first", Outcome.PASSED: "passed"}
FAILURES: dict[str, str] = {
    ErrorCode.REFUSED: "The runtime does not take this model.",
    ErrorCode.RUNTIME_ERROR: "The runtime stopped with an error.",
    ErrorCode.CRASHED: "The runtime crashed.",
    ErrorCode.TIMED_OUT: "It took longer than the device allows.",
    ErrorCode.OUT_OF_MEMORY: "It needed more memory than the device allows.",
    ErrorCode.NOT_DOWNLOADED: "The device could not fetch the model.",
    ErrorCode.DEVICE_OFFLINE: "The device was offline.",
    ErrorCode.WITHDRAWN: "It was cancelled.",
    ErrorCode.NOT_OFFERED: "The device cannot take this kind of measurement.",
}
_OPERATORS_NAMED = 10


def model_of(measurement: Measurement) -> str:
    if measurement.model:
        return f"{measurement.model}@{measurement.model_version}"
    return f"{measurement.draft} (draft)" if measurement.draft else "(posted graph)"


def shapes_text(shapes: Mapping[str, Sequence[int]] | None) -> str:
    return " ".join(f"{name}={','.join(map(str, shape))}" for name, shape in (shapes or {}).items())


def scenario_of(measurement: Measurement | Case) -> str | None:
    """None for a burst, which needs no word."""
    if measurement.rate:
        return f"paced at {measurement.rate:g}/s"
    return None if measurement.scenario == Scenario.BURST else measurement.scenario


def _variant_of(measurement: Measurement) -> str | None:
    return variant_text(measurement.variant) if measurement.variant else None


def time_of(result: Result) -> str:
    """Its median, or else why there is none."""
    if result.status is not MeasurementStatus.SUCCEEDED:
        return result.status
    if result.latency:
        median = METRICS["medianUs"].write(result.latency.median_us, result.is_compiled)
        return f"~{median}" if _is_unsettled(result) else median
    if result.accelerator_us:
        return f"NPU part only: {METRICS['acceleratorUs'].write(result.accelerator_us, is_estimate=True)}"
    return "unknown"


def failure_of(error: MeasurementError) -> str:
    """A sentence to put before the runtime's own words."""
    return FAILURES.get(error.code, FAILURES[ErrorCode.RUNTIME_ERROR])


def _is_unsettled(result: Result) -> bool:
    return result.latency is not None and result.latency.settled is False


def figure_of(measurement: Measurement, metric: Metric) -> str | None:
    if metric.name == "medianUs":
        return time_of(measurement)
    if metric.name not in measurement.metrics:
        return None
    figure = metric.write(measurement.metrics[metric.name], measurement.is_compiled)
    on_board = (measurement.memory or {}).get(metric.name.removesuffix("Bytes"))
    return f"{figure} of {binary_size(on_board.available_bytes)}" if on_board and on_board.available_bytes else figure


def memory_of(measurement: Measurement) -> str | None:
    """A board's memories, or else the process's."""
    metrics = (METRICS.get(f"{kind}Bytes") for kind in measurement.memory or ())
    on_board = ", ".join(f"{metric.label} {figure_of(measurement, metric)}" for metric in metrics if metric)
    return on_board or figure_of(measurement, METRICS["peakBytes"])


def accelerated_of(measurement: Measurement) -> str | None:
    if measurement.accelerated_count is not None:
        return f"{measurement.accelerated_count} of {len(measurement.operations)}"
    if logged := measurement.acceleration:
        if logged.taken is not None and logged.total is not None:
            return f"{logged.taken} of {logged.total}"
        return "all" if logged.whole else "part"
    return "unknown" if measurement.status is MeasurementStatus.SUCCEEDED else None


def outputs_of(measurement: Measurement) -> str | None:
    if measurement.accuracy is None:
        return "not compared" if measurement.status is MeasurementStatus.SUCCEEDED else None
    precision = measurement.accuracy.precision
    held_to = "" if precision in (None, FloatFormat.FLOAT32) else f" in {precision}"
    return ("agree" if measurement.accuracy.passed else "DIFFER") + held_to


def outcome_word(outcome: Outcome) -> str:
    return _OUTCOME_WORDS.get(outcome, outcome.replace("_", " "))


def outcome_of(measurement: Measurement) -> str | None:
    if measurement.outcome is None or (measurement.error and measurement.outcome is Outcome.NO_BASELINE):
        return None
    word = "accepted" if measurement.accepted_by else outcome_word(measurement.outcome)
    if measurement.verdict and measurement.verdict.over_budget and measurement.outcome.is_pass:
        word = "OVER BUDGET"
    return f"{word}, pinned" if measurement.pinned else word


def cells_of(measurement: Measurement, verdict: Verdict | None, every_metric: bool = False) -> Cells:
    """The usual figures, and any that the verdict quotes."""
    quoted = verdict.metrics if verdict else ()
    cells = {"Scenario": scenario_of(measurement), "Variant": _variant_of(measurement)}
    for metric in METRICS.values():
        is_shown = metric.is_column or every_metric or metric.name in quoted
        cells[f"{metric.label}>"] = figure_of(measurement, metric) if is_shown else None
        if metric.name == "medianUs":
            baseline_us = verdict.baseline.get(metric.name) if verdict else None
            cells["Baseline>"] = metric.write(baseline_us, measurement.is_compiled) if baseline_us else None
    return cells | {"Accelerated>": accelerated_of(measurement), "Outputs": outputs_of(measurement)}


def figures_of(measurement: Measurement, verdict: Verdict | None) -> dict[str, object]:
    """Exact, under headings in snake_case."""
    on_board = measurement.memory or {}
    return {
        "id": measurement.id,
        "model": measurement.model or measurement.draft,
        "version": measurement.model_version,
        "device": measurement.device,
        "driver": measurement.driver_version,
        "commit": measurement.commit,
        "branch": measurement.branch,
        "shapes": shapes_text(measurement.shapes),
        "scenario": measurement.scenario,
        "rate": measurement.rate,
        "variant": _variant_of(measurement),
        "status": measurement.status,
        "source": measurement.source,
        **{heading: measurement.metrics.get(name) for name, heading in METRIC_HEADINGS.items()},
        "meter": measurement.meter and measurement.meter.label,
        "runs": measurement.latency and measurement.latency.runs,
        "accelerated": measurement.accelerated_count,
        "operations": len(measurement.operations) or None,
        "outputs_agree": measurement.accuracy and measurement.accuracy.passed,
        "gate": measurement.outcome or (verdict and verdict.outcome),
        "error": measurement.error and measurement.error.detail,
        **{f"{x}_available_bytes": on_board[x].available_bytes if x in on_board else None for x in ("sram", "flash")},
    }


def legend(measurements: Sequence[Measurement]) -> Iterator[str]:
    """Explains the marks on their times, and where their energy is from."""
    if any(x.is_compiled and x.accelerator_us and not x.error for x in measurements):
        yield "est. is a compiler's estimate: nothing ran on the NPU."
    if any(map(_is_unsettled, measurements)):
        yield "~ The median was still moving when time ran out. Give more --seconds."
    if any(x.is_per_token for x in measurements):
        yield "A language model's median and energy are for one generated token. Its memory is llama.cpp's buffers."
    devices_by_text: dict[str, dict[str, None]] = defaultdict(dict)
    for each in measurements:
        if each.meter:
            text = f"no energy. {each.meter.problem}" if each.meter.problem else f"energy is by {each.meter.label}."
            devices_by_text[text][each.device] = None
    for text, devices in devices_by_text.items():
        yield f"{', '.join(devices)}: {text}"


def remarks(measurement: Measurement, verdict: Verdict | None) -> Iterator[str]:
    """All that a reader must know before trusting its row."""
    if verdict and verdict.all_reasons:
        yield " ".join(verdict.all_reasons)
    elif measurement.error:
        yield measurement.error.detail
    if measurement.is_compiled and measurement.fallback_count and not measurement.error:
        operators = list(dict.fromkeys(x.op for x in measurement.operations if x.accelerated is False))
        named = ", ".join(operators[:_OPERATORS_NAMED])
        yield f"The CPU must run {named}. For the reasons: muster measurements show {measurement.id}"
    if measurement.details.get("software"):
        yield "The GPU is a program on the CPU, so this says nothing of any real GPU."
    if measurement.screening:
        yield "This was a tuning's quick look, which only rules out clear losers."
    if measurement.kind is MeasurementKind.RUNS:
        yield "These are the times of warm runs, which include moving inputs and outputs."
    compared = [
        *(measurement.accuracy.outputs if measurement.accuracy else ()),
        *(measurement.agreement.outputs if measurement.agreement else ()),
    ]
    yield from dict.fromkeys(
        f"'{output.name}' was not compared. {output.skipped}" for output in compared if output.skipped
    )
    if measurement.agreement:
        names = ", ".join(f"'{output.name}'" for output in measurement.agreement.outputs)
        yield f"Agreement and SNR are those of the worst of {names}, over {measurement.agreement.samples:,} samples."
        for output in measurement.agreement.outputs:
            if output.classes == 1:
                yield f"The other file chose one class throughout for '{output.name}', so agreement says little."
    yield from measurement.notes

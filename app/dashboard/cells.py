"""What is known of one model on one device, as one figure or word, with the rest kept for whoever asks."""

from collections.abc import Iterator
from typing import NamedTuple

from app.base.units import duration, percent, power
from app.reports import measurements as words
from app.results.metrics import Metric
from app.results.variants import variant_text
from app.schemas.measurements import Measurement, MeasurementKind, Scenario
from app.schemas.plans import Evidence
from app.services.placements.matrix import ENERGY, MEMORY, TIME, Cell, State

_REASONS_SHOWN = 3
_EVIDENCE = {
    Evidence.MEASURED: "measured",
    Evidence.COMPILED: "compiler's estimate",
    Evidence.FITTED: "estimate from its other models",
    Evidence.TIMINGS: "estimate from timings",
    Evidence.RATIOS: "estimate from ratios",
}


class Shown(NamedTuple):
    text: str
    # The CSS class: measured, estimate, absent or broken.
    style: str
    # The id of the measurement that it is from.
    measurement: str | None
    details: list[str]
    # What makes it less comparable than it looks.
    caveats: list[str]


def evidence_text(evidence: Evidence) -> str | None:
    return _EVIDENCE.get(evidence)


def shown_as(cell: Cell, metric: Metric = TIME) -> Shown:
    found = cell.measurement_of(metric)
    if cell.runs is False and cell.state is not State.IN_PART:
        shown = _not_running(cell)
    elif found and (text := _figure_of(found, metric)):
        style = "estimate" if found.is_compiled else "measured"
        shown = Shown(text, style, found.id, list(_details(found, metric)), list(_caveats(cell, found, metric)))
    else:
        shown = _not_measured(cell, metric)
    if cell.variant.changes:
        shown.details.append(f"with {variant_text(cell.variant.changes)}")
    return shown._replace(style="broken") if cell.is_broken else shown


def _not_running(cell: Cell) -> Shown:
    found = cell.measurement
    details = [words.failure_of(found.error)] if found and found.error else []
    details += list(dict.fromkeys(reason.detail for reason in cell.reasons))[:_REASONS_SHOWN]
    return Shown(cell.state, "absent", found.id if found and not cell.reasons else None, details, [])


def _figure_of(found: Measurement, metric: Metric) -> str | None:
    if metric is MEMORY:
        first_memory, *_ = (words.memory_of(found) or "").split(", ")
        return first_memory
    return words.figure_of(found, metric)


def _details(found: Measurement, metric: Metric) -> Iterator[str]:
    yield _EVIDENCE[Evidence.COMPILED if found.is_compiled else Evidence.MEASURED]
    if metric is ENERGY:
        if "powerW" in found.metrics:
            yield f"at {power(found.metrics['powerW'])}"
        yield f"by {found.meter.name}: {found.meter.covers}" if found.meter else "by an unnamed meter"
    elif "throttleSeconds" in found.metrics:
        yield f"throttled after {duration(found.metrics['throttleSeconds'] * 1e6)}"
    if found.accelerated_count is not None:
        yield f"{percent(found.accelerated_count / len(found.operations))} accelerated"


def _caveats(cell: Cell, found: Measurement, metric: Metric) -> Iterator[str]:
    if found.scenario is not (metric.scenario or Scenario.BURST):
        yield f"from a {found.scenario} run"
    if found.kind is MeasurementKind.RUNS:
        yield "from warm runs"
    if found.details.get("software"):
        yield "a GPU in software"
    if cell.has_other_shapes:
        yield f"at {words.shapes_text(found.shapes)}"


def _not_measured(cell: Cell, metric: Metric) -> Shown:
    details = []
    text = "unknown" if cell.runs is None else "not measured"
    if cell.runs is None:
        details.append("Nothing has checked that the model runs here.")
    if figure := cell.figure(metric):
        estimate = f"est. {metric.write(figure.value)}"
        text = text if cell.runs is None else estimate
        details.append(f"If it does: {estimate}" if cell.runs is None else "not measured")
        details += filter(None, [evidence_text(figure.evidence)])
    if cell.outdated and not cell.measurement:
        details.append("measured only under another driver")
    meter = cell.measurement.meter if cell.measurement else None
    if metric is ENERGY and meter and meter.problem:
        details.append(meter.problem)
    return Shown(text, "estimate" if figure and cell.runs else "absent", None, details, [])

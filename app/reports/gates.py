"""Makes the report of a benchmark, of a check and of uploads."""

from collections import Counter
from collections.abc import Iterator, Sequence

from app.base.units import counted
from app.reports.measurements import (
    cells_of,
    figures_of,
    legend,
    model_of,
    outcome_of,
    outcome_word,
    remarks,
    scenario_of,
    shapes_text,
)
from app.reports.report import Item, Report
from app.results.standing import Answer, answer_of
from app.schemas.checks import Check, DeviceCheck
from app.schemas.devices import GateResult, Upload
from app.schemas.measurements import Benchmark, Measurement, Outcome

NO_DEVICE = "No device was chosen, or all refuse the model. Check the selector, or attach one with `muster agent`."
_REGRESSIONS_SHOWN = 10
_OTHER_CHANGES_SHOWN = 5


def of_benchmark(benchmark: Benchmark) -> Report:
    return of_measurements(benchmark.measurements, benchmark.model_dump(mode="json"))


def of_measurements(measurements: Sequence[Measurement], data: object) -> Report:
    cases = Counter((model_of(x), x.device, x.scenario) for x in measurements)
    items = [_measured_item(x, has_siblings=cases[model_of(x), x.device, x.scenario] > 1) for x in measurements]
    failed = sum(bool(item.failures) for item in items)
    headline = f"{counted(len(items), 'measurement')}" + (f", of which {failed} did not pass." if failed else ".")
    return Report(headline, items, data, list(legend(measurements)))


def _measured_item(measurement: Measurement, has_siblings: bool) -> Item:
    shapes = shapes_text(measurement.shapes) if has_siblings else None
    name = model_of(measurement) + (f" at {shapes}" if shapes else "")
    name += f", {scenario}" if (scenario := scenario_of(measurement)) else ""
    verdict = measurement.verdict
    over_budget = verdict.over_budget if verdict else []
    has_no_answer = answer_of(measurement) not in (Answer.RUNS, Answer.REFUSED)
    is_broken = bool(over_budget) or (measurement.finished_at is not None and has_no_answer)
    has_failed = is_broken or (measurement.outcome is not None and not measurement.outcome.is_pass)
    said = list(remarks(measurement, verdict))
    return Item(
        group=measurement.device,
        name=name,
        cells={
            "Model": model_of(measurement),
            "Device": measurement.device,
            "Shapes": shapes,
            **cells_of(measurement, verdict),
            "Gate": outcome_of(measurement),
        },
        figures=figures_of(measurement, verdict),
        failures=((verdict and verdict.all_reasons) or said) if has_failed else (),
        is_broken=is_broken,
        skipped=measurement.error.detail if measurement.error else None if measurement.finished_at else "Unfinished.",
        remarks=[f"{name} on {measurement.device}: {remark}" for remark in said],
    )


def of_check(check: Check) -> Report:
    name = check.draft.name
    data = check.model_dump(mode="json")
    if not check.devices:
        return Report(f"{name} failed. {NO_DEVICE}", [Item(name, "devices", failures=[NO_DEVICE])], data)
    items = checked_items(check)
    failed = {row.device for row in check.devices if not row.passed}
    outcome = f"failed on {len(failed)} of" if failed else "passed on"
    measured = [each for row in check.devices for each in (row.measurement, row.against) if each]
    devices = counted(len({row.device for row in check.devices}), "device")
    return Report(f"{name} {outcome} {devices}.", items, data, list(legend(measured)))


def checked_items(check: Check) -> list[Item]:
    cases = Counter(row.device for row in check.devices)
    return [_checked_item(check, row, has_siblings=cases[row.device] > 1) for row in check.devices]


def has_lost_accuracy(row: DeviceCheck) -> bool:
    agreement = row.measurement.agreement if row.measurement else None
    has_lost_values = agreement is not None and any(output.lost_values for output in agreement.outputs)
    return not row.passed and (
        has_lost_values or not {"top1", "top5", "agreement", "snrDb"}.isdisjoint(row.verdict.metrics)
    )


def _checked_item(check: Check, row: DeviceCheck, has_siblings: bool) -> Item:
    draft, other = row.measurement, row.against
    shapes = shapes_text(draft.shapes) if draft and has_siblings else None
    name = row.device + (f" at {shapes}" if shapes else "")
    word = outcome_word(Outcome.FAILED if row.verdict.outcome is Outcome.REGRESSION else row.verdict.outcome)
    said = list(remarks(draft, row.verdict)) if draft else list(row.reasons)
    if draft and other and sorted((other.shapes or {}).values()) != sorted((draft.shapes or {}).values()):
        said.append(f"It was measured at {shapes_text(draft.shapes)}, and the other at {shapes_text(other.shapes)}.")
    if row.passed and other and answer_of(other) is Answer.REFUSED:
        said.append("Nothing was compared, as the device refuses the other file.")
    if row.passed and draft and other and "perplexity" in draft.metrics.keys() & other.metrics.keys():
        before, after = other.metrics["perplexity"], draft.metrics["perplexity"]
        said.append(f"Its perplexity is {after / before - 1:+.1%} from the other file's {before:,.3f}.")
    return Item(
        group=check.draft.name,
        name=name,
        cells={
            "Device": row.device,
            "Shapes": shapes,
            "Result": word,
            "Against": model_of(other) if other else None,
            "Speed-up>": None if row.speed_up is None else f"{row.speed_up:.2f}x",
            **(cells_of(draft, row.verdict) if draft else {}),
        },
        figures=figures_of(draft, row.verdict) if draft else {"device": row.device, "gate": row.verdict.outcome},
        failures=row.reasons,
        remarks=[f"{name}: {remark}" for remark in said],
    )


def of_uploads(uploads: Sequence[Upload]) -> Report:
    items = [
        item for upload in uploads for item in list(_uploaded_items(upload)) or [Item(upload.device, "capabilities")]
    ]
    data = [upload.model_dump(mode="json", exclude={"capabilities"}) for upload in uploads]
    return Report(" ".join(map(_upload_headline, uploads)), items, data)


def _upload_headline(upload: Upload) -> str:
    state = "stored as" if upload.stored else "not stored again; it is" if upload.unchanged else "would be"
    against = f", compared with revision {upload.compared_with}" if upload.compared_with else ""
    if upload.revision == 1 and not upload.unchanged:
        against = ", with nothing to compare it with"
    verdict = "No regression" if upload.outcome.is_pass else outcome_word(upload.outcome)
    return f"{upload.device}: {state} revision {upload.revision}{against}. {verdict}."


def _uploaded_items(upload: Upload) -> Iterator[Item]:
    findings = list(document_findings(upload))
    if upload.measured and (verdict := upload.measured.verdict):
        usual = "It is as good as its baseline." if verdict.baseline else "It has no baseline to compare with."
        text = f"Model {upload.measured.model}, as measured: {' '.join(verdict.reasons) or usual}"
        findings.insert(0, (f"measured {upload.measured.model}", text, not verdict.outcome.is_pass))
    for subject, text, is_worse in findings:
        # What was accepted is still worse, but fails nothing.
        fails = is_worse and upload.regression
        cells = {
            "Device": upload.device,
            "Gate": "FAILED" if fails else "worse" if is_worse else "fine",
            "Finding": text,
        }
        figures = {heading.lower(): cell for heading, cell in cells.items()}
        yield Item(upload.device, subject, cells, figures, failures=[text] if fails else ())


def document_findings(gate: GateResult) -> Iterator[tuple[str, str, bool]]:
    """Each one's subject and text, and whether it is worse. Models come first, and all of them are named."""
    for model in gate.affected_models:
        yield f"model {model.model}", f"Model {model.model} {model.effect}. {model.detail}", True
    yield from ((change.key, change.detail, change.regression) for change in gate.changes if change.kind == "model")
    if unharmed := (gate.models_planned or 0) - len(gate.affected_models):
        yield "models", f"{counted(unharmed, 'stored model')} planned again, and no worse.", False
    for is_worse, shown, noun in ((True, _REGRESSIONS_SHOWN, "regression"), (False, _OTHER_CHANGES_SHOWN, "change")):
        changes = [change for change in gate.changes if change.regression == is_worse and change.kind != "model"]
        yield from ((change.key, change.detail, is_worse) for change in changes[:shown])
        if hidden := len(changes[shown:]):
            more = counted(hidden, f"more {noun}")
            yield more, f"And {more}, which --json lists.", is_worse

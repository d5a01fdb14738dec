"""Turns what a check asks for into the judge's terms."""

from collections.abc import Container, Mapping

from app.results.budgets import Budget, parse_budget
from app.results.judge import Baseline, Terms, judge
from app.results.metrics import METRICS
from app.results.standing import Answer, answer_of
from app.schemas.checks import DeviceCheck, Requirements
from app.schemas.measurements import UNFINISHED, Measurement, Outcome, Verdict
from app.store.results.checks import CheckTerms, Pair


def budgets_of(required: Requirements) -> list[Budget]:
    """With those that its short forms stand for."""
    budgets = list(map(parse_budget, required.budgets))
    if required.max_us is not None:
        budgets.append(Budget(METRICS["medianUs"], required.max_us))
    if required.max_bytes is not None:
        budgets.append(Budget(METRICS["peakBytes"], required.max_bytes, otherwise=METRICS["sramBytes"]))
    if required.fully_accelerated:
        budgets.append(Budget(METRICS["fallbacks"], 0))
    if required.min_agreement is not None:
        budgets.append(Budget(METRICS["agreement"], required.min_agreement, is_upper_limit=False))
    return budgets


def is_passed_over(pair: Pair, by_id: Mapping[str, Measurement], required: Requirements) -> bool:
    """A device that never took the model, such as an NPU with a float file, has lost nothing."""
    both = by_id.get(pair.of_draft), by_id.get(pair.of_other or "")
    return bool(required.pass_over_refusals) and all(map(_is_refused, both))


def _is_refused(measurement: Measurement | None) -> bool:
    return measurement is not None and answer_of(measurement) is Answer.REFUSED


def judge_pair(
    pair: Pair, by_id: Mapping[str, Measurement], terms: CheckTerms, constant_operations: Container[int]
) -> DeviceCheck:
    draft = by_id.get(pair.of_draft)
    other = by_id.get(pair.of_other or "")
    if draft is None or draft.status in UNFINISHED:
        verdict = Verdict(outcome=Outcome.UNKNOWN, reasons=[_why_no_result(draft)])
    else:
        baseline, unknowns = _baseline(draft, other, terms.requirements)
        if terms.data_digest and not (draft.diff if terms.requirements.layers else draft.agreement):
            unknowns.append("The outputs' agreement is unknown: the device did not get through the data set.")
        if baseline and "perplexity" in draft.metrics and "perplexity" not in baseline.metrics:
            unknowns.append("The other file's perplexity is unknown: the device did not get through the text.")
        budgets = budgets_of(terms.requirements)
        verdict = judge(draft, baseline, Terms(terms.threshold, budgets, True, constant_operations, unknowns))
    medians_us = [each.metrics.get("medianUs") if each else None for each in (other, draft)]
    return DeviceCheck(
        device=pair.device,
        passed=verdict.outcome.is_pass,
        verdict=verdict.model_copy(update={"compared_with": other and other.id}),
        reasons=[] if verdict.outcome.is_pass else verdict.reasons,
        speed_up=medians_us[0] / medians_us[1] if medians_us[0] and medians_us[1] else None,
        measurement=draft,
        against=other,
    )


def _baseline(
    draft: Measurement, other: Measurement | None, required: Requirements
) -> tuple[Baseline | None, list[str]]:
    """With the reason why there is none, if one was asked for. Unasked, only accuracy is compared."""
    if not required.names_another_file:
        return Baseline.of_accuracy(other) if other and not other.error else None, []
    if _is_refused(other):
        return None, []  # The draft cannot be worse than that.
    problem = _why_not_comparable(draft, other)
    return (None, [problem]) if problem else (Baseline.of(other) if other else None, [])


def _why_no_result(measurement: Measurement | None) -> str:
    if measurement is None:
        return "Its measurement was removed."
    return measurement.error.detail if measurement.error else "It has not been measured yet."


def _why_not_comparable(draft: Measurement, other: Measurement | None) -> str | None:
    if other is None or other.error or other.status in UNFINISHED:
        return f"There is no time of the other file to compare with. {_why_no_result(other)}"
    if draft.driver_version != other.driver_version:
        return "The driver changed after the other file was measured. Check again."
    return None

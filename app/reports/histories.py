"""A history in words and rows, for the terminal, the dashboard and the report."""

import itertools
from collections.abc import Iterator, Sequence

from app.reports.measurements import scenario_of, shapes_text
from app.results.metrics import METRICS, MICROJOULES, WATTS, Metric
from app.results.variants import variant_text
from app.schemas.histories import Case, Cause, Change, PastResult, SeriesHistory

TIDY_HEADINGS = (
    *("id", "time", "model", "version", "device", "driver", "commit", "branch", "case", "shapes", "scenario", "rate"),
    *("variant", "source", "gate", "metric", "value", "unit", "meter"),
)
# The first of these that a series has is the one that stands for it.
_LEADING = ("sustainedUs", "medianUs", "acceleratorUs")
_COMMIT_LETTERS = 10


def case_text(case: Case) -> str:
    return ", ".join(filter(None, [shapes_text(case.shapes) or "unknown shapes", scenario_of(case)]))


def leading_metric(series: SeriesHistory) -> Metric | None:
    """Where a compiler now takes only a part of the model, that part's time is all there is."""
    names = (name for result in reversed(series.results) for name in _LEADING if name in result.metrics)
    return next((METRICS[name] for name in names), None)


def by_result(changes: Sequence[Change]) -> list[list[Change]]:
    """Several metrics often step together."""
    return [list(group) for _, group in itertools.groupby(changes, key=lambda change: change.measurement)]


def size_text(change: Change) -> str:
    """As a share of the level before, if there was one."""
    return f"{change.after / change.before - 1:+.1%}" if change.before > 0 else ""


def move_text(change: Change) -> str:
    metric = METRICS[change.metric]
    before, after = (metric.write(value, change.is_estimate) for value in (change.before, change.after))
    return f"{metric.label} {before} → {after} {size_text(change)}".strip()


def short_commit(commit: str) -> str:
    return commit[:_COMMIT_LETTERS]


def cause_text(change: Change) -> str:
    words = {
        Cause.MODEL: f"model version {change.model_version}",
        Cause.DRIVER: f"driver {change.driver_version}",
        Cause.VARIANT: f"variant {variant_text(change.variant)}",
    }
    return " or ".join(words.get(cause, cause) for cause in (change.cause, *change.also_changed))


def tidy_rows(case: Case, result: PastResult) -> Iterator[Sequence[object]]:
    """One for each metric, under TIDY_HEADINGS."""
    about = (
        *(result.id, result.created_at.isoformat(timespec="seconds"), case.model, result.model_version, case.device),
        *(result.driver_version, result.commit, result.branch, case.case, shapes_text(case.shapes), case.scenario),
        *(case.rate, variant_text(result.variant), "estimated" if result.is_compiled else "measured", result.outcome),
    )
    for name, metric in METRICS.items():
        if name in result.metrics:
            meter = result.meter if metric.unit in (MICROJOULES, WATTS) else None
            yield *about, name, result.metrics[name], metric.unit.name, meter

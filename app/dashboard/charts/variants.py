"""A search's variants side by side: a row and a bar for each."""

from collections.abc import Mapping
from typing import NamedTuple

from app.results.budgets import Budget
from app.results.metrics import Metric
from app.results.standing import Answer, answer_of
from app.schemas.measurements import Measurement
from app.schemas.tunings import TuningResult


class VariantBar(NamedTuple):
    measurement: Measurement
    # None unless the variant works and gave the metric.
    value: float | None
    # Of the longest bar.
    share: float
    is_default: bool
    is_winner: bool
    # Those that it is known to miss, as they were written.
    missed_budgets: list[str]


def variant_bars(result: TuningResult, metric: Metric, budgets: Mapping[str, Budget]) -> list[VariantBar]:
    """Best first. Those without a figure come last."""
    speaking = _speaking(result)
    values = [_value(each, metric) for each in speaking]
    longest = max((value for value in values if value), default=0)
    # Every search starts with the defaults.
    default_case = result.default.case if result.default else next((each.case for each in result.tried), None)
    bars = [
        VariantBar(
            each,
            value,
            share=max(value or 0, 0) / longest if longest > 0 else 0,
            is_default=each.case == default_case,
            is_winner=result.best is not None and each.case == result.best.case,
            missed_budgets=[text for text, budget in budgets.items() if _misses(each, budget)],
        )
        for each, value in zip(speaking, values, strict=True)
    ]
    direction = -1 if metric.higher_is_better else 1
    return sorted(bars, key=lambda bar: (bar.value is None, direction * (bar.value or 0)))


def _speaking(result: TuningResult) -> list[Measurement]:
    """For each variant, the measurement that the search went by: its last answer, if it has one."""
    by_case: dict[str, Measurement] = {}
    for each in [*result.tried, *filter(None, (result.default, result.best))]:
        if each.case not in by_case or answer_of(each):
            by_case[each.case] = each
    return list(by_case.values())


def _misses(measurement: Measurement, budget: Budget) -> bool:
    value = _value(measurement, budget.metric)
    return value is not None and not budget.allows(value)


def _value(measurement: Measurement, metric: Metric) -> float | None:
    return measurement.metrics.get(metric.name) if answer_of(measurement) is Answer.RUNS else None

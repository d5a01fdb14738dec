"""A budget is a limit on one metric, written as in `p99Us<=5ms`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from app.errors import Invalid, suggestion
from app.results.metrics import METRICS, SHARE, Metric

_BUDGET = re.compile(r"\s*(\w+)\s*(<=|>=)\s*(-?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?)\s*(\S*)\s*")


@dataclass(frozen=True)
class Budget:
    metric: Metric
    limit: float
    is_upper_limit: bool = True
    # It is held against this metric where a device does not give the first.
    otherwise: Metric | None = None

    def metric_among(self, metrics: Mapping[str, float]) -> Metric:
        stands_in = self.otherwise and self.metric.name not in metrics and self.otherwise.name in metrics
        return self.otherwise if self.otherwise and stands_in else self.metric

    def allows(self, value: float) -> bool:
        return value <= self.limit if self.is_upper_limit else value >= self.limit


def parse_budget(text: str) -> Budget:
    parts = _BUDGET.fullmatch(text)
    if parts is None:
        raise Invalid(f"'{text[:100]}' is no budget. Write it as 'p99Us<=5ms' or 'agreement>=0.98', in quotes.")
    name, sign, number, unit = parts.groups()
    metric = metric_named(name)
    limit = float(number) * _multiple(metric, unit)
    if metric.unit is SHARE and limit > 1:
        raise Invalid(f"{metric.name} is a share from 0 to 1. Write {number}% if you mean that.")
    return Budget(metric, limit, is_upper_limit=sign == "<=")


def metric_named(name: str) -> Metric:
    for metric in METRICS.values():
        if metric.name.lower() == name.lower():
            return metric
    raise Invalid(
        f"There is no metric '{name[:100]}'.{suggestion(name, METRICS)} The metrics are: {', '.join(METRICS)}."
    )


def _multiple(metric: Metric, unit: str) -> float:
    # Case folding also makes one letter of the micro sign and the Greek mu.
    multiples = {"": 1.0} | {name.casefold(): factor for name, factor in metric.unit.multiples.items()}
    if unit.casefold() not in multiples:
        known = ", ".join(metric.unit.multiples) or "none"
        raise Invalid(f"'{unit[:20]}' is no unit of {metric.name}. Its units are: {known}.")
    return multiples[unit.casefold()]

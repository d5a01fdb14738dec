"""Makes one report of all that a lab's job measured: failures first, and short enough for a pull request's comment."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from app.base.units import counted
from app.reports.gates import NO_DEVICE, checked_items, of_measurements
from app.reports.measurements import figure_of, legend, scenario_of
from app.reports.report import Cells, Item, Report
from app.results.metrics import METRICS
from app.schemas.checks import Check, DeviceCheck
from app.schemas.measurements import Benchmark

_ROWS_SHOWN = 30
_REMARK_LENGTH = 300


def of_lab_benchmarks(benchmarks: Sequence[Benchmark]) -> Report:
    measurements = [each for benchmark in benchmarks for each in benchmark.measurements]
    data = {"benchmarks": [x.id for x in benchmarks], "measurements": [x.model_dump(mode="json") for x in measurements]}
    report = of_measurements(measurements, data)
    return replace(report, items=_failures_first(report.items))


def of_lab_checks(checks: Sequence[Check], unchanged: Sequence[str], base: str | None) -> Report:
    # Each class of device has a check of its own, and a whole class may have been passed over.
    with_devices = {check.draft.name for check in checks if check.devices}
    checks = [check for check in checks if check.devices or check.draft.name not in with_devices]
    items = _failures_first([item for check in checks for item in _items(check)])
    failed = list(dict.fromkeys(item.group for item in items if item.failures))
    data = {"passed": not failed, "checks": [x.model_dump(mode="json") for x in checks], "unchanged": list(unchanged)}
    models = counted(len({check.draft.name for check in checks}), "changed model" if base else "model")
    if not checks:
        headline = f"No model has changed since {base}." if unchanged else "Every model is skipped on these devices."
    else:
        headline = f"{len(failed)} of {models} failed." if failed else f"{models} passed."
    notes = [f"{counted(len(unchanged), 'model')} unchanged since {base}."] if unchanged and checks else []
    if hidden := Counter(bool(item.failures) for item in items[_ROWS_SHOWN:]):
        notes.append(f"Not shown: {hidden[True]} more that failed, and {hidden[False]} that passed. --json has all.")
    shown = [replace(item, remarks=[x[:_REMARK_LENGTH] for x in item.remarks[:2]]) for item in items[:_ROWS_SHOWN]]
    rest = [replace(item, cells={}, remarks=()) for item in items[_ROWS_SHOWN:]]
    measured = [row.measurement for check in checks for row in check.devices if row.measurement]
    return Report(headline, shown + rest, data, [*notes, *(x[:_REMARK_LENGTH] for x in list(legend(measured))[:5])])


def _failures_first(items: Sequence[Item]) -> list[Item]:
    return sorted(items, key=lambda item: not item.failures)


def _items(check: Check) -> list[Item]:
    model = check.draft.name
    if not check.devices:
        return [Item(model, "devices", failures=[NO_DEVICE], remarks=[f"{model}: {NO_DEVICE}"])]
    items = []
    for row, item in zip(check.devices, checked_items(check), strict=True):
        scenario = scenario_of(row.measurement) if row.measurement else None
        case = {"Model": model, "Device": row.device, "Shapes": item.cells["Shapes"], "Scenario": scenario}
        cells = {"Result": item.cells["Result"], **case, **_before_and_after(row), "Outputs": item.cells.get("Outputs")}
        name = f"{item.name}, {scenario}" if scenario else item.name
        items.append(replace(item, name=name, cells=cells, remarks=[f"{model} on {x}" for x in item.remarks]))
    return items


def _before_and_after(row: DeviceCheck) -> Cells:
    """By the metric that decided, or else by the time."""
    before, after = row.against, row.measurement
    if after is None:
        return {}
    metric = METRICS.get(next(iter(row.verdict.metrics), "") if not row.passed else "", METRICS["medianUs"])
    old, new = (each.metrics.get(metric.name) if each else None for each in (before, after))
    return {
        "Metric": metric.label,
        "Before>": figure_of(before, metric) if before else None,
        "After>": figure_of(after, metric),
        "Change>": f"{new / old - 1:+.0%}" if old and new is not None else None,
    }

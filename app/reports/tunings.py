"""Makes the report of a tuning."""

from collections.abc import Iterator

from app.base.units import counted
from app.reports.measurements import figure_of, figures_of, legend, model_of, outputs_of, remarks
from app.reports.report import Item, Report
from app.results.metrics import METRICS, Metric
from app.results.standing import Answer, answer_of
from app.results.variants import variant_text
from app.schemas.tunings import Tuning, TuningResult


def of_tuning(tuning: Tuning) -> Report:
    metric = METRICS[tuning.metric]
    results = tuning.results
    tuned = sum(bool(x.best and x.default and not _keeps_defaults(x)) for x in results)
    headline = f"A variant beat the defaults in {tuned} of {counted(len(results), 'case')}."
    winners = [result.best for result in results if result.best]
    items = [_item(result, metric) for result in results]
    return Report(headline, items, tuning.model_dump(mode="json"), list(legend(winners)))


def _item(result: TuningResult, metric: Metric) -> Item:
    default, best = result.default, result.best
    # A device that refuses the file has answered, as in a benchmark.
    has_failed = result.is_finished and not best and not (default and answer_of(default) is Answer.REFUSED)
    return Item(
        group=result.device,
        name=result.model,
        cells={
            "Model": model_of(result.tried[0]) if result.tried else result.model,
            "Device": result.device,
            "Default>": figure_of(default, metric) if default else None,
            "Best>": figure_of(best, metric) if best else None,
            "Gain>": None if result.speed_up is None else f"{result.speed_up:.2f}x",
            "Variant": _winner_of(result),
            "Outputs": outputs_of(best) if best else None,
            "Tried>": str(len({variant_text(each.variant) for each in result.tried})),
        },
        figures={**(figures_of(best, best.verdict) if best else {}), "device": result.device, "gain": result.speed_up},
        failures=[result.reason or "Nothing won."] if has_failed else (),
        is_broken=has_failed,
        remarks=[f"{result.model} on {result.device}: {remark}" for remark in dict.fromkeys(_remarks(result))],
    )


def _keeps_defaults(result: TuningResult) -> bool:
    return bool(result.best and result.default and result.best.id == result.default.id)


def _winner_of(result: TuningResult) -> str:
    if result.best is None:
        return "none" if result.is_finished else "searching"
    return "defaults" if _keeps_defaults(result) else variant_text(result.best.variant)


def _remarks(result: TuningResult) -> Iterator[str]:
    if result.reason:
        yield result.reason
    for trial in result.tried:
        if result.best and answer_of(trial) not in (Answer.RUNS, None):
            fault = trial.error.detail.partition("\n")[0] if trial.error else "Its outputs are wrong."
            yield f"{variant_text(trial.variant)} failed. {fault}"
    if result.best:
        yield from remarks(result.best, result.best.verdict)

"""What changed in a series, and why."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from app.results.metrics import METRICS, MICROJOULES, Metric
from app.results.series import LASTING_RESULTS
from app.results.steps import Step, find_steps
from app.results.variants import Variant
from app.schemas.histories import Cause, Change, PastResult, SeriesHistory

JUDGED = [metric for metric in METRICS.values() if metric.room]
# The least share by which a level must move. A metric's own room counts if that is more.
_LEAST_AT_KNOWN = 0.03
_LEAST_ELSEWHERE = 0.05


def of_variants_in_use(results: Sequence[PastResult], in_use_now: Variant) -> list[PastResult]:
    """Leaves out one-off benchmarks of other variants.

    Earlier choices are not stored, so a variant counts as in use from when it has lasted for some results in a row.
    """
    runs = [list(run) for _, run in itertools.groupby(results, key=lambda each: each.variant)]
    lasting = [at for at, run in enumerate(runs) if len(run) >= LASTING_RESULTS]
    last_lasting = max(lasting, default=-1)
    in_use = results[0].variant
    kept = []
    for at, run in enumerate(runs):
        if len(run) >= LASTING_RESULTS or (at > last_lasting and run[0].variant == in_use_now):
            in_use = run[0].variant
        if run[0].variant == in_use:
            kept += run
    return kept


def changes_in(series: SeriesHistory, metrics: Iterable[Metric] = JUDGED) -> list[Change]:
    """Oldest first."""
    found = [change for metric in metrics for change in _changes_of(series, metric)]
    return sorted(found, key=lambda change: change.measurement)


def steps_in(metric: Metric, values: Sequence[float], known: Sequence[int], is_compiled: bool = False) -> list[Step]:
    """`known` has each index at which the version, the driver or the variant changed."""
    is_exact = metric.is_exact or is_compiled

    def matters(before: float, after: float, is_known: bool) -> bool:
        least = 0 if is_exact else _LEAST_AT_KNOWN if is_known else _LEAST_ELSEWHERE
        return metric.is_worse(after, before, least) or metric.is_worse(before, after, least)

    return find_steps(values, known, matters, is_exact)


def _changes_of(series: SeriesHistory, metric: Metric) -> Iterator[Change]:
    having = (each for each in series.results if metric.name in each.metrics)
    # A compiler's figures are not compared with measured ones, nor one meter's with another's.
    by_source = itertools.groupby(having, key=lambda x: (x.is_compiled, metric.unit is MICROJOULES and x.meter))
    for (is_compiled, _), group in by_source:
        results = list(group)
        causes = [[], *itertools.starmap(_causes_between, itertools.pairwise(results))]
        known = [at for at, each in enumerate(causes) if each]
        for step in steps_in(metric, [each.metrics[metric.name] for each in results], known, is_compiled):
            cause, *others = causes[step.at] or [Cause.UNEXPLAINED]
            first = results[step.at]
            blamed = _first_of_version(series, results[step.at - 1], first) if cause is Cause.MODEL else first
            yield Change(
                metric=metric.name,
                before=step.before,
                after=step.after,
                is_worse=metric.worst(step.before, step.after) == step.after,
                is_estimate=is_compiled,
                cause=cause,
                also_changed=others,
                commit=blamed.commit,
                commit_url=blamed.commit_url,
                model_version=first.model_version,
                driver_version=first.driver_version,
                variant=first.variant,
                measurement=first.id,
                created_at=first.created_at,
                case=series.case,
            )


def _causes_between(earlier: PastResult, later: PastResult) -> list[Cause]:
    drivers = earlier.driver_version, later.driver_version
    has_changed = {
        Cause.MODEL: earlier.model_version != later.model_version,
        Cause.DRIVER: None not in drivers and drivers[0] != drivers[1],
        Cause.VARIANT: earlier.variant != later.variant,
    }
    return [cause for cause, changed in has_changed.items() if changed]


def _first_of_version(series: SeriesHistory, last_before: PastResult, first_after: PastResult) -> PastResult:
    """It may have failed, and so have no figure."""
    return next(x for x in series.results if x.id > last_before.id and x.model_version == first_after.model_version)

"""Moves a tuning's searches on. Each has one trial queued at a time, so it lives through a restart of either side."""

from collections.abc import Sequence
from dataclasses import replace

from app.results.budgets import parse_budget
from app.results.metrics import METRICS
from app.results.search import Ending, Search, Trial, gain
from app.results.standing import Answer, answer_of
from app.results.variants import KeyedVariant, Offer, changes_in, is_offered
from app.schemas.agents import Task
from app.schemas.measurements import Checkout, Measurement, MeasurementKind, Scenario
from app.services.measurements.gate import MeasurementGate
from app.store import models
from app.store.database import Connection, now
from app.store.results import benchmarks, measurements, searches, variants
from app.store.results.measurements import Pending, Wanted
from app.store.results.searches import Conclusion, SearchTerms, StoredSearch

_MOST_TRIALS = 10_000
# A quick look takes this share of a final's seconds.
_SCREENING_SHARES = {Scenario.BURST: 1 / 15, Scenario.SUSTAINED: 1 / 5, Scenario.PACED: 1 / 5}


def begin(connection: Connection, by: str, wait_seconds: int, wanted: Sequence[tuple[Wanted, SearchTerms]]) -> str:
    """Returns the tuning's id."""
    offers = variants.offers(connection, {each.subject.device for each, _ in wanted})
    added, first_trials = [], []
    for each, terms in wanted:
        offer = offers[each.subject.device]
        step = _search(terms, offer, []).next_step()
        assert isinstance(step, Trial) and each.subject.model
        first_trials.append(_trial(each, terms, step, offer))
        added.append(StoredSearch(each.subject.device, each.subject.model, terms))
    tuning_id, _ = benchmarks.add(connection, by, wait_seconds, first_trials)
    searches.add(connection, tuning_id, added)
    return tuning_id


def advance(connection: Connection, finished: Pending, gate: MeasurementGate) -> None:
    """Queues the next trial, or concludes. Call `lock_and_bump_version` first."""
    tuning_id, subject = finished.benchmark_id, finished.wanted.subject
    assert subject.model
    (stored,) = searches.of_tuning(connection, tuning_id, device=subject.device, model=subject.model)
    trials = trials_of(connection, tuning_id, stored)
    if answer_of(trials[-1]) is None:
        return  # The device is out of reach. The search ends as a cancelled one does.
    offer = variants.offers(connection, [subject.device])[subject.device]
    comparable = [x for x in trials if x.driver_version == trials[-1].driver_version and is_offered(x.variant, offer)]
    step = _search(stored.terms, offer, comparable).next_step()
    if isinstance(step, Trial):
        measurements.add_wanted(connection, tuning_id, [_trial(finished.wanted, stored.terms, step, offer)])
        return
    conclusion = _conclusion(step, stored.terms)
    searches.conclude(connection, tuning_id, stored, conclusion)
    if step.best:
        _adopt(connection, tuning_id, stored, step.best, offer, conclusion.speed_up)
        winner = subject.with_variant(KeyedVariant.of(step.best.variant, offer))
        measurements.set_kind(connection, step.best.id, MeasurementKind.BENCHMARK)
        gate.record(connection, step.best.id, winner, step.best, None)
    elif any(x.variant == stored.terms.incumbent and answer_of(x) is not Answer.RUNS for x in comparable):
        variants.clear(connection, model=stored.model, device=stored.device)


def trials_of(connection: Connection, tuning_id: str, search: StoredSearch) -> list[Measurement]:
    """Oldest first."""
    of_search = {"benchmark_id": tuning_id, "device": search.device, "model": search.model}
    return measurements.recent(connection, _MOST_TRIALS, None, True, **of_search)[::-1]


def confirm_choices(connection: Connection, device: str, driver: str, wait_seconds: int) -> None:
    """Holds each variant that was tuned under another driver against the defaults again."""
    for choice in variants.choices(connection, device=device):
        if not (choice.tuning and choice.is_offered and choice.driver_version != driver):
            continue
        earlier = searches.of_tuning(connection, choice.tuning, device=device, model=choice.model)
        wanted = measurements.wanted_in(connection, choice.tuning, device, choice.model)
        is_stored = wanted and models.with_digest(connection, wanted.subject.graph_digest, choice.model)
        if earlier and wanted and is_stored and not measurements.is_being_tuned(connection, device, choice.model):
            anew = {"incumbent": choice.variant, "explores": False, "limit_seconds": None, "started_at": now()}
            wanted = replace(wanted, subject=wanted.subject.at(Checkout()))
            begin(connection, device, wait_seconds, [(wanted, earlier[0].terms.model_copy(update=anew))])


def _search(terms: SearchTerms, offer: Offer, trials: Sequence[Measurement]) -> Search:
    seconds = (now() - terms.started_at).total_seconds()
    return Search(
        METRICS[terms.metric],
        list(map(parse_budget, terms.budgets)),
        offer,
        terms.incumbent if is_offered(terms.incumbent, offer) else {},
        trials,
        terms.explores,
        time_used=seconds / terms.limit_seconds if terms.limit_seconds else 0,
    )


def _trial(wanted: Wanted, terms: SearchTerms, trial: Trial, offer: Offer) -> Wanted:
    task = _quick_look(terms) if trial.is_screening else terms.task
    return replace(wanted, task=task, kind=MeasurementKind.TUNING).with_variant(KeyedVariant.of(trial.variant, offer))


def _quick_look(terms: SearchTerms) -> Task:
    task = terms.task
    metrics = [terms.metric, *(parse_budget(budget).metric.name for budget in terms.budgets)]
    two_frames = 2 / task.rate if task.rate else 0
    seconds = max(task.seconds * _SCREENING_SHARES[task.scenario], two_frames, 0.1)
    return task.model_copy(update={"seconds": seconds, "screens_for": metrics})


def _conclusion(ending: Ending, terms: SearchTerms) -> Conclusion:
    default, best = ending.default, ending.best
    values = [each.metrics.get(terms.metric) if each else None for each in (best, default)]
    return Conclusion(
        default=default.id if default else None,
        best=best.id if best else None,
        speed_up=None if values[0] is None or values[1] is None else gain(METRICS[terms.metric], values[0], values[1]),
        reason=ending.reason,
    )


def _adopt(
    connection: Connection,
    tuning_id: str,
    search: StoredSearch,
    best: Measurement,
    offer: Offer,
    speed_up: float | None,
) -> None:
    if not changes_in(best.variant, offer):
        variants.clear(connection, model=search.model, device=search.device)
        return
    terms = search.terms
    tuned = {"tuning": tuning_id, "metric": terms.metric, "speed_up": speed_up, "driver_version": best.driver_version}
    variants.choose(connection, search.model, search.device, best.variant, terms.started_by, **tuned)

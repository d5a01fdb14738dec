"""Gathers where one graph stands on each device, for the planner and for the table of models."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from app.base.cache import Cache
from app.capability.reasons import Reason, ReasonCode
from app.fleet.snapshot import Fleet
from app.planning.evidence import FleetEvidence, KnownWrong, WholeTime
from app.planning.learning.history import History, PastTime
from app.results.standing import Answer, Answered, Asked, Standing, standing
from app.results.variants import DEFAULTS, KeyedVariant
from app.schemas.measurements import Scenario
from app.services.measurements.subjects import asked_about, conditions_of
from app.services.models.graphs import ResolvedModel
from app.store.database import Database
from app.store.results import answers, variants, wrong_results
from app.store.results.wrong_results import WrongResult

_MAX_TIMES = 100_000
_MAX_CASES = 500
# A history larger than this takes a while to load and changes little with one more time, so it may be a little old.
_LARGE = 2000
_OLDEST_SECONDS = 30


class _Known(NamedTuple):
    answers_by_device: Mapping[str, Sequence[Answered]]
    reports: Sequence[WrongResult]


class EvidenceCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._history = HistoryCache(database)
        # By graph digest and store version.
        self._recent: Cache[tuple[str, int], _Known] = Cache(64)
        # By a model's name and store version.
        self._variants: Cache[tuple[str, int], Mapping[str, KeyedVariant]] = Cache(64)
        self._tuned_gains: Cache[tuple[str, int], Mapping[str, float]] = Cache(64)

    def variants_in_use(self, model: str | None, fleet: Fleet) -> Mapping[str, KeyedVariant]:
        """By device. A graph that is no stored model has the defaults everywhere."""
        if model is None:
            return {}
        return self._variants.obtain((model, fleet.version), lambda: self._database.fetch(variants.in_use, model))

    def standings(self, model: str | None, digest: str, asked: Asked, fleet: Fleet) -> dict[str, Standing]:
        """Returns where the graph stands, by device. `model` is the name that it is asked about by."""
        in_use = self.variants_in_use(model, fleet)
        return {
            device: standing(answered, asked, in_use.get(device, DEFAULTS).key)
            for device, answered in self._known(digest, fleet).answers_by_device.items()
            if fleet.find(device)
        }

    def evidence(
        self,
        model: str | None,
        base: ResolvedModel,
        resolved: ResolvedModel,
        fleet: Fleet,
        relaxed: bool,
        loads: Mapping[str, int],
    ) -> FleetEvidence:
        """`base` is the model with its open sizes left open."""
        known = self._known(base.digest, fleet)
        asked = asked_about(base, resolved, relaxed) if known.answers_by_device else Asked()
        standings = self.standings(model, base.digest, asked, fleet)
        deciding = [each.deciding for each in standings.values() if each.deciding]
        measured = {device: time for device, each in standings.items() if (time := _measured_time(each))}
        return FleetEvidence(
            live=loads,
            variants=self.variants_in_use(model, fleet),
            variant_gains=self._variant_gains(model, known, asked, measured, fleet),
            measured=measured,
            energies_uj={device: uj for device, each in standings.items() if (uj := _energy_uj(each))},
            sustained_us={device: us for device, each in standings.items() if (us := _sustained_us(each))},
            compiled={
                x.device: x.compiled for x in deciding if x.compiled and x.answer in (Answer.RUNS, Answer.REFUSED)
            },
            ruled_out={x.device: _reason_against(x) for x in deciding if x.answer is not Answer.RUNS},
            wrong=_known_wrong(known.reports, fleet),
            history=self._history.history(fleet),
            case=conditions_of(resolved.key, relaxed),
        )

    def _variant_gains(
        self, model: str | None, known: _Known, asked: Asked, measured: Mapping[str, WholeTime], fleet: Fleet
    ) -> dict[str, float]:
        """By device: the time with its defaults over the time with the variant in use.

        Where this file has no result with the defaults at these shapes, the tuning's ratio stands in.
        """
        devices = measured.keys() & self.variants_in_use(model, fleet).keys()
        if model is None or not devices:
            return {}
        load = partial(self._database.fetch, variants.gains_in_speed, model)
        tuned = self._tuned_gains.obtain((model, fleet.version), load)
        gains = {}
        for device in devices:
            default = _measured_time(standing(known.answers_by_device[device], asked))
            gains[device] = default.us / measured[device].us if default else tuned.get(device, 1)
        return gains

    def _known(self, digest: str, fleet: Fleet) -> _Known:
        return self._recent.obtain((digest, fleet.version), lambda: self._load(digest))

    def _load(self, digest: str) -> _Known:
        by_device = defaultdict(list)
        with self._database.read() as connection:
            for answered in answers.of_file(connection, digest):
                by_device[answered.device].append(answered)
            return _Known(by_device, wrong_results.for_graph(connection, digest))


def _measured_time(stands: Standing) -> WholeTime | None:
    deciding = stands.deciding
    return WholeTime(*deciding.times_us) if deciding and deciding.times_us and deciding.answer is Answer.RUNS else None


def _energy_uj(stands: Standing) -> float | None:
    """A compiler's figure is no meter's."""
    return _positive(stands.with_energy.energy_uj) if stands.with_energy and stands.with_energy.times_us else None


def _sustained_us(stands: Standing) -> float | None:
    return _positive(stands.sustained.sustained_us) if stands.sustained else None


def _positive(metric: float | None) -> float | None:
    """An agent may send any number as a metric."""
    return metric if metric and metric > 0 else None


def _reason_against(answered: Answered) -> Reason:
    if answered.answer is Answer.REFUSED:
        who = "compiler" if answered.compiled else "runtime"
        return Reason(code=ReasonCode.RUNTIME_REFUSED, detail=f"Its {who} refused the model: {answered.error}")
    remedy = f"Measure it again, or take that back with `muster measurements remove {answered.id}`."
    if answered.answer is Answer.WRONG:
        return Reason(
            code=ReasonCode.KNOWN_WRONG, detail=f"The model's outputs were wrong when last measured. {remedy}"
        )
    return Reason(
        code=ReasonCode.RUNTIME_FAILED, detail=f"The model failed when last measured: {answered.error} {remedy}"
    )


def _known_wrong(reports: Sequence[WrongResult], fleet: Fleet) -> dict[str, list[KnownWrong]]:
    wrong = defaultdict(list)
    for report in reports:
        device = fleet.find(report.device)
        if device and (device.driver_version or "") == report.driver_version and report.detail:
            wrong[report.device].append(KnownWrong(report.op or None, report.detail))
    return dict(wrong)


class HistoryCache:
    """Keeps all that the fleet has measured with its defaults in memory, for estimates to learn from."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._history: History | None = None
        self._version: int | None = None
        self._good_until = -math.inf

    def history(self, fleet: Fleet) -> History | None:
        """None if nothing has been measured."""
        with self._lock:
            if fleet.version != self._version and time.monotonic() >= self._good_until:
                self._load(fleet)
            return self._history

    def _load(self, fleet: Fleet) -> None:
        times = _standing_times(self._database.fetch(answers.of_fleet, _MAX_TIMES))[::-1]
        cases = set(list(dict.fromkeys(each.case for each in reversed(times)))[:_MAX_CASES])
        self._history = History([each for each in times if each.case in cases], fleet) if times else None
        self._version = fleet.version
        self._good_until = time.monotonic() + _OLDEST_SECONDS if len(times) > _LARGE else -math.inf


def _standing_times(newest_first: Sequence[Answered]) -> list[PastTime]:
    """For each device and conditions, the time that placement goes by, if the model runs there."""
    groups = defaultdict(list)
    for answered in newest_first:
        groups[answered.device, answered.conditions].append(answered)
    standings = (standing(group, Asked([conditions], [conditions])) for (_, conditions), group in groups.items())
    return [past for stands in standings if (past := _past_time(stands))]


def _past_time(stands: Standing) -> PastTime | None:
    deciding, metered, measured = stands.deciding, stands.with_energy, _measured_time(stands)
    if deciding is None or measured is None:
        return None
    us = measured.us
    uj, sustained_us = _energy_uj(stands), _sustained_us(stands)
    watts = uj / metered.times_us[0] if uj and metered and metered.times_us else None
    slowdown = sustained_us / us if sustained_us and deciding.scenario is Scenario.BURST else None
    case = deciding.conditions
    return PastTime(deciding.device, case, us, deciding.reference_us, deciding.estimated_us, watts, slowdown)

"""What the fleet has measured, as arrays, and the estimates that follow from it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from app.base.cache import Cache
from app.fleet.snapshot import Fleet
from app.graph.ir import Array
from app.planning.learning.factors import Factors, PastFactor
from app.planning.learning.guess import Guess, from_document, from_peers, from_reference, pooled_pair
from app.schemas.plans import Evidence

# A range is meant to hold this share of real times, as that of a measurement does.
COVERAGE = 0.8
# With fewer errors of its own than this, a fleet goes by those that were seen elsewhere.
_LEAST_ERRORS = 20
# On the boards of MLPerf Tiny, that share of real times lay within this many of a guess's deviations.
_USUAL_DEVIATIONS = 1.0
_CASES_KEPT = 256


class ErrorRange(NamedTuple):
    """Real times, as factors of their estimates."""

    low: float
    high: float

    def around(self, us: float) -> tuple[float, float]:
        return us * self.low, us * self.high


# From `benchmarks/estimates.py`, and for a fitted share of a whole time from the boards of MLPerf Tiny.
USUAL_ERRORS: Mapping[Evidence, ErrorRange] = {
    Evidence.FITTED: ErrorRange(1 / 2, 2),
    Evidence.TIMINGS: ErrorRange(1 / 1.5, 1.5),
    Evidence.RATIOS: ErrorRange(1 / 3, 3),
}


class PastTime(NamedTuple):
    device: str
    case: str
    us: float
    # What the reference CPU would take, and what the device's present document estimates.
    reference_us: float | None
    estimated_us: float | None
    # While it ran, if a meter counted.
    watts: float | None = None
    # Its sustained time over that of a burst, if both were measured.
    slowdown: float | None = None


class Fits(NamedTuple):
    """Arrays with one entry for each row of the history."""

    us: Array
    # The real time is likely within this factor either way. It is infinite where there is no fit.
    error: Array


class History:
    def __init__(self, times: Sequence[PastTime], fleet: Fleet) -> None:
        """A later time of one device and case replaces an earlier one."""
        times = [time for time in times if fleet.find(time.device)]
        self.devices = list(dict.fromkeys(time.device for time in times))
        self._columns = {case: at for at, case in enumerate(dict.fromkeys(time.case for time in times))}
        rows = {name: at for at, name in enumerate(self.devices)}
        self._log_us = np.full((len(rows), len(self._columns)), np.nan)
        self._expected = self._log_us.copy()
        self._reference = np.full(len(self._columns), np.nan)
        for time in times:
            cell = rows[time.device], self._columns[time.case]
            self._log_us[cell] = np.log(time.us)
            self._expected[cell] = np.log(time.estimated_us or np.nan)
            if time.reference_us:
                self._reference[cell[1]] = np.log(time.reference_us)

        self.watts = Factors([PastFactor(x.device, x.case, x.us, x.watts) for x in times if x.watts], fleet)
        self.slowdowns = Factors([PastFactor(x.device, x.case, x.us, x.slowdown) for x in times if x.slowdown], fleet)

        described = [fleet.get(name) for name in self.devices]
        self._types = np.array([str(device.type) for device in described])
        self._has_timings = np.array([bool(x.capabilities and x.capabilities.timings) for x in described], np.bool_)
        self._from_peers: Cache[str, tuple[Guess, float]] = Cache(_CASES_KEPT)
        self.errors = {
            **USUAL_ERRORS,
            Evidence.TIMINGS: self._observed_errors(self._has_timings) or USUAL_ERRORS[Evidence.TIMINGS],
            Evidence.RATIOS: self._observed_errors(~self._has_timings) or USUAL_ERRORS[Evidence.RATIOS],
        }

    def _observed_errors(self, rows: Array) -> ErrorRange | None:
        errors = (self._log_us - self._expected)[rows]
        errors = errors[~np.isnan(errors)]
        if len(errors) < _LEAST_ERRORS:
            return None
        low, high = np.exp(np.quantile(errors, [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]))
        return ErrorRange(min(float(low), 1), max(float(high), 1))

    def fit(self, case: str, reference_us: float | None, estimated_us: Array) -> Fits:
        """`estimated_us` is by row, from each device's document, and NaN where that gives none."""
        by_peers, deviations = self._from_peers.obtain(case, lambda: self._ask_peers(case))
        by_own = self._ask_own(reference_us, estimated_us)
        guess = pooled_pair(by_peers, by_own)
        return Fits(np.exp(guess.log), np.exp(deviations * np.sqrt(guess.variance)))

    def _ask_peers(self, case: str) -> tuple[Guess, float]:
        """Returns the peers' guess, and how many deviations a range must span to hold the times already measured."""
        column = self._columns.get(case)
        if column is None:
            return Guess.none(len(self.devices)), _USUAL_DEVIATIONS
        guess = from_peers(self._log_us, self._types, column)
        can_be_checked = np.isfinite(guess.variance) & ~np.isnan(self._log_us[:, column])
        errors = (abs(guess.log - self._log_us[:, column]) / np.sqrt(guess.variance))[can_be_checked]
        if len(errors) < _LEAST_ERRORS:
            return guess, _USUAL_DEVIATIONS
        # A few dozen errors place that quantile only roughly, so the usual figure still has a say.
        observed = float(np.quantile(errors, COVERAGE))
        return guess, float(np.average([observed, _USUAL_DEVIATIONS], weights=[len(errors), _LEAST_ERRORS]))

    def _ask_own(self, reference_us: float | None, estimated_us: Array) -> Guess:
        timings_error, ratios_error = (np.log(USUAL_ERRORS[x].high) for x in (Evidence.TIMINGS, Evidence.RATIOS))
        assumed = (np.where(self._has_timings, timings_error, ratios_error) / _USUAL_DEVIATIONS) ** 2
        corrected = from_document(self._log_us, self._expected, np.log(estimated_us), assumed)
        if not reference_us:
            return corrected
        scaled = from_reference(self._log_us, self._reference, np.log(reference_us))
        has_estimate = ~np.isnan(estimated_us)
        return Guess(
            np.where(has_estimate, corrected.log, scaled.log),
            np.where(has_estimate, corrected.variance, scaled.variance),
        )

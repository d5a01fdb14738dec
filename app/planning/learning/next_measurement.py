"""Which one measurement would most change a placement's answer."""

import math
from collections.abc import Container, Sequence
from statistics import NormalDist
from typing import NamedTuple

from app.base.units import duration
from app.planning.learning.history import COVERAGE, USUAL_ERRORS
from app.schemas.plan_options import Preference
from app.schemas.plans import Candidate, Evidence, NextMeasurement, Plan

_NORMAL = NormalDist()
_RANGE_DEVIATIONS = 2 * _NORMAL.inv_cdf((1 + COVERAGE) / 2)
# An expected gain under this share of the plan's figure is not worth a measurement.
_LEAST_GAIN = 0.01
# A benchmark would only repeat these.
_SETTLED = (Evidence.MEASURED, Evidence.COMPILED)


class _Figure(NamedTuple):
    """The time or the energy by which the request compares a device."""

    device: str
    value: float | None
    likely_range: tuple[float, float] | None
    # What a measurement would settle, as a sentence without its full stop. None if it would settle nothing.
    doubt: str | None


def next_measurement(
    plan: Plan, candidates: Sequence[Candidate], preference: Preference, unable: Container[str] = ()
) -> NextMeasurement | None:
    """Returns the measurement expected to save most by changing the plan, or else one that confirms its figure.

    The devices that are `unable` to measure this file are never named.
    """
    sustained = preference is Preference.SUSTAINED_SPEED
    if preference is Preference.LOW_POWER:
        planned, figures = plan.energy_uj, [_energy_of(candidate) for candidate in candidates]
    else:
        planned, figures = plan.estimated_us, [_time_of(candidate, sustained) for candidate in candidates]

    def measure(figure: _Figure, remark: str = "") -> NextMeasurement:
        return NextMeasurement(device=figure.device, sustained=sustained, detail=f"{figure.doubt}{remark}.")

    unsettled = [figure for figure in figures if figure.doubt and figure.device not in unable]
    if unknown := next((figure for figure in unsettled if figure.value is None), None):
        return measure(unknown)
    if planned is None or not unsettled:
        return None

    chosen = plan.device if len(plan.steps) == 1 else None
    rivals = [figure.value for figure in figures if figure.device != chosen and figure.value]
    gains = {}
    for figure in unsettled:
        if figure.device != chosen:
            gains[figure.device] = _expected_shortfall(figure, planned)
        elif rivals:
            gains[figure.device] = _expected_excess(figure, min(rivals))
    best = max(unsettled, key=lambda figure: gains.get(figure.device, 0))
    if gains.get(best.device, 0) >= _LEAST_GAIN * planned:
        return measure(best, ", which could change the choice")
    return next((measure(figure) for figure in unsettled if figure.device == chosen), None)


def _time_of(candidate: Candidate, wants_sustained: bool) -> _Figure:
    name = candidate.device
    if candidate.evidence is Evidence.MEASURED and wants_sustained and not candidate.sustained:
        doubt = f"{name} may slow down once it is hot"
    elif candidate.evidence in _SETTLED:
        doubt = None
    elif candidate.range_us is None:
        doubt = f"Nothing is known of its time on {name}"
    else:
        low_us, high_us = candidate.range_us
        doubt = f"On {name} it may take from {duration(low_us)} to {duration(high_us)}"
    return _Figure(name, candidate.estimated_us, candidate.range_us, doubt)


def _energy_of(candidate: Candidate) -> _Figure:
    name, uj, evidence = candidate.device, candidate.energy_uj, candidate.energy_evidence
    # Only a device that has metered other models is known to have a meter. Elsewhere one benchmark shows if it has.
    if evidence is Evidence.MEASURED or (evidence is not Evidence.FITTED and candidate.evidence in _SETTLED):
        return _Figure(name, uj, None, None)
    if uj is None or evidence is None:
        return _Figure(name, None, None, f"Nothing is known of its energy on {name}")
    return _Figure(name, uj, USUAL_ERRORS[evidence].around(uj), f"Its energy on {name} is only an estimate")


def _log_normal(figure: _Figure) -> tuple[float, float]:
    """The median and the logarithm's deviation of a figure that has this range."""
    low, high = (max(end, 1e-3) for end in figure.likely_range or (0, 0))
    return math.sqrt(low * high), max(math.log(high / low) / _RANGE_DEVIATIONS, 1e-6)


def _expected_shortfall(figure: _Figure, limit: float) -> float:
    """The mean of how far the real figure lies under the limit, counting 0 where it does not."""
    median, deviation = _log_normal(figure)
    z = math.log(max(limit, 1e-3) / median) / deviation
    return limit * _NORMAL.cdf(z) - _mean(figure) * _NORMAL.cdf(z - deviation)


def _expected_excess(figure: _Figure, limit: float) -> float:
    return _expected_shortfall(figure, limit) + _mean(figure) - limit


def _mean(figure: _Figure) -> float:
    median, deviation = _log_normal(figure)
    return median * math.exp(deviation**2 / 2)

"""Finds each new result's baseline, has it judged, and stores the verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from app.results.budgets import parse_budget
from app.results.judge import Baseline, Terms, judge
from app.results.series import Level
from app.results.standing import answer_of
from app.schemas.measurements import Measurement, Outcome, Result, Verdict
from app.services.alerts import announce
from app.store.database import Connection
from app.store.results import measurements
from app.store.results.measurements import Subject


@dataclass(eq=False)
class MeasurementGate:
    _default_threshold: float

    def judge(
        self, connection: Connection, subject: Subject, result: Result, threshold: float | None
    ) -> Verdict | None:
        """Stores nothing. None for a result that says nothing of the model, such as a device's absence."""
        if answer_of(result) is None:
            return None
        level = _level_for(connection, subject)
        baseline = _baseline_at(connection, level)
        by_default = judge(result, baseline, Terms(self._default_threshold))
        verdict = by_default if threshold is None else judge(result, baseline, Terms(threshold))
        if level is None or baseline is None:
            return verdict
        assert isinstance(baseline.result, Measurement)
        about = [] if verdict.outcome.is_pass else [_about(baseline.result, subject)]
        return verdict.model_copy(
            update={
                "compared_with": level.source.id,
                "baseline_was_pinned": level.is_pinned,
                "reasons": verdict.reasons + about,
                "loose": verdict.outcome.is_pass and not by_default.outcome.is_pass,
            }
        )

    def record(
        self,
        connection: Connection,
        measurement_id: str,
        subject: Subject,
        result: Result,
        threshold: float | None,
        budgets: Sequence[str] = (),
    ) -> Verdict | None:
        """For a measurement that has just finished with this result. Call `lock_and_bump_version` first."""
        verdict = self.judge(connection, subject, result, threshold)
        if verdict is None:
            return None
        if budgets:
            # A model that is over budget still needs a baseline, or it could get slower unseen.
            by_budgets = judge(result, None, Terms(0, list(map(parse_budget, budgets)), must_run=True))
            verdict = verdict.model_copy(update={"budgets": list(budgets), "over_budget": by_budgets.reasons})
        measurements.set_verdict(connection, measurement_id, verdict)
        if subject.draft is None and subject.series:
            subject.series.note_verdict(connection, measurement_id)
            if budgets:
                subject.series.note_budgets(
                    connection, measurement_id, subject.model_version, bool(verdict.over_budget)
                )
            if verdict.outcome is Outcome.REGRESSION:
                announce.regressed_measurement(connection, measurement_id)
        return verdict


def baseline_for(connection: Connection, subject: Subject) -> Baseline | None:
    return _baseline_at(connection, _level_for(connection, subject))


def _level_for(connection: Connection, subject: Subject) -> Level | None:
    """A draft is judged as the next version would be."""
    return subject.series.level(connection, subject.model_version or math.inf) if subject.series else None


def _baseline_at(connection: Connection, level: Level | None) -> Baseline | None:
    source = measurements.find(connection, level.source.id) if level else None
    if level is None or source is None:
        return None
    return Baseline(
        level.metrics, source, level.pace_us, level.works, is_endorsed=level.source.is_endorsed, meter=level.meter
    )


def _about(source: Measurement, subject: Subject) -> str:
    version = f"version {source.model_version}, " if source.model_version != subject.model_version else ""
    driver = f" under {source.driver_version}" if source.driver_version else ""
    return f"The baseline is {version}from {source.created_at:%Y-%m-%d}{driver}."

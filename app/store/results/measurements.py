"""Measurements. A finished one's result never changes."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any

import sqlalchemy as sa

from app.results.cases import case_key_with_variant
from app.results.metrics import metrics_of
from app.results.standing import answer_of
from app.results.variants import KeyedVariant, Variant
from app.schemas.agents import Task
from app.schemas.measurements import (
    UNFINISHED,
    Checkout,
    Latency,
    Measurement,
    MeasurementKind,
    MeasurementStatus,
    Result,
    Scenario,
    Verdict,
)
from app.store.database import Connection, new_id, newest_first, now
from app.store.results import answers, repeats, series
from app.store.results.series import MeasurementSeries
from app.store.tables import IS_NEWEST, IS_OPEN, IS_UNFINISHED, IS_UNSUCCESSFUL, benchmarks, devices, measurements

_RESULT_FIELDS = set(Result.model_fields) - {"status", "metrics"}
_RUN_SAMPLES_KEPT = 32
_OF_WANTED = [column for column in measurements.c if column.name not in ("result", "verdict")]
# In one list. Each takes about half a kilobyte of memory.
_LISTED_OPERATIONS = 100_000
_ROWS_AT_ONCE = 4


@dataclass(frozen=True)
class Subject:
    """What is measured: a graph at some shapes, on a device."""

    device: str
    graph_digest: str
    # A hash of the graph, its shapes and whether it ran relaxed. Times count only for the same conditions.
    conditions: str
    case_key: str
    scenario: Scenario
    rate: float | None
    shapes: Mapping[str, Sequence[int]] | None
    model: str | None
    model_version: int | None
    # The name of a draft, instead of a model.
    draft: str | None
    # Those that are known before anything is measured, such as the file's size.
    metrics: Mapping[str, float]
    variant: Variant | None = None
    variant_key: str = ""
    # Of the same case with the defaults, if that is another.
    default_case_key: str | None = None
    commit: str | None = None
    branch: str | None = None
    commit_url: str | None = None

    def at(self, checkout: Checkout) -> "Subject":
        return replace(self, commit=checkout.commit, branch=checkout.branch, commit_url=checkout.commit_url)

    def with_variant(self, variant: KeyedVariant) -> "Subject":
        default_case_key = self.default_case_key or self.case_key
        return replace(
            self,
            case_key=case_key_with_variant(default_case_key, variant.key),
            variant=dict(variant.settings) or None,
            variant_key=variant.key,
            default_case_key=default_case_key if variant.key else None,
        )

    @property
    def series(self) -> MeasurementSeries | None:
        """The one that it is judged by. A draft's measurement does not join it."""
        name = self.model or self.draft
        return MeasurementSeries(self.device, name, self.case_key) if name else None


@dataclass(frozen=True)
class Wanted:
    """A measurement that a benchmark asks for."""

    subject: Subject
    task: Task
    # The file with the user's inputs.
    inputs_digest: str | None
    kind: MeasurementKind = MeasurementKind.BENCHMARK

    def with_variant(self, variant: KeyedVariant) -> "Wanted":
        task = self.task.model_copy(update={"variant": dict(variant.settings)})
        return replace(self, subject=self.subject.with_variant(variant), task=task)


@dataclass(frozen=True)
class Pending:
    """An unfinished measurement."""

    id: str
    benchmark_id: str
    wanted: Wanted
    # How often it was handed out.
    attempts: int
    # Its benchmark's own, if that has one.
    threshold: float | None


@dataclass(frozen=True)
class Expectation:
    """What a measured time can be compared with, so that estimates learn without reading its graph again."""

    reference_us: float | None = None
    # From that revision of the device's document.
    estimated_us: float | None = None
    estimated_revision: int | None = None


def _result_columns(connection: Connection, result: Result, subject: Subject | None) -> dict[str, Any]:
    latency = result.latency
    own, repeated = repeats.split(result.model_dump(mode="json", include=_RESULT_FIELDS))
    return {
        **({"metrics": {**metrics_of(result), **subject.metrics}} if subject else {}),
        "answer": answer_of(result),
        "pace_us": latency.pace_us if latency else None,
        "status": result.status,
        "finished_at": now(),
        "source": result.source,
        "median_us": latency.median_us if latency else None,
        "p10_us": (latency.p10_us or latency.min_us or latency.median_us) if latency else None,
        "p90_us": (latency.p90_us or latency.median_us) if latency else None,
        "sustained_us": result.metrics.get("sustainedUs"),
        "energy_uj": result.metrics.get("energyUj"),
        "meter": result.meter.label if result.meter and "energyUj" in result.metrics else None,
        "error": result.error.detail if result.error else None,
        "result": own,
        "repeated_id": repeats.keep(connection, repeated),
    }


def _new_row(subject: Subject, kind: MeasurementKind) -> dict[str, Any]:
    return {
        "id": new_id(),
        "kind": kind,
        "created_at": now(),
        "attempts": 0,
        "is_newest": False,
        "open": False,
        "pinned": False,
        **vars(subject),
    }


def add_wanted(connection: Connection, benchmark_id: str, wanted: Sequence[Wanted]) -> list[str]:
    task_id = cache(lambda text: repeats.keep(connection, json.loads(text)))
    rows = [
        {
            **_new_row(each.subject, each.kind),
            "benchmark_id": benchmark_id,
            "status": MeasurementStatus.QUEUED,
            "task_id": task_id(each.task.model_dump_json()),
            "inputs_digest": each.inputs_digest,
            "data_digest": each.task.data_set.data_digest if each.task.data_set else None,
        }
        for each in wanted
    ]
    # Ids give the order of measuring, and several may come from the same microsecond.
    for row, measurement_id in zip(rows, sorted(row["id"] for row in rows), strict=True):
        row["id"] = measurement_id
    if rows:
        connection.execute(measurements.insert(), rows)
    return [row["id"] for row in rows]


def add_observation(connection: Connection, subject: Subject, driver: str | None, result: Result) -> str:
    return _add_finished(connection, subject, MeasurementKind.OBSERVATION, result, driver_version=driver)


def add_runs(connection: Connection, subject: Subject, driver: str | None, samples_us: Sequence[float]) -> str:
    """A worker may run a model all day, so one measurement of its latest runs replaces the one before."""
    same = (
        IS_NEWEST,
        measurements.c.graph_digest == subject.graph_digest,
        measurements.c.device == subject.device,
        measurements.c.conditions == subject.conditions,
        measurements.c.variant_key == subject.variant_key,
        measurements.c.kind == MeasurementKind.RUNS,
        measurements.c.driver_version.is_not_distinct_from(driver),
    )
    earlier = connection.scalar(measurements.delete().where(*same).returning(measurements.c.samples_us)) or []
    latest_us = [*earlier, *samples_us][-_RUN_SAMPLES_KEPT:]
    result = Result(status=MeasurementStatus.SUCCEEDED, latency=Latency.of(latest_us))
    return _add_finished(connection, subject, MeasurementKind.RUNS, result, driver_version=driver, samples_us=latest_us)


def _add_finished(connection: Connection, subject: Subject, kind: MeasurementKind, result: Result, **more: Any) -> str:
    row = _new_row(subject, kind) | _result_columns(connection, result, subject) | more
    connection.execute(measurements.insert(), row)
    answers.mark_newest(connection, row["id"])
    return row["id"]


def set_expectation(connection: Connection, measurement_id: str, expectation: Expectation) -> None:
    connection.execute(measurements.update().where(measurements.c.id == measurement_id).values(vars(expectation)))


def _measurement(row: sa.Row[*tuple[Any, ...]], result: Mapping[str, Any]) -> Measurement:
    return Measurement(
        id=row.id,
        kind=row.kind,
        benchmark=row.benchmark_id,
        model=row.model,
        model_version=row.model_version,
        draft=row.draft,
        case=row.case_key,
        variant=row.variant or {},
        scenario=row.scenario,
        rate=row.rate,
        commit=row.commit,
        branch=row.branch,
        commit_url=row.commit_url,
        metrics=row.metrics,
        device=row.device,
        driver_version=row.driver_version,
        shapes=row.shapes,
        own_inputs=row.inputs_digest is not None,
        status=row.status,
        created_at=row.created_at,
        finished_at=row.finished_at,
        verdict=row.verdict,
        open=row.open,
        accepted_by=row.accepted_by,
        pinned=row.pinned,
        **result,
    )


def _read(connection: Connection, query: sa.Select[*tuple[Any, ...]], most_operations: float) -> list[Measurement]:
    """One result is parsed at a time. Those that do not fit within `most_operations` only count their operations."""
    found: list[Measurement] = []
    query = query.add_columns(repeats.OF_RESULT.label("repeated"))
    with connection.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)) as rows:
        for row in rows:
            measurement = _measurement(row, repeats.joined(row.result or {}, row.repeated or {}))
            if found and measurement.length > most_operations:
                measurement = measurement.shortened()
            most_operations -= measurement.length
            found.append(measurement)
    return found


def recent(
    connection: Connection, /, limit: int, before: str | None = None, whole: bool = False, **equal: str | int | None
) -> list[Measurement]:
    """Newest first. `equal` narrows by any column. Unless they are wanted `whole`, long ones may be shortened."""
    query = measurements.select().where(*_having(equal))
    return _read(
        connection, newest_first(query, measurements.c.id, limit, before), math.inf if whole else _LISTED_OPERATIONS
    )


def _having(equal: Mapping[str, str | int | None]) -> list[sa.ColumnElement[bool] | sa.TextClause]:
    """Worded so that the index of the few is taken, where one has them."""
    given = {key: value for key, value in equal.items() if value}
    few = [IS_OPEN] if given.pop("open", None) else []
    if given.get("status", MeasurementStatus.SUCCEEDED) != MeasurementStatus.SUCCEEDED:
        few.append(IS_UNSUCCESSFUL)
    return [*few, *(measurements.c[key] == value for key, value in given.items())]


def find(connection: Connection, measurement_id: str) -> Measurement | None:
    return next(iter(recent(connection, 1, id=measurement_id)), None)


def with_ids(connection: Connection, ids: Collection[str]) -> dict[str, Measurement]:
    """For a table of many, so long ones may be shortened."""
    return {
        x.id: x
        for x in _read(connection, measurements.select().where(measurements.c.id.in_(ids)), _LISTED_OPERATIONS / 10)
    }


def unfinished_by_device(connection: Connection, graph_digest: str) -> dict[str, str]:
    """The status of each device's next measurement of this file."""
    query = sa.select(*measurements.c["device", "status"]).where(
        IS_UNFINISHED, measurements.c.graph_digest == graph_digest, measurements.c.kind != MeasurementKind.CHECK
    )
    return dict(connection.execute(query.order_by(measurements.c.device.desc(), measurements.c.id.desc())).all())


def count_failed(connection: Connection, benchmark_id: str) -> int:
    has_failed = measurements.c.status.in_([MeasurementStatus.FAILED, MeasurementStatus.CANCELLED])
    query = sa.select(sa.func.count()).where(measurements.c.benchmark_id == benchmark_id, has_failed)
    return int(connection.execute(query).scalar_one())


def measured_devices(connection: Connection) -> set[str]:
    has_one = sa.exists().where(measurements.c.device == devices.c.name)
    return set(connection.scalars(sa.select(devices.c.name).where(has_one)))


def models_on(connection: Connection, device: str) -> set[str]:
    return set(connection.scalars(sa.select(measurements.c.model).where(IS_NEWEST).filter_by(device=device)))


def set_verdict(connection: Connection, measurement_id: str, verdict: Verdict) -> None:
    this = measurements.update().where(measurements.c.id == measurement_id)
    connection.execute(this.values(verdict=verdict.model_dump(mode="json"), outcome=verdict.outcome))


def set_kind(connection: Connection, measurement_id: str, kind: MeasurementKind) -> None:
    connection.execute(measurements.update().where(measurements.c.id == measurement_id).values(kind=kind))
    answers.mark_newest(connection, measurement_id)


def remove(connection: Connection, measurement_id: str) -> None:
    successor = answers.next_newest(connection, measurement_id)
    remove_all(connection, measurements.c.id == measurement_id)
    if successor:
        answers.mark_newest(connection, successor)


def remove_of_device(connection: Connection, device: str) -> int:
    return remove_all(connection, measurements.c.device == device)


def remove_all(connection: Connection, chosen: sa.ColumnElement[bool]) -> int:
    """With any newest answer, the older ones of its group must be chosen too. Returns how many there were."""
    columns = measurements.c["benchmark_id", "case_key", "device", "outcome"]
    removed = connection.execute(measurements.delete().where(chosen).returning(*columns)).all()
    for benchmark_id in {row.benchmark_id for row in removed}:
        connection.execute(benchmarks.update().filter_by(id=benchmark_id).values(ended_total=None))
    for case_key, device in {(row.case_key, row.device) for row in removed if row.outcome}:
        series.forget_replays(connection, case_key=case_key, device=device)
    return len(removed)


def _wanted(connection: Connection, row: sa.Row[*tuple[Any, ...]]) -> Wanted:
    columns: dict[str, Any] = {field.name: getattr(row, field.name) for field in fields(Subject)}
    columns["metrics"] = {name: value for name, value in row.metrics.items() if name == "fileBytes"}
    columns["scenario"] = Scenario(row.scenario)
    subject = Subject(**columns)
    task = Task.model_validate(repeats.find(connection, row.task_id))
    return Wanted(subject, task, row.inputs_digest, MeasurementKind(row.kind))


def pending(connection: Connection, device: str, measurement_id: str | None = None) -> Pending | None:
    """That one if it is unfinished, or else the oldest that is."""
    query = sa.select(measurements, benchmarks.c.threshold).join(benchmarks)
    query = query.where(measurements.c.device == device, IS_UNFINISHED)
    if measurement_id:
        query = query.where(measurements.c.id == measurement_id)
    row = connection.execute(query.order_by(measurements.c.id).limit(1)).first()
    return Pending(row.id, row.benchmark_id, _wanted(connection, row), row.attempts, row.threshold) if row else None


def wanted_in(connection: Connection, benchmark_id: str, device: str, model: str) -> Wanted | None:
    """As that benchmark last asked for the model on the device."""
    query = sa.select(measurements).filter_by(benchmark_id=benchmark_id, device=device, model=model)
    row = connection.execute(query.order_by(measurements.c.id.desc()).limit(1)).first()
    return _wanted(connection, row) if row else None


def is_being_tuned(connection: Connection, device: str, model: str) -> bool:
    trials = sa.select(measurements.c.id).filter_by(device=device, model=model, kind=MeasurementKind.TUNING)
    return connection.execute(trials.where(IS_UNFINISHED).limit(1)).first() is not None


def devices_with_work(connection: Connection) -> set[str]:
    return set(connection.scalars(sa.select(measurements.c.device).where(IS_UNFINISHED).distinct()))


def mark_running(connection: Connection, measurement_id: str, driver: str | None) -> None:
    unfinished = measurements.update().where(measurements.c.id == measurement_id, IS_UNFINISHED)
    attempts = measurements.c.attempts + 1
    connection.execute(unfinished.values(status=MeasurementStatus.RUNNING, driver_version=driver, attempts=attempts))


def set_progress(connection: Connection, measurement_id: str, share: float) -> None:
    connection.execute(measurements.update().where(measurements.c.id == measurement_id).values(progress=share))


def mark_queued(connection: Connection, measurement_id: str) -> None:
    unfinished = measurements.update().where(measurements.c.id == measurement_id, IS_UNFINISHED)
    connection.execute(unfinished.values(status=MeasurementStatus.QUEUED, driver_version=None))


def finish(connection: Connection, result: Result, subject: Subject | None = None, **equal: str | int) -> int:
    """Ends the unfinished measurements with these columns, and returns how many there were.

    A result that has figures needs the `subject` of its one measurement.
    """
    unfinished = measurements.update().filter_by(**equal).where(IS_UNFINISHED)
    columns = _result_columns(connection, result, subject)
    ids = connection.scalars(unfinished.values(columns).returning(measurements.c.id)).all()
    for measurement_id in ids if columns["answer"] else ():
        answers.mark_newest(connection, measurement_id)
    return len(ids)


def note_absent(connection: Connection, absent: Collection[str]) -> None:
    """Starts the wait of these devices' unfinished measurements, and ends that of all others."""
    unfinished = measurements.update().where(IS_UNFINISHED)
    since = measurements.c.waiting_since
    is_absent = measurements.c.device.in_(absent)
    connection.execute(unfinished.where(~is_absent, since.is_not(None)).values(waiting_since=None))
    connection.execute(unfinished.where(is_absent, since.is_(None)).values(waiting_since=now()))


def waited_too_long(connection: Connection) -> list[tuple[str, str, int]]:
    """Each such device and benchmark, with the seconds that the benchmark would wait."""
    since = measurements.c.waiting_since
    query = sa.select(measurements.c.device, benchmarks.c.id, benchmarks.c.wait_seconds, since).join(benchmarks)
    return [
        (row.device, row.id, row.wait_seconds)
        for row in connection.execute(query.where(IS_UNFINISHED, since.is_not(None)).distinct())
        if (now() - row.waiting_since).total_seconds() >= row.wait_seconds
    ]


def outdated(connection: Connection, device: str, driver: str) -> list[Wanted]:
    """The last benchmark of each model, set of shapes and scenario on this device, if it was under another driver."""
    of_device = sa.select(*_OF_WANTED).filter_by(device=device, kind=MeasurementKind.BENCHMARK)
    rows = [row for few in (IS_NEWEST, IS_UNFINISHED) for row in connection.execute(of_device.where(few)) if row.model]
    lengths_of = cache(lambda task_id: repeats.find(connection, task_id).get("lengths"))
    latest = {
        (row.model, str([sorted(row.shapes.values()), lengths_of(row.task_id)]), row.scenario, row.rate): row
        for row in sorted(rows, key=lambda row: (row.model_version, row.id))
    }
    stale = (row for row in latest.values() if row.status not in UNFINISHED and row.driver_version != driver)
    return [_wanted(connection, row) for row in stale]

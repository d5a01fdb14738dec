"""Reads series of measurements for `app.results.series`, and keeps the marks that follow from them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from app.capability.document import Source
from app.results.series import Entry, Level, Replay, level_of, open_regressions
from app.results.standing import Answer
from app.results.variants import DEFAULTS
from app.schemas.measurements import Outcome
from app.store import models
from app.store.database import Connection
from app.store.results import variants
from app.store.tables import IS_NEWEST, IS_OPEN, IS_OVER_BUDGET, devices, measurements, replays

_ENTRIES = sa.select(
    *measurements.c["id", "device", "case_key", "model_version", "outcome", "verdict", "answer", "source"],
    *measurements.c["accepted_by", "pinned", "metrics", "pace_us", "meter", "variant_key"],
).where(measurements.c.outcome.is_not(None))
_REPLAY = TypeAdapter(Replay)


def of_model(name: str) -> sa.ColumnElement[bool]:
    """A removed model of the same name counts only with the files that this one has too."""
    is_own = sa.or_(
        measurements.c.id > models.first_own_id(name), measurements.c.graph_digest.in_(models.files_of(name))
    )
    return sa.and_(measurements.c.model == name, is_own)


def _entry(row: sa.Row[*tuple[Any, ...]]) -> Entry:
    return Entry(
        id=row.id,
        version=row.model_version,
        outcome=Outcome(row.outcome),
        works=row.answer == Answer.RUNS,
        is_loose=row.verdict.get("loose", False),
        is_accepted=row.accepted_by is not None,
        is_pinned=row.pinned,
        is_compiled=row.source == Source.ESTIMATED,
        metrics=row.metrics,
        pace_us=row.pace_us,
        meter=row.meter,
    )


@dataclass(frozen=True)
class MeasurementSeries:
    device: str
    model: str
    case_key: str

    @property
    def _includes(self) -> sa.ColumnElement[bool]:
        return sa.and_(measurements.c.case_key == self.case_key, measurements.c.device == self.device)

    def entries(self, connection: Connection) -> list[Entry]:
        return list(map(_entry, connection.execute(_ENTRIES.where(self._includes, of_model(self.model)))))

    def set_pins(self, connection: Connection, pinned: Collection[str]) -> None:
        self._set_only(connection, "pinned", pinned)
        self.update_open(connection)

    def set_accepted(
        self, connection: Connection, entry_id: str, by: str | None, pins_before: list[str] | None
    ) -> None:
        this = measurements.update().filter_by(id=entry_id)
        connection.execute(this.values(accepted_by=by, pins_before_accepting=pins_before))

    def pins_before_accepting(self, connection: Connection, entry_id: str) -> list[str] | None:
        return connection.scalar(sa.select(measurements.c.pins_before_accepting).filter_by(id=entry_id))

    def note_budgets(self, connection: Connection, measurement_id: str, version: int | None, is_over: bool) -> None:
        """Only a result that had budgets takes back an earlier one's miss."""
        missed = measurements.update().where(self._includes, IS_OVER_BUDGET).filter_by(model_version=version)
        connection.execute(missed.values(over_budget=None))
        if is_over:
            connection.execute(measurements.update().filter_by(id=measurement_id).values(over_budget=True))

    def level(self, connection: Connection, version: float) -> Level | None:
        replay = self._kept_replay(connection)
        is_far_enough = replay is not None and replay.reached[0] <= version
        return replay.level if replay and is_far_enough else level_of(self.entries(connection), version)

    def note_verdict(self, connection: Connection, measurement_id: str) -> None:
        """As `update_open`, for one more judged measurement. It usually comes last, and then no other is read."""
        replay = self._kept_replay(connection)
        of_series = _ENTRIES.where(self._includes, of_model(self.model))
        newer = list(map(_entry, connection.execute(of_series.where(measurements.c.id >= measurement_id))))
        if replay is None or [each.id for each in newer] != [measurement_id] or newer[0].place < replay.reached:
            self.update_open(connection)
            return
        self._keep(connection, replay.after(newer[0]))
        were_open = connection.execute(_ENTRIES.where(measurements.c.id.in_(self._marked(connection, "open"))))
        self._open_among(connection, [*map(_entry, were_open), *newer])

    def update_open(self, connection: Connection) -> None:
        """Call it after any change to the series."""
        entries = self.entries(connection)
        self._keep(connection, Replay.of(entries))
        self._open_among(connection, entries)

    def _open_among(self, connection: Connection, entries: list[Entry]) -> None:
        self._set_only(connection, "open", open_regressions(entries, models.version_numbers(connection, self.model)))

    def _marked(self, connection: Connection, flag: str) -> set[str]:
        is_marked = IS_OPEN if flag == "open" else measurements.c[flag]
        return set(connection.scalars(sa.select(measurements.c.id).where(self._includes, is_marked)))

    def _set_only(self, connection: Connection, flag: str, ids: Collection[str]) -> None:
        if differing := self._marked(connection, flag).symmetric_difference(ids):
            changed = measurements.update().where(measurements.c.id.in_(differing))
            connection.execute(changed.values({flag: measurements.c.id.in_(ids)}))

    def _kept_replay(self, connection: Connection) -> Replay | None:
        state = connection.scalar(sa.select(replays.c.state).filter_by(case_key=self.case_key, device=self.device))
        return None if state is None else _REPLAY.validate_python(state)

    def _keep(self, connection: Connection, replay: Replay) -> None:
        forget_replays(connection, case_key=self.case_key, device=self.device)
        connection.execute(replays.insert(), vars(self) | {"state": _REPLAY.dump_python(replay, mode="json")})


def forget_replays(connection: Connection, **equal: str) -> None:
    """Call it when a series loses or regains a result."""
    connection.execute(replays.delete().filter_by(**equal))


def by_device(connection: Connection, model: str, names: Collection[str]) -> dict[str, list[list[Entry]]]:
    """This model's series on these devices: those of the variant in use, or of the defaults while that has none.

    Of each version they hold the newest entries, and the others only if the last of those settles nothing.
    """
    in_use = variants.in_use(connection, model)
    of_these = _ENTRIES.where(of_model(model), measurements.c.device.in_(names))
    rows = sorted(connection.execute(of_these.where(IS_NEWEST)), key=lambda row: row.id)
    for row in list({(x.device, x.case_key, x.model_version): x for x in rows}.values()):
        if not _entry(row).settles:
            same = {"device": row.device, "case_key": row.case_key, "model_version": row.model_version}
            rows += connection.execute(_ENTRIES.where(of_model(model)).filter_by(**same))
    keys = {x.device: x.variant_key for x in rows if x.variant_key == in_use.get(x.device, DEFAULTS).key}
    by_case: dict[str, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row.variant_key == keys.get(row.device, DEFAULTS.key):
            by_case[row.device][row.case_key].append(_entry(row))
    return {device: list(cases.values()) for device, cases in by_case.items()}


def update_open_of_model(connection: Connection, model: str) -> None:
    """Removing a version closes its regressions, and opens again any that it had replaced."""
    forget_replays(connection, model=model)
    query = sa.select(*measurements.c["device", "model", "case_key"]).filter_by(model=model, outcome=Outcome.REGRESSION)
    query = query.join(devices, devices.c.name == measurements.c.device).where(~devices.c.removed)
    for row in connection.execute(query.distinct()).all():
        MeasurementSeries(*row).update_open(connection)


def close_on_device(connection: Connection, device: str) -> None:
    """A removed device has no open regression. Its next measurement opens again any that still stands."""
    forget_replays(connection, device=device)
    connection.execute(measurements.update().where(measurements.c.device == device, IS_OPEN).values(open=False))


def _open_ones(connection: Connection, **equal: str) -> list[sa.Row[*tuple[Any, ...]]]:
    """Oldest first. They are few, and sorting or grouping them in SQL tempts SQLite to walk every measurement."""
    query = sa.select(*measurements.c["id", "device", "model", "variant_key"]).where(IS_OPEN).filter_by(**equal)
    return sorted(connection.execute(query), key=lambda row: row.id)


def with_open_regressions(connection: Connection, limit: int) -> list[tuple[str, str | None]]:
    """Each such device and model."""
    return sorted({(row.device, row.model) for row in _open_ones(connection)})[:limit]


def open_regressions_of_model(connection: Connection, model: str) -> dict[tuple[str, str], str]:
    """By device and variant key, the id of the newest."""
    return {(row.device, row.variant_key): row.id for row in _open_ones(connection, model=model)}

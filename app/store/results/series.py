"""Reads series of measurements for `app.results.series`, and keeps the marks that follow from them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from app.capability.document import Source
from app.results.series import Entry, open_regressions
from app.results.standing import Answer
from app.results.variants import DEFAULTS
from app.schemas.measurements import Outcome
from app.store import models
from app.store.database import Connection
from app.store.results import variants
from app.store.tables import devices, measurements

_ENTRIES = sa.select(
    *measurements.c["id", "device", "case_key", "model_version", "outcome", "verdict", "answer", "source"],
    *measurements.c["accepted_by", "pinned", "metrics", "pace_us", "meter", "variant_key"],
).where(measurements.c.outcome.is_not(None))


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

    def mark(self, connection: Connection, pinned: Collection[str], accepted: tuple[str, str] | None) -> None:
        self._set_only(connection, "pinned", pinned)
        if accepted:
            measurement_id, actor = accepted
            connection.execute(measurements.update().filter_by(id=measurement_id).values(accepted_by=actor))
        self.update_open(connection)

    def update_open(self, connection: Connection) -> None:
        """Call it after any change to the series."""
        stored_versions = models.version_numbers(connection, self.model)
        self._set_only(connection, "open", open_regressions(self.entries(connection), stored_versions))

    def _set_only(self, connection: Connection, flag: str, ids: Collection[str]) -> None:
        is_chosen = measurements.c.id.in_(ids)
        differing = measurements.update().where(self._includes, sa.or_(measurements.c[flag], is_chosen))
        connection.execute(differing.values({flag: is_chosen}))


def by_device(connection: Connection, model: str, names: Collection[str]) -> dict[str, list[list[Entry]]]:
    """This model's series on these devices: those of the variant in use, or of the defaults while that has none."""
    in_use = variants.in_use(connection, model)
    rows = connection.execute(_ENTRIES.where(of_model(model), measurements.c.device.in_(names))).all()
    keys = {x.device: x.variant_key for x in rows if x.variant_key == in_use.get(x.device, DEFAULTS).key}
    by_case: dict[str, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row.variant_key == keys.get(row.device, DEFAULTS.key):
            by_case[row.device][row.case_key].append(_entry(row))
    return {device: list(cases.values()) for device, cases in by_case.items()}


def update_open_of_model(connection: Connection, model: str) -> None:
    """Removing a version closes its regressions, and opens again any that it had replaced."""
    query = sa.select(*measurements.c["device", "model", "case_key"]).filter_by(model=model, outcome=Outcome.REGRESSION)
    query = query.join(devices, devices.c.name == measurements.c.device).where(~devices.c.removed)
    for row in connection.execute(query.distinct()).all():
        MeasurementSeries(*row).update_open(connection)


def close_on_device(connection: Connection, device: str) -> None:
    """A removed device has no open regression. Its next measurement opens again any that still stands."""
    connection.execute(
        measurements.update().where(measurements.c.device == device, measurements.c.open).values(open=False)
    )


def with_open_regressions(connection: Connection, limit: int) -> list[tuple[str, str | None]]:
    """Each such device and model."""
    names = measurements.c.device, measurements.c.model
    query = sa.select(*names).where(measurements.c.open).distinct().order_by(*names).limit(limit)
    return [(row.device, row.model) for row in connection.execute(query)]


def open_regressions_by_device(connection: Connection) -> dict[str, int]:
    query = sa.select(measurements.c.device, sa.func.count()).where(measurements.c.open)
    return dict(connection.execute(query.group_by(measurements.c.device)).all())


def open_regressions_of_model(connection: Connection, model: str) -> dict[tuple[str, str], str]:
    """By device and variant key, the id of the newest."""
    query = sa.select(*measurements.c["device", "variant_key", "id"])
    query = query.where(measurements.c.open, measurements.c.model == model).order_by(measurements.c.id)
    return {(row.device, row.variant_key): row.id for row in connection.execute(query)}

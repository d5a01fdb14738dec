"""The measurements that need someone's attention now. Each kind has an index, so the history is never read."""

from collections.abc import Iterator
from enum import StrEnum
from functools import cache, partial
from typing import NamedTuple

import sqlalchemy as sa

from app.results.variants import DEFAULTS
from app.schemas.measurements import MeasurementKind
from app.store.database import Connection
from app.store.results import variants
from app.store.tables import IS_NEWEST_FAILURE, IS_OPEN, IS_OVER_BUDGET, measurements, models


class Kind(StrEnum):
    """Worst first."""

    REGRESSION = "regression"
    FAILED = "failed"
    OVER_BUDGET = "over budget"


class Trouble(NamedTuple):
    kind: Kind
    device: str
    # Both are None for a regression in the device's own document.
    model: str | None = None
    measurement: str | None = None


_FOUND = sa.select(*measurements.c["id", "device", "model", "model_version", "variant_key", "kind", "accepted_by"])
_COUNTING = (MeasurementKind.BENCHMARK, MeasurementKind.OBSERVATION)


def of_measurements(connection: Connection) -> list[Trouble]:
    """Newest first. A measurement has only its worst."""
    rows = connection.execute(_FOUND.where(IS_OPEN))
    regressions = [Trouble(Kind.REGRESSION, row.device, row.model, row.id) for row in rows]
    by_id = {each.measurement or "": each for each in reversed([*regressions, *_of_what_is_served(connection)])}
    return [by_id[measurement_id] for measurement_id in sorted(by_id, reverse=True)]


def _of_what_is_served(connection: Connection) -> Iterator[Trouble]:
    """A failure or a missed budget counts only for a model's latest version, with the variant in use."""
    latest = sa.select(models.c.name, sa.func.max(models.c.version)).group_by(models.c.name)
    served = dict(connection.execute(latest).all())
    in_use = cache(partial(variants.in_use, connection))
    failures = _FOUND.where(IS_NEWEST_FAILURE, ~_is_replaced())
    for kind, query in ((Kind.FAILED, failures), (Kind.OVER_BUDGET, _FOUND.where(IS_OVER_BUDGET))):
        for row in connection.execute(query).all():
            counts = row.kind in _COUNTING and row.accepted_by is None and row.model in served
            is_served = counts and row.model_version == served[row.model]
            if is_served and row.variant_key == in_use(row.model).get(row.device, DEFAULTS).key:
                yield Trouble(kind, row.device, row.model, row.id)


def _is_replaced() -> sa.ColumnElement[bool]:
    later = measurements.alias()
    alike = (later.c[name] == measurements.c[name] for name in ("case_key", "device", "model_version"))
    return sa.exists().where(*alike, later.c.id > measurements.c.id, later.c.outcome.is_not(None))

"""Measured times and wrong results of a model or an operator, per device and driver version."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import sqlalchemy as sa

from app.store.database import Connection, now
from app.store.tables import observations

_SAMPLES_KEPT = 32


@dataclass(frozen=True)
class Observation:
    """The first five fields are the key. One that does not apply is an empty string, as a key cannot hold NULL."""

    device: str
    driver_version: str
    # A model's digest. Empty if the observation is about an operator.
    graph_digest: str
    op: str
    # For times: the graph's shapes, and whether it ran relaxed.
    conditions: str
    samples_us: Sequence[float] = ()
    wrong: str | None = None


_KEY = ("device", "driver_version", "graph_digest", "op", "conditions")
_FIELDS = sa.select(*(observations.c[name] for name in (*_KEY, "samples_us", "wrong")))


def record(connection: Connection, observation: Observation) -> None:
    """Appends to the stored samples and overwrites `wrong`. Call `lock_and_bump_version` first."""
    same_key = [observations.c[name] == getattr(observation, name) for name in _KEY]
    earlier = connection.scalar(sa.select(observations.c.samples_us).where(*same_key)) or []
    connection.execute(observations.delete().where(*same_key))
    if observation.samples_us or observation.wrong:
        samples = [*earlier, *observation.samples_us][-_SAMPLES_KEPT:]
        connection.execute(
            observations.insert().values(asdict(observation) | {"samples_us": samples, "seen_at": now()})
        )


def forget(connection: Connection, device: str) -> None:
    connection.execute(observations.delete().where(observations.c.device == device))


def for_graph(connection: Connection, graph_digest: str) -> list[Observation]:
    query = _FIELDS.where(observations.c.graph_digest.in_(["", graph_digest]))
    return [Observation(*row) for row in connection.execute(query)]

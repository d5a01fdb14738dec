"""What was seen of a model or an operator on a device, under one driver version."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import sqlalchemy as sa

from app.store.database import Connection, now
from app.store.tables import observations

_SAMPLES_KEPT = 32


@dataclass(frozen=True)
class Observation:
    """Empty strings stand for what does not apply, so that the five first fields form a key."""

    device: str
    driver_version: str
    # A model's digest. Empty for what is wrong with an operator.
    graph_digest: str
    op: str
    # For times: the graph's shapes, and whether it ran relaxed.
    conditions: str
    samples_us: Sequence[float] = ()
    wrong: str | None = None


_KEY = ("device", "driver_version", "graph_digest", "op", "conditions")
_FIELDS = sa.select(*(observations.c[name] for name in (*_KEY, "samples_us", "wrong")))


def record(connection: Connection, seen: Observation) -> None:
    """Samples join the latest ones, and `wrong` replaces the last. Call `lock_and_bump_version` first."""
    same = [observations.c[name] == getattr(seen, name) for name in _KEY]
    earlier = connection.scalar(sa.select(observations.c.samples_us).where(*same)) or []
    connection.execute(observations.delete().where(*same))
    if seen.samples_us or seen.wrong:
        samples = [*earlier, *seen.samples_us][-_SAMPLES_KEPT:]
        connection.execute(observations.insert().values(asdict(seen) | {"samples_us": samples, "seen_at": now()}))


def forget(connection: Connection, device: str) -> None:
    connection.execute(observations.delete().where(observations.c.device == device))


def for_graph(connection: Connection, graph_digest: str) -> list[Observation]:
    return [
        Observation(*row)
        for row in connection.execute(_FIELDS.where(observations.c.graph_digest.in_(["", graph_digest])))
    ]

"""Measurements are packed, share what repeats, and mark the newest answers. So a long history costs little."""

import json
from datetime import UTC, datetime
from functools import cache
from typing import Any

import sqlalchemy as sa
from alembic import op

from app.store.packed_json import packed
from app.store.results.repeats import id_of, split

revision = "0013"
down_revision = "0012"

_BATCH_ROWS = 500
_PACKED = ("result", "verdict", "metrics")
_GROUP = ("device", "case_key", "model_version", "conditions", "kind", "driver_version")
_INDEXES = {
    "benchmark_id": (None, "benchmark_id"),
    "case_key_device_id": (None, "case_key", "device", "id"),
    "device_id": (None, "device", "id"),
    "model_id": (None, "model", "id"),
    "newest_of_file": ("is_newest = TRUE", "graph_digest", "device"),
    "newest_of_model": ("is_newest = TRUE", "model", "model_version"),
    "newest_of_device": ("is_newest = TRUE", "device", "case_key"),
    "unfinished": ("finished_at IS NULL", "device", "id"),
    "unfinished_of_benchmark": ("finished_at IS NULL", "benchmark_id", "finished_at"),
    "unsuccessful": ("status != 'SUCCEEDED'", "status", "id"),
    "open": ("open = TRUE", "id"),
    "open_of_series": ("open = TRUE", "case_key", "device", "open"),
    "open_of_model": ("open = TRUE", "model", "open"),
    "inputs": ("inputs_digest IS NOT NULL", "inputs_digest"),
    "data": ("data_digest IS NOT NULL", "data_digest"),
}


def upgrade() -> None:
    repeats = op.create_table(
        "repeats",
        sa.Column("id", sa.BigInteger, autoincrement=False, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
        sa.Column("kept_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_repeats"),
    )
    op.create_table(
        "replays",
        sa.Column("case_key", sa.String(64), nullable=False),
        sa.Column("device", sa.String(128), nullable=False),
        sa.Column("model", sa.String(128), nullable=False),
        sa.Column("state", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("case_key", "device", name="pk_replays"),
    )
    _rebuild_measurements(repeats)
    op.add_column("benchmarks", sa.Column("ended_total", sa.Integer))
    op.execute(
        "UPDATE benchmarks SET ended_total = (SELECT count(*) FROM measurements WHERE benchmark_id = benchmarks.id) "
        "WHERE ended_at IS NOT NULL"
    )


def _new_columns() -> list[sa.Column[Any]]:
    ids: list[sa.Column[Any]] = [sa.Column(name, sa.BigInteger) for name in ("task_id", "repeated_id")]
    return [*ids, *(sa.Column(name, sa.LargeBinary) for name in _PACKED)]


def _rebuild_measurements(repeats: sa.Table) -> None:
    """A new table is quicker than changing every row, and leaves no holes."""
    op.rename_table("measurements", "unpacked")
    old = sa.Table("unpacked", sa.MetaData(), autoload_with=op.get_bind())
    for index in old.indexes:
        op.drop_index(op.f(str(index.name)), "unpacked")
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER TABLE unpacked RENAME CONSTRAINT pk_measurements TO pk_unpacked")
    kept = [column for column in old.c if column.name not in ("task", *_PACKED)]
    checks = [x for x in old.constraints if isinstance(x, sa.CheckConstraint)]
    new = op.create_table(
        "measurements",
        *(
            sa.Column(x.name, x.type, nullable=x.nullable, server_default=getattr(x.server_default, "arg", None))
            for x in kept
        ),
        *_new_columns(),
        sa.Column("is_newest", sa.Boolean, nullable=False),
        *(sa.CheckConstraint(x.sqltext, name=op.f(str(x.name))) for x in checks),
        sa.ForeignKeyConstraint(["benchmark_id"], ["benchmarks.id"], name="fk_measurements_benchmark_id"),
        sa.PrimaryKeyConstraint("id", name="pk_measurements"),
    )
    parts = op.create_table("packed_parts", sa.Column("id", sa.String(32), primary_key=True), *_new_columns())
    _pack(old, parts, repeats)

    rows = sa.select(*kept, *list(parts.c)[1:], sa.false()).join_from(old, parts, parts.c.id == old.c.id)
    op.execute(new.insert().from_select([column.name for column in new.c], rows.order_by(old.c.id)))
    has_answered = new.c.answer.is_not(None), new.c.kind.not_in(["check", "tuning"])
    newest = sa.select(sa.func.max(new.c.id)).where(*has_answered).group_by(*new.c[_GROUP], new.c.energy_uj.is_(None))
    op.execute(new.update().where(new.c.id.in_(newest.correlate(None))).values(is_newest=True))
    op.drop_table("packed_parts")
    op.drop_table("unpacked")
    for name, (condition, *columns) in _INDEXES.items():
        where = None if condition is None else sa.text(condition)
        op.create_index(
            op.f(f"ix_measurements_{name}"),
            "measurements",
            list(map(str, columns)),
            sqlite_where=where,
            postgresql_where=where,
        )
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ANALYZE measurements")


def _pack(old: sa.Table, parts: sa.Table, repeats: sa.Table) -> None:
    connection = op.get_bind()
    stored: set[int] = set()

    def keep(content: Any) -> int:
        if (repeat_id := id_of(content)) not in stored:
            stored.add(repeat_id)
            connection.execute(
                repeats.insert().values(id=repeat_id, content=packed(content), kept_at=datetime.now(UTC))
            )
        return repeat_id

    task_id = cache(lambda text: keep(json.loads(text)) if text else None)

    def parts_of(row: Any) -> dict[str, Any]:
        own, repeated = split(row.result) if row.result else (None, None)
        values = {"result": own, "verdict": row.verdict, "metrics": row.metrics}
        ids = {"id": row.id, "task_id": task_id(row.task), "repeated_id": None if repeated is None else keep(repeated)}
        return ids | {name: None if value is None else packed(value) for name, value in values.items()}

    batch = sa.select(old.c.id, *old.c[_PACKED], sa.cast(old.c.task, sa.Text).label("task")).order_by(old.c.id)
    last_id = ""
    while rows := connection.execute(batch.where(old.c.id > last_id).limit(_BATCH_ROWS)).all():
        connection.execute(parts.insert(), list(map(parts_of, rows)))
        last_id = rows[-1].id

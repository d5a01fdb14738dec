"""Measurements, benchmarks, checks and agents. Observed times become measurements."""

import secrets
from datetime import UTC
from typing import Any

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_NAME = sa.String(128)
_TEXT = sa.String(255)
_ID = sa.String(32)
_DIGEST = sa.String(64)
_WORD = sa.String(16)
_MOMENT = sa.DateTime(timezone=True)
_JSON = sa.JSON(none_as_null=True)


def upgrade() -> None:
    _allow_agent_tokens()
    op.add_column("revisions", sa.Column("models_planned", sa.Integer()))
    op.add_column("models", sa.Column("copy_digest", _DIGEST))
    _create_small_tables()
    _create_checks()
    measurements = _create_measurements()
    observations = sa.Table("observations", sa.MetaData(), autoload_with=op.get_bind())
    _move_times(observations, measurements)
    _move_wrong_results(observations)
    op.drop_table("observations")


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _allow_agent_tokens() -> None:
    # SQLite changes a constraint by making the table anew, which it refuses while sessions refer to it.
    connection = op.get_bind()
    sessions = sa.Table("sessions", sa.MetaData(), autoload_with=connection)
    kept = [dict(row) for row in connection.execute(sessions.select()).mappings()]
    connection.execute(sessions.delete())
    with op.batch_alter_table("tokens") as tokens:
        tokens.drop_constraint(op.f("ck_tokens_role"), type_="check")
        tokens.create_check_constraint(
            op.f("ck_tokens_role"), "role IN ('read', 'run', 'upload', 'worker', 'agent', 'admin')"
        )
    if kept:
        connection.execute(sessions.insert(), kept)


def _create_small_tables() -> None:
    op.create_table(
        "agents",
        _required("device", _NAME),
        _required("instance", _ID),
        _required("backend", _TEXT),
        _required("version", _TEXT),
        _required("online", sa.Boolean()),
        _required("last_seen_at", _MOMENT),
        sa.PrimaryKeyConstraint("device", name=op.f("pk_agents")),
    )
    op.create_table(
        "benchmarks",
        _required("id", _ID),
        _required("created_at", _MOMENT),
        _required("created_by", _NAME),
        _required("wait_seconds", sa.Integer()),
        sa.Column("threshold", sa.Double()),
        _required("cancelled", sa.Boolean()),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_benchmarks")),
    )
    op.create_table(
        "model_inputs",
        _required("model", _NAME),
        _required("digest", _DIGEST),
        sa.PrimaryKeyConstraint("model", name=op.f("pk_model_inputs")),
    )


def _create_checks() -> None:
    op.create_table(
        "drafts",
        _required("id", _ID),
        _required("name", _NAME),
        _required("digest", _DIGEST),
        _required("summary", _JSON),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_drafts")),
    )
    op.create_table(
        "checks",
        _required("benchmark_id", _ID),
        _required("draft_id", _ID),
        _required("requirements", _JSON),
        _required("devices", _JSON),
        sa.Column("data_digest", _DIGEST),
        sa.PrimaryKeyConstraint("benchmark_id", name=op.f("pk_checks")),
        sa.ForeignKeyConstraint(["benchmark_id"], ["benchmarks.id"], name=op.f("fk_checks_benchmark_id")),
        sa.ForeignKeyConstraint(["draft_id"], ["drafts.id"], name=op.f("fk_checks_draft_id")),
    )
    op.create_index(op.f("ix_checks_draft_id"), "checks", ["draft_id"])


def _create_measurements() -> sa.Table:
    table = op.create_table(
        "measurements",
        _required("id", _ID),
        _required("kind", _WORD),
        sa.Column("benchmark_id", _ID),
        _required("device", _NAME),
        sa.Column("driver_version", _TEXT),
        sa.Column("model", _NAME),
        sa.Column("model_version", sa.Integer()),
        _required("graph_digest", _DIGEST),
        _required("conditions", _DIGEST),
        sa.Column("shapes", _JSON),
        sa.Column("task", _JSON),
        sa.Column("inputs_digest", _DIGEST),
        _required("status", _WORD),
        _required("attempts", sa.Integer()),
        sa.Column("waiting_since", _MOMENT),
        _required("created_at", _MOMENT),
        sa.Column("finished_at", _MOMENT),
        sa.Column("source", _WORD),
        sa.Column("median_us", sa.Double()),
        sa.Column("p10_us", sa.Double()),
        sa.Column("p90_us", sa.Double()),
        sa.Column("reference_us", sa.Double()),
        sa.Column("estimated_us", sa.Double()),
        sa.Column("estimated_revision", sa.Integer()),
        sa.Column("error", sa.Text()),
        sa.Column("samples_us", _JSON),
        sa.Column("result", _JSON),
        sa.Column("verdict", _JSON),
        sa.Column("outcome", _WORD),
        _required("open", sa.Boolean()),
        sa.Column("accepted_by", _NAME),
        _required("pinned", sa.Boolean()),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_measurements")),
        sa.ForeignKeyConstraint(["benchmark_id"], ["benchmarks.id"], name=op.f("fk_measurements_benchmark_id")),
        sa.CheckConstraint(
            "status IN ('QUEUED', 'RUNNING', 'SUCCEEDED', 'UNSUPPORTED', 'FAILED', 'CANCELLED')",
            name=op.f("ck_measurements_status"),
        ),
        sa.CheckConstraint("median_us > 0", name=op.f("ck_measurements_median_us")),
    )
    for columns in (
        ["benchmark_id"],
        ["graph_digest", "device"],
        ["device", "id"],
        ["model", "id"],
        ["status", "device"],
        ["open"],
    ):
        op.create_index(op.f(f"ix_measurements_{'_'.join(columns)}"), "measurements", columns)
    return table


def _move_times(observations: sa.Table, measurements: sa.Table) -> None:
    connection = op.get_bind()
    named = connection.execute(sa.text("SELECT digest, name, version FROM models ORDER BY uploaded_at"))
    models = {digest: (name, version) for digest, name, version in named}
    rows = [_measurement(seen, models) for seen in connection.execute(observations.select()) if seen.samples_us]
    if rows:
        connection.execute(measurements.insert(), rows)


def _measurement(seen: Any, models: dict[str, tuple[str, int]]) -> dict[str, Any]:
    seen_at = seen.seen_at if seen.seen_at.tzinfo else seen.seen_at.replace(tzinfo=UTC)
    least, p10, median, p90 = np.quantile(seen.samples_us, [0, 0.1, 0.5, 0.9]).tolist()
    latency = {"minUs": least, "p10Us": p10, "medianUs": median, "p90Us": p90, "runs": len(seen.samples_us)}
    model, model_version = models.get(seen.graph_digest, (None, None))
    return {
        "id": f"{int(seen_at.timestamp() * 1e6):014x}{secrets.token_hex(5)}",
        "kind": "observation",
        "device": seen.device,
        "driver_version": seen.driver_version or None,
        "model": model,
        "model_version": model_version,
        "graph_digest": seen.graph_digest,
        "conditions": seen.conditions,
        "status": "SUCCEEDED",
        "attempts": 0,
        "created_at": seen_at,
        "finished_at": seen_at,
        "source": "measured",
        "median_us": median,
        "p10_us": p10,
        "p90_us": p90,
        "samples_us": seen.samples_us,
        "result": {"latency": latency},
        "verdict": {"outcome": "NO_BASELINE"},
        "outcome": "NO_BASELINE",
        "open": False,
        "pinned": False,
    }


def _move_wrong_results(observations: sa.Table) -> None:
    key = ["graph_digest", "device", "driver_version", "op"]
    wrong_results = op.create_table(
        "wrong_results",
        *map(_required, key, [_DIGEST, _NAME, _TEXT, _TEXT]),
        _required("detail", sa.Text()),
        _required("seen_at", _MOMENT),
        sa.PrimaryKeyConstraint(*key, name=op.f("pk_wrong_results")),
    )
    reports = sa.select(*(observations.c[name] for name in (*key, "wrong", "seen_at"))).where(
        observations.c.wrong.is_not(None)
    )
    op.get_bind().execute(wrong_results.insert().from_select([*key, "detail", "seen_at"], reports))

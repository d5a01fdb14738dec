"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "audit",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("actor", sa.String(length=128), nullable=False),
        sa.Column("action", sa.String(length=128), nullable=False),
        sa.Column("subject", sa.String(length=128), nullable=False),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_audit")),
    )
    op.create_table(
        "clock",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_clock")),
    )
    op.create_table(
        "devices",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("name", sa.String(length=128), nullable=False),
        sa.Column("type", sa.String(length=16), nullable=False),
        sa.Column("vendor", sa.String(length=255), nullable=True),
        sa.Column("product", sa.String(length=255), nullable=True),
        sa.Column("host", sa.String(length=255), nullable=True),
        sa.Column("labels", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("status", sa.String(length=16), nullable=False),
        sa.Column("has_worker", sa.Boolean(), nullable=False),
        sa.Column("quarantine", sa.Text(), nullable=True),
        sa.Column("revision", sa.Integer(), nullable=True),
        sa.Column("baseline", sa.Integer(), nullable=True),
        sa.Column("removed", sa.Boolean(), nullable=False),
        sa.Column("changed", sa.BigInteger(), nullable=False),
        sa.CheckConstraint("status IN ('AVAILABLE', 'BUSY', 'OFFLINE', 'UNKNOWN')", name=op.f("ck_devices_status")),
        sa.CheckConstraint("type IN ('OTHER', 'CPU', 'GPU', 'ACCELERATOR')", name=op.f("ck_devices_type")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_devices")),
        sa.UniqueConstraint("name", name=op.f("uq_devices_name")),
    )
    with op.batch_alter_table("devices", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_devices_changed"), ["changed"], unique=False)

    op.create_table(
        "models",
        sa.Column("name", sa.String(length=128), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("digest", sa.String(length=64), nullable=False),
        sa.Column("summary", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("uploaded_at", sa.DateTime(timezone=True), nullable=False),
        sa.CheckConstraint("version > 0", name=op.f("ck_models_version")),
        sa.PrimaryKeyConstraint("name", "version", name=op.f("pk_models")),
    )
    op.create_table(
        "observations",
        sa.Column("graph_digest", sa.String(length=64), nullable=False),
        sa.Column("device", sa.String(length=128), nullable=False),
        sa.Column("driver_version", sa.String(length=255), nullable=False),
        sa.Column("op", sa.String(length=255), nullable=False),
        sa.Column("conditions", sa.String(length=64), nullable=False),
        sa.Column("samples_us", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("wrong", sa.Text(), nullable=True),
        sa.Column("seen_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint(
            "graph_digest", "device", "driver_version", "op", "conditions", name=op.f("pk_observations")
        ),
    )
    op.create_table(
        "placements",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("created_by", sa.String(length=128), nullable=False),
        sa.Column("model", sa.String(length=128), nullable=True),
        sa.Column("version", sa.Integer(), nullable=True),
        sa.Column("graph_digest", sa.String(length=64), nullable=False),
        sa.Column("device", sa.String(length=128), nullable=False),
        sa.Column("estimated_us", sa.Double(), nullable=True),
        sa.Column("answer", sa.Text(), nullable=False),
        sa.Column("idempotency_key", sa.String(length=64), nullable=True),
        sa.Column("request_digest", sa.String(length=64), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_placements")),
        sa.UniqueConstraint("idempotency_key", name=op.f("uq_placements_idempotency_key")),
    )
    op.create_table(
        "replicas",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("beats", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_replicas")),
    )
    op.create_table(
        "tokens",
        sa.Column("digest", sa.String(length=64), nullable=False),
        sa.Column("name", sa.String(length=128), nullable=False),
        sa.Column("role", sa.String(length=16), nullable=False),
        sa.Column("devices", sa.String(length=128), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revoked_at", sa.DateTime(timezone=True), nullable=True),
        sa.CheckConstraint("role IN ('read', 'run', 'upload', 'worker', 'admin')", name=op.f("ck_tokens_role")),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_tokens")),
    )
    with op.batch_alter_table("tokens", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("ix_tokens_name"),
            ["name"],
            unique=True,
            sqlite_where=sa.text("revoked_at IS NULL"),
            postgresql_where=sa.text("revoked_at IS NULL"),
        )

    op.create_table(
        "revisions",
        sa.Column("device_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("digest", sa.String(length=64), nullable=False),
        sa.Column("document", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("driver_version", sa.String(length=255), nullable=True),
        sa.Column("relaxed_scalar_exec_time", sa.Double(), nullable=True),
        sa.Column("relaxed_scalar_power_usage", sa.Double(), nullable=True),
        sa.Column("relaxed_tensor_exec_time", sa.Double(), nullable=True),
        sa.Column("relaxed_tensor_power_usage", sa.Double(), nullable=True),
        sa.Column("uploaded_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("uploaded_by", sa.String(length=128), nullable=False),
        sa.Column("commit", sa.String(length=255), nullable=True),
        sa.Column("job_url", sa.Text(), nullable=True),
        sa.Column("compared_with", sa.Integer(), nullable=True),
        sa.Column("regression", sa.Boolean(), nullable=False),
        sa.Column("changes", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("affected_models", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("accepted_by", sa.String(length=128), nullable=True),
        sa.CheckConstraint("number > 0", name=op.f("ck_revisions_number")),
        sa.CheckConstraint(
            "relaxed_scalar_exec_time > 7.006492321624085e-46 AND relaxed_scalar_exec_time < 3.4028235677973366e38",
            name=op.f("ck_revisions_relaxed_scalar_exec_time"),
        ),
        sa.CheckConstraint(
            "relaxed_scalar_power_usage > 7.006492321624085e-46 AND relaxed_scalar_power_usage < 3.4028235677973366e38",
            name=op.f("ck_revisions_relaxed_scalar_power_usage"),
        ),
        sa.CheckConstraint(
            "relaxed_tensor_exec_time > 7.006492321624085e-46 AND relaxed_tensor_exec_time < 3.4028235677973366e38",
            name=op.f("ck_revisions_relaxed_tensor_exec_time"),
        ),
        sa.CheckConstraint(
            "relaxed_tensor_power_usage > 7.006492321624085e-46 AND relaxed_tensor_power_usage < 3.4028235677973366e38",
            name=op.f("ck_revisions_relaxed_tensor_power_usage"),
        ),
        sa.ForeignKeyConstraint(["device_id"], ["devices.id"], name=op.f("fk_revisions_device_id")),
        sa.PrimaryKeyConstraint("device_id", "number", name=op.f("pk_revisions")),
    )
    with op.batch_alter_table("revisions", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("ix_revisions_regression_uploaded_at"), ["regression", "uploaded_at"], unique=False
        )

    op.create_table(
        "runs",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("placement_id", sa.String(length=32), nullable=False),
        sa.Column("status", sa.String(length=16), nullable=False),
        sa.Column("owner", sa.String(length=32), nullable=True),
        sa.Column("adoptions", sa.Integer(), nullable=False),
        sa.Column("options", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("deadline", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("tensors", sa.LargeBinary(), nullable=True),
        sa.Column("tensors_digest", sa.String(length=64), nullable=True),
        sa.Column("result", sa.JSON(none_as_null=True), nullable=True),
        sa.CheckConstraint(
            "status IN ('QUEUED', 'RUNNING', 'SUCCEEDED', 'FAILED', 'CANCELLED')", name=op.f("ck_runs_status")
        ),
        sa.ForeignKeyConstraint(["placement_id"], ["placements.id"], name=op.f("fk_runs_placement_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_runs")),
    )
    with op.batch_alter_table("runs", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_runs_owner"), ["owner"], unique=False)
        batch_op.create_index(batch_op.f("ix_runs_placement_id"), ["placement_id"], unique=False)

    op.create_table(
        "sessions",
        sa.Column("digest", sa.String(length=64), nullable=False),
        sa.Column("token_digest", sa.String(length=64), nullable=False),
        sa.Column("one_time", sa.Boolean(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["token_digest"], ["tokens.digest"], name=op.f("fk_sessions_token_digest")),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_sessions")),
    )
    op.create_table(
        "operand_performance",
        sa.Column("device_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("type", sa.Integer(), nullable=False),
        sa.Column("exec_time", sa.Double(), nullable=False),
        sa.Column("power_usage", sa.Double(), nullable=False),
        sa.CheckConstraint(
            "exec_time > 7.006492321624085e-46 AND exec_time < 3.4028235677973366e38",
            name=op.f("ck_operand_performance_exec_time"),
        ),
        sa.CheckConstraint(
            "power_usage > 7.006492321624085e-46 AND power_usage < 3.4028235677973366e38",
            name=op.f("ck_operand_performance_power_usage"),
        ),
        sa.CheckConstraint(
            "type IN (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 1000, 1001, 1002, 1003, 1004, 1005, 1006, 1007, 1008, 10000, 10001)",
            name=op.f("ck_operand_performance_type"),
        ),
        sa.ForeignKeyConstraint(
            ["device_id", "revision"],
            ["revisions.device_id", "revisions.number"],
            name=op.f("fk_operand_performance_device_id"),
        ),
        sa.PrimaryKeyConstraint("device_id", "revision", "type", name=op.f("pk_operand_performance")),
    )
    op.create_table(
        "timings",
        sa.Column("device_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("op", sa.String(length=255), nullable=False),
        sa.Column("type", sa.Integer(), nullable=False),
        sa.Column("variant", sa.String(length=255), nullable=True),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.Column("flops", sa.BigInteger(), nullable=True),
        sa.Column("us", sa.Double(), nullable=False),
        sa.CheckConstraint("bytes >= 0 AND us >= 0 AND us <= 1e30", name=op.f("ck_timings_figures")),
        sa.CheckConstraint(
            "type IN (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 1000, 1001, 1002, 1003, 1004, 1005, 1006, 1007, 1008, 10000, 10001)",
            name=op.f("ck_timings_type"),
        ),
        sa.ForeignKeyConstraint(
            ["device_id", "revision"], ["revisions.device_id", "revisions.number"], name=op.f("fk_timings_device_id")
        ),
        sa.PrimaryKeyConstraint("device_id", "revision", "position", name=op.f("pk_timings")),
    )
    op.execute("INSERT INTO clock (id, version) VALUES (1, 0)")

"""The tables. A change here needs a migration; a test checks that the two agree."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy import CheckConstraint, Column, ForeignKey, Index, Table, UniqueConstraint

from app.fleet.device import DeviceStatus, DeviceType
from app.graph.types import OperandType
from app.schemas.measurements import MeasurementStatus
from app.schemas.placements import RunStatus
from app.schemas.tokens import Role
from app.schemas.webhooks import DeliveryStatus
from app.store.packed_json import PackedJson

metadata = sa.MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)


class Moment(sa.TypeDecorator[datetime]):
    """A time in UTC. SQLite forgets the zone, and PostgreSQL answers in the session's."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


def _required(name: str, *arguments: Any, **options: Any) -> Column[Any]:
    return Column(name, *arguments, nullable=False, **options)


def _one_of(column: str, values: Any) -> CheckConstraint:
    return CheckConstraint(f"{column} IN ({', '.join(repr(value.value) for value in values)})", name=column)


def _partial_index(name: str, condition: str, *columns: str) -> Index:
    where = sa.text(condition)
    return Index(f"ix_measurements_{name}", *columns, sqlite_where=where, postgresql_where=where)


def _ratio(column: str) -> CheckConstraint:
    """Finite and above zero once rounded to float32. PostgreSQL sorts NaN above everything, so it fails too."""
    return CheckConstraint(f"{column} > 7.006492321624085e-46 AND {column} < 3.4028235677973366e38", name=column)


_DATA_TYPES = [kind for kind in OperandType if kind is not OperandType.SUBGRAPH]
_NAME, _TEXT, _ID, _DIGEST, _WORD = (sa.String(length) for length in (128, 255, 32, 64, 16))
_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_JSON = sa.JSON(none_as_null=True)

# One row. Every write that can change a plan advances it, so a replica sees with one query whether its view is
# current. Its row lock also puts those writes in one order.
clock = Table("clock", metadata, Column("id", sa.Integer, primary_key=True), _required("version", sa.BigInteger))

devices = Table(
    "devices",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    _required("name", _NAME, unique=True),
    _required("type", _WORD),
    Column("vendor", _TEXT),
    Column("product", _TEXT),
    Column("host", _TEXT),
    _required("labels", _JSON),
    _required("status", _WORD),
    # Its worker was live when a replica last looked.
    _required("has_worker", sa.Boolean),
    # The digest of the token with which its worker last joined. It gets no work once that is revoked.
    Column("worker_token", _DIGEST),
    # By a label's key, whether its agent or a person last set or removed it.
    Column("label_owners", _JSON),
    # What its agent or worker last offered.
    Column("variants", _JSON),
    Column("quarantine", sa.Text),
    Column("revision", sa.Integer),
    Column("baseline", sa.Integer),
    # A removed device keeps its row and history, so that a revision number never means two documents.
    _required("removed", sa.Boolean),
    _required("changed", sa.BigInteger, index=True),
    _one_of("type", DeviceType),
    _one_of("status", DeviceStatus),
)

_RELAXED = [f"relaxed_{kind}_{figure}" for kind in ("scalar", "tensor") for figure in ("exec_time", "power_usage")]
revisions = Table(
    "revisions",
    metadata,
    Column("device_id", ForeignKey("devices.id"), primary_key=True),
    Column("number", sa.Integer, primary_key=True),
    _required("digest", _DIGEST),
    # JSON, compressed with zlib. It is never null, but SQLite cannot add a column that says so.
    Column("packed_document", sa.LargeBinary),
    Column("driver_version", _TEXT),
    *(Column(name, sa.Double) for name in _RELAXED),
    _required("uploaded_at", Moment),
    _required("uploaded_by", _NAME),
    Column("commit", _TEXT),
    Column("job_url", sa.Text),
    Column("compared_with", sa.Integer),
    _required("regression", sa.Boolean),
    _required("changes", _JSON),
    _required("affected_models", _JSON),
    Column("models_planned", sa.Integer),
    Column("accepted_by", _NAME),
    # Set if accepting it moved a pin.
    Column("pins_before_accepting", _JSON),
    # The earlier revisions that the next one's figures are compared with. Null if that is this one, for all of them.
    Column("levels", _JSON),
    Index(None, "regression", "uploaded_at"),
    CheckConstraint("number > 0", name="number"),
    *map(_ratio, _RELAXED),
)
IS_CURRENT_REVISION = sa.and_(revisions.c.device_id == devices.c.id, revisions.c.number == devices.c.revision)


# The type is part of the key, so it cannot repeat. Rows are read in the order of their types.
operand_performance = Table(
    "operand_performance",
    metadata,
    _required("device_id", _SERIAL),
    _required("revision", sa.Integer),
    sa.ForeignKeyConstraint(["device_id", "revision"], ["revisions.device_id", "revisions.number"]),
    _required("type", sa.Integer),
    _required("exec_time", sa.Double),
    _required("power_usage", sa.Double),
    sa.PrimaryKeyConstraint("device_id", "revision", "type"),
    _one_of("type", _DATA_TYPES),
    _ratio("exec_time"),
    _ratio("power_usage"),
)

agents = Table(
    "agents",
    metadata,
    Column("device", _NAME, primary_key=True),
    # New at each start of the agent, so that two agents of one name are noticed.
    _required("instance", _ID),
    _required("backend", _TEXT),
    _required("version", _TEXT),
    _required("online", sa.Boolean),
    _required("last_seen_at", Moment),
)

benchmarks = Table(
    "benchmarks",
    metadata,
    Column("id", _ID, primary_key=True),
    _required("created_at", Moment),
    _required("created_by", _NAME),
    _required("wait_seconds", sa.Integer),
    Column("threshold", sa.Double),
    _required("cancelled", sa.Boolean),
    # Set as its end is announced, so that this happens once.
    Column("ended_at", Moment, index=True),
    # How many measurements it has, from then until one is removed. A list of benchmarks need not count those.
    Column("ended_total", sa.Integer),
)

repeats = Table(
    "repeats",
    metadata,
    Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
    _required("content", PackedJson),
    # It is renewed when a measurement takes it up again, so that expiry cannot remove it meanwhile.
    _required("kept_at", Moment),
)

measurements = Table(
    "measurements",
    metadata,
    Column("id", _ID, primary_key=True),
    _required("kind", _WORD),
    Column("benchmark_id", ForeignKey("benchmarks.id"), index=True),
    _required("device", _NAME),
    Column("driver_version", _TEXT),
    Column("model", _NAME),
    Column("model_version", sa.Integer),
    Column("draft", _NAME),
    _required("graph_digest", _DIGEST),
    # Placement finds a measurement by its conditions, which name the file. The gate goes by its case, which does not.
    _required("conditions", _DIGEST),
    Column("case_key", _DIGEST),
    # As it was asked for. Its key leaves out the settings that were at their defaults.
    Column("variant", _JSON),
    _required("variant_key", sa.Text, server_default=""),
    # Of the same case with the defaults, if that is another.
    Column("default_case_key", _DIGEST),
    _required("scenario", _WORD, server_default="burst"),
    Column("rate", sa.Double),
    Column("commit", _TEXT),
    Column("branch", _TEXT),
    Column("commit_url", sa.Text),
    Column("shapes", _JSON),
    # In `repeats`.
    Column("task_id", sa.BigInteger),
    Column("inputs_digest", _DIGEST),
    Column("data_digest", _DIGEST),
    # The share of it that is done.
    Column("progress", sa.Double),
    _required("status", _WORD),
    _required("attempts", sa.Integer),
    # Since when its device has been offline.
    Column("waiting_since", Moment),
    _required("created_at", Moment),
    Column("finished_at", Moment),
    # These follow from `result`, so that placement and the gate need not parse it.
    Column("answer", _WORD),
    # No later answer has the same group in `answers.py`. Everyday work reads only these.
    _required("is_newest", sa.Boolean),
    Column("metrics", PackedJson),
    Column("pace_us", sa.Double),
    Column("source", _WORD),
    Column("median_us", sa.Double),
    Column("p10_us", sa.Double),
    Column("p90_us", sa.Double),
    Column("sustained_us", sa.Double),
    Column("energy_uj", sa.Double),
    # The meter that counted that energy.
    Column("meter", sa.Text),
    # What the reference CPU would take, and what that revision of the device's document estimated.
    Column("reference_us", sa.Double),
    Column("estimated_us", sa.Double),
    Column("estimated_revision", sa.Integer),
    Column("error", sa.Text),
    Column("samples_us", _JSON),
    # Its own part, and the id of the part that is in `repeats`.
    Column("result", PackedJson),
    Column("repeated_id", sa.BigInteger),
    Column("verdict", PackedJson),
    Column("outcome", _WORD),
    _required("open", sa.Boolean),
    # It missed a budget, and no later result of its series and version had any.
    Column("over_budget", sa.Boolean),
    Column("accepted_by", _NAME),
    # Set if accepting it moved a pin.
    Column("pins_before_accepting", _JSON),
    _required("pinned", sa.Boolean),
    _one_of("status", MeasurementStatus),
    CheckConstraint("median_us > 0", name="median_us"),
    Index(None, "case_key", "device", "id"),
    Index(None, "device", "id"),
    Index(None, "model", "id"),
    _partial_index("newest_of_file", "is_newest = TRUE", "graph_digest", "device"),
    _partial_index("newest_of_model", "is_newest = TRUE", "model", "model_version"),
    _partial_index("newest_of_device", "is_newest = TRUE", "device", "case_key"),
    _partial_index("unfinished", "finished_at IS NULL", "device", "id"),
    _partial_index("unfinished_of_benchmark", "finished_at IS NULL", "benchmark_id", "finished_at"),
    _partial_index("unsuccessful", "status != 'SUCCEEDED'", "status", "id"),
    _partial_index("open", "open = TRUE", "id"),
    _partial_index("open_of_series", "open = TRUE", "case_key", "device", "open"),
    _partial_index("open_of_model", "open = TRUE", "model", "open"),
    _partial_index("failed", "is_newest = TRUE AND outcome = 'FAILED'", "id"),
    _partial_index("over_budget", "over_budget = TRUE", "case_key", "device", "over_budget"),
    _partial_index("inputs", "inputs_digest IS NOT NULL", "inputs_digest"),
    _partial_index("data", "data_digest IS NOT NULL", "data_digest"),
)
# SQLite takes a partial index only for a query that spells its condition out.
IS_NEWEST = sa.text("measurements.is_newest = TRUE")
IS_OPEN = sa.text("measurements.open = TRUE")
IS_NEWEST_FAILURE = sa.text("measurements.is_newest = TRUE AND measurements.outcome = 'FAILED'")
IS_OVER_BUDGET = sa.text("measurements.over_budget = TRUE")
IS_UNSUCCESSFUL = sa.text("measurements.status != 'SUCCEEDED'")
IS_UNFINISHED = measurements.c.finished_at.is_(None)

# Where each series' baseline stands after its last result, so that the next is judged without reading the others.
# A missing row is worked out again. So a migration that changes a rule of `results/series.py` deletes them all.
replays = Table(
    "replays",
    metadata,
    Column("case_key", _DIGEST, primary_key=True),
    Column("device", _NAME, primary_key=True),
    _required("model", _NAME),
    _required("state", PackedJson),
)

drafts = Table(
    "drafts",
    metadata,
    Column("id", _ID, primary_key=True),
    _required("name", _NAME),
    _required("digest", _DIGEST),
    _required("summary", _JSON),
)

checks = Table(
    "checks",
    metadata,
    Column("benchmark_id", ForeignKey("benchmarks.id"), primary_key=True),
    _required("draft_id", ForeignKey("drafts.id"), index=True),
    _required("requirements", _JSON),
    Column("against_draft_id", _ID),
    # Each device with the ids of its measurements, so that removing either cannot turn a failure into a pass.
    _required("pairs", _JSON),
    Column("data_digest", _DIGEST),
)

# A tuning's search of one device for one model. Its measurements are those of the benchmark.
searches = Table(
    "searches",
    metadata,
    Column("benchmark_id", ForeignKey("benchmarks.id"), primary_key=True),
    Column("device", _NAME, primary_key=True),
    Column("model", _NAME, primary_key=True),
    _required("terms", _JSON),
    Column("conclusion", _JSON),
)

variant_choices = Table(
    "variant_choices",
    metadata,
    Column("model", _NAME, primary_key=True),
    Column("device", _NAME, primary_key=True),
    _required("variant", _JSON),
    _required("chosen_at", Moment),
    _required("chosen_by", _NAME),
    Column("tuning", _ID),
    Column("metric", _NAME),
    Column("speed_up", sa.Double),
    Column("driver_version", _TEXT),
)

wrong_results = Table(
    "wrong_results",
    metadata,
    Column("graph_digest", _DIGEST, primary_key=True),
    Column("device", _NAME, primary_key=True),
    Column("driver_version", _TEXT, primary_key=True),
    Column("op", _TEXT, primary_key=True),
    _required("detail", sa.Text),
    _required("seen_at", Moment),
)

audit = Table(
    "audit",
    metadata,
    Column("id", _ID, primary_key=True),
    _required("at", Moment),
    _required("actor", _NAME),
    _required("action", _NAME),
    _required("subject", _NAME),
    Column("detail", sa.Text),
)

# One-time sign-in links and the dashboard's sessions, each by the hash of its secret.
sessions = Table(
    "sessions",
    metadata,
    Column("digest", _DIGEST, primary_key=True),
    _required("token_digest", ForeignKey("tokens.digest")),
    _required("one_time", sa.Boolean),
    _required("expires_at", Moment),
)

tokens = Table(
    "tokens",
    metadata,
    Column("digest", _DIGEST, primary_key=True),
    _required("name", _NAME),
    _required("role", _WORD),
    Column("devices", _NAME),
    Column("models", _NAME),
    _required("created_at", Moment),
    Column("revoked_at", Moment),
    _one_of("role", Role),
    Index(
        None,
        "name",
        unique=True,
        sqlite_where=sa.text("revoked_at IS NULL"),
        postgresql_where=sa.text("revoked_at IS NULL"),
    ),
)

models = Table(
    "models",
    metadata,
    Column("name", _NAME, primary_key=True),
    Column("version", sa.Integer, primary_key=True),
    _required("digest", _DIGEST),
    # The file that is run instead, in which the chosen TFLite signature comes first.
    Column("copy_digest", _DIGEST),
    _required("summary", _JSON),
    _required("uploaded_at", Moment),
    CheckConstraint("version > 0", name="version"),
)

# The files that a manifest lists. They are kept for as long as it is.
parts = Table(
    "parts",
    metadata,
    Column("manifest_digest", _DIGEST, primary_key=True),
    Column("digest", _DIGEST, primary_key=True),
)

# Files that wait for the manifest of their model.
uploaded_files = Table(
    "uploaded_files",
    metadata,
    Column("digest", _DIGEST, primary_key=True),
    _required("is_repair", sa.Boolean),
    _required("uploaded_at", Moment),
)

# What is remembered of a model's removed versions.
model_removals = Table(
    "model_removals",
    metadata,
    Column("name", _NAME, primary_key=True),
    _required("highest_version", sa.Integer),
    # An id from when its last version went. Placements and runs before that are another model's.
    Column("ended_id", _ID),
)

model_inputs = Table("model_inputs", metadata, Column("model", _NAME, primary_key=True), _required("digest", _DIGEST))

placements = Table(
    "placements",
    metadata,
    Column("id", _ID, primary_key=True),
    _required("created_at", Moment),
    _required("created_by", _NAME),
    Column("model", _NAME),
    Column("version", sa.Integer),
    _required("graph_digest", _DIGEST),
    _required("device", _NAME),
    Column("estimated_us", sa.Double),
    # The whole answer, which names the revision of each device that it uses.
    _required("answer", sa.Text),
    Column("idempotency_key", _DIGEST),
    Column("request_digest", _DIGEST),
    # Of a posted graph; 0 once it is no longer kept.
    Column("graph_bytes", sa.BigInteger, index=True),
    UniqueConstraint("idempotency_key"),
)

runs = Table(
    "runs",
    metadata,
    Column("id", _ID, primary_key=True),
    _required("placement_id", ForeignKey("placements.id"), index=True),
    _required("status", _WORD),
    # The replica that drives it; null once it has ended.
    Column("owner", _ID, index=True),
    _required("adoptions", sa.Integer),
    _required("options", _JSON),
    _required("created_at", Moment),
    _required("deadline", Moment),
    Column("finished_at", Moment),
    # The inputs until it ends, and then the outputs. Large ones are files, named here by digest.
    Column("tensors", sa.LargeBinary),
    Column("tensors_digest", _DIGEST),
    Column("tensors_bytes", sa.BigInteger),
    Column("result", _JSON),
    _one_of("status", RunStatus),
    # So that adding up sizes reads no tensor.
    Index(None, "id", "tensors_bytes", "owner"),
)

# The devices whose agent or worker has gone.
silences = Table(
    "silences",
    metadata,
    Column("device", _NAME, primary_key=True),
    _required("since", Moment),
    _required("announced", sa.Boolean),
)

webhooks = Table(
    "webhooks",
    metadata,
    Column("name", _NAME, primary_key=True),
    _required("url", sa.Text),
    _required("host", sa.Text),
    _required("secret", _TEXT),
    Column("events", _JSON),
    _required("text_only", sa.Boolean),
    _required("created_at", Moment),
    _required("created_by", _NAME),
    # Nothing more is sent before this: a replica is sending, or the receiver asked for a pause.
    _required("held_until", Moment),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", _ID, primary_key=True),
    _required("webhook", ForeignKey("webhooks.name")),
    _required("event", _JSON),
    _required("status", _WORD),
    _required("attempts", sa.Integer),
    Column("last_attempt_at", Moment),
    Column("next_attempt_at", Moment),
    Column("error", sa.Text),
    _one_of("status", DeliveryStatus),
    Index(None, "webhook", "next_attempt_at"),
    Index(None, "status", "id"),
)

replicas = Table("replicas", metadata, Column("id", _ID, primary_key=True), _required("beats", sa.BigInteger))

"""Measurements get a case, an answer and their metrics. A check lists its pairs, and a revision its levels."""

import hashlib
import itertools
import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_JSON = sa.JSON(none_as_null=True)
_BATCH_ROWS = 500
_MOST_INPUTS_TRIED = 10
_DESCRIBING = ("id", "kind", "status", "result", "model", "graph_digest", "shapes", "inputs_digest", "conditions")
_ANSWERS_BY_ERROR = {
    "TIMED_OUT": "too large",
    "OUT_OF_MEMORY": "too large",
    "DEVICE_OFFLINE": None,
    "NOT_DOWNLOADED": None,
}


def upgrade() -> None:
    op.add_column("revisions", sa.Column("levels", _JSON))
    op.add_column("checks", sa.Column("against_draft_id", sa.String(32)))
    op.alter_column("checks", "devices", new_column_name="pairs")
    op.add_column("measurements", sa.Column("draft", sa.String(128)))
    op.add_column("measurements", sa.Column("case_key", sa.String(64)))
    op.add_column("measurements", sa.Column("answer", sa.String(16)))
    op.add_column("measurements", sa.Column("metrics", _JSON))
    op.add_column("measurements", sa.Column("pace_us", sa.Double()))
    tables = sa.MetaData()
    tables.reflect(op.get_bind(), only=["measurements", "checks", "drafts", "models"])
    _describe_measurements(tables.tables["measurements"], tables.tables["models"], tables.tables["drafts"])
    _pair_checks(tables.tables["checks"], tables.tables["measurements"], tables.tables["drafts"])
    op.create_index(op.f("ix_measurements_case_key_device"), "measurements", ["case_key", "device"])


def _describe_measurements(measurements: sa.Table, models: sa.Table, drafts: sa.Table) -> None:
    connection = op.get_bind()
    summaries = {row.digest: row.summary for row in connection.execute(drafts.select())}
    summaries |= {row.copy_digest or row.digest: row.summary for row in connection.execute(models.select())}
    update = measurements.update().where(measurements.c.id == sa.bindparam("which"))
    needed = measurements.c[_DESCRIBING]
    batch = sa.select(*needed).order_by(measurements.c.id).limit(_BATCH_ROWS)
    last_id = ""
    while rows := connection.execute(batch.where(measurements.c.id > last_id)).all():
        connection.execute(update, [_description(row, summaries.get(row.graph_digest)) for row in rows])
        last_id = rows[-1].id


def _description(row: Any, summary: dict[str, Any] | None) -> dict[str, Any]:
    result = row.result or {}
    return {
        "which": row.id,
        "case_key": _case_key(row, summary),
        "answer": _answer(row.status, result),
        "metrics": _metrics(result) | ({"fileBytes": summary["bytes"]} if summary else {}),
        "pace_us": (result.get("latency") or {}).get("paceUs"),
    }


def _hash(parts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _case_key(row: Any, summary: dict[str, Any] | None) -> str:
    """As `app.results.cases` has it. A migration keeps its own copy of each rule, which never changes."""
    shapes = row.shapes
    if shapes is None:
        # The first release did not record shapes. They are the file's own, if the conditions say so.
        shapes = {x["name"]: [size or 1 for size in x["shape"] or ()] for x in (summary or {}).get("inputs", ())}
    for relaxed in (False, True):
        if row.kind != "observation" or row.conditions in _possible_conditions(row.graph_digest, shapes, relaxed):
            return _hash([row.model, sorted(shapes.values()), row.inputs_digest, relaxed])
    return (
        _hash([row.model, row.conditions])
        if row.shapes is None
        else _hash([row.model, sorted(shapes.values()), None, False])
    )


def _possible_conditions(digest: str, shapes: dict[str, list[int]], relaxed: bool) -> set[str]:
    """Conditions hash only the shapes that differ from the file's, and a row does not say which those are."""
    counts = range(len(shapes) + 1) if len(shapes) <= _MOST_INPUTS_TRIED else (0, len(shapes))
    subsets = (dict(subset) for count in counts for subset in itertools.combinations(shapes.items(), count))
    return {_hash([digest + (json.dumps(subset, sort_keys=True) if subset else ""), relaxed]) for subset in subsets}


def _answer(status: str, result: dict[str, Any]) -> str | None:
    if status == "SUCCEEDED":
        return "runs" if (result.get("accuracy") or {}).get("passed", True) else "wrong"
    if status == "FAILED":
        return _ANSWERS_BY_ERROR.get(result["error"]["code"], "failed")
    return "refused" if status == "UNSUPPORTED" else None


def _metrics(result: dict[str, Any]) -> dict[str, float]:
    latency = result.get("latency") or {}
    found = {name: latency.get(name) for name in ("medianUs", "quietUs", "minUs")}
    found["p90Us"] = latency.get("p90Us") if (latency.get("runs") or 10) >= 10 else None
    found |= {name: result.get(name) for name in ("loadUs", "firstUs", "acceleratorUs", "peakBytes")}
    if found["loadUs"] is not None and found["firstUs"] is not None:
        found["coldUs"] = found["loadUs"] + found["firstUs"]
    memory = result.get("memory") or {}
    found |= {f"{kind}Bytes": memory[kind]["neededBytes"] for kind in ("sram", "flash", "dram") if kind in memory}
    found["fallbacks"] = _fallbacks(result)
    return {name: value for name, value in found.items() if value is not None}


def _fallbacks(result: dict[str, Any]) -> int | None:
    verdicts = [operation.get("accelerated") for operation in result.get("operations") or ()]
    if True in verdicts or (verdicts and None not in verdicts):
        return verdicts.count(False)
    if not (acceleration := result.get("acceleration")):
        return None
    if acceleration.get("taken") is None or acceleration.get("total") is None:
        return 0 if acceleration["whole"] else 1
    return acceleration["total"] - acceleration["taken"]


def _pair_checks(checks: sa.Table, measurements: sa.Table, drafts: sa.Table) -> None:
    """A measurement that was removed gets an id that nothing has, so that its device still fails."""
    connection = op.get_bind()
    for check in connection.execute(sa.select(checks, drafts.c.name).join(drafts)).all():
        of_check = measurements.c.benchmark_id == check.benchmark_id
        rows = connection.execute(sa.select(*measurements.c["id", "device", "model"]).where(of_check))
        ids = {(row.device, row.model is None): row.id for row in rows}
        has_against = "against" in check.requirements
        pairs = [[x, ids.get((x, True), "-"), ids.get((x, False), "-") if has_against else None] for x in check.pairs]
        connection.execute(checks.update().where(checks.c.benchmark_id == check.benchmark_id).values(pairs=pairs))
        connection.execute(
            measurements.update().where(of_check, measurements.c.model.is_(None)).values(draft=check.name)
        )

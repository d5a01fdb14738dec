"""Runs, and the replicas that drive them. Only a run's owner can end it, so it ends once."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from app.graph.ir import Array
from app.schemas.placements import Run, RunOptions, RunResult, RunStatus
from app.store.database import Connection, now
from app.store.files import Files
from app.store.packing import pack, unpack
from app.store.tables import placements, replicas, runs

_INLINE_BYTES = 256 * 1024
_SMALL_BYTES = 16 * 1024
_INSERT = runs.insert()
_OWNED = runs.update().where(runs.c.id == sa.bindparam("run"), runs.c.owner == sa.bindparam("replica"))
_SUMMARY = sa.select(
    *(runs.c[name] for name in ("id", "status", "created_at", "finished_at", "result")),
    *(placements.c[name] for name in ("model", "device", "estimated_us")),
    runs.c.placement_id,
).join_from(runs, placements)


def are_small(arrays: Mapping[str, Array]) -> bool:
    return sum(array.nbytes for array in arrays.values()) < _SMALL_BYTES


@dataclass(frozen=True)
class StoredTensors:
    """Tensors as a row holds them: inline if small, else as a file."""

    tensors: bytes | None = None
    tensors_digest: str | None = None

    @classmethod
    def of(cls, arrays: Mapping[str, Array], files: Files) -> "StoredTensors":
        content = pack(arrays)
        return cls(content) if len(content) <= _INLINE_BYTES else cls(None, files.put(content))

    def arrays(self, files: Files) -> dict[str, Array]:
        return unpack(bytes(files.get(self.tensors_digest)) if self.tensors_digest else self.tensors or b"[]\n")


@dataclass(frozen=True)
class StoredRun:
    run: Run
    options: RunOptions
    # The devices of the plan that had a worker when the run was accepted. The others are emulated.
    live: Collection[str]
    deadline: datetime
    held: StoredTensors
    adoptions: int = 0


def add(connection: Connection, stored: StoredRun, owner: str) -> None:
    run = stored.run
    values = {"id": run.id, "placement_id": run.placement, "status": run.status, "created_at": run.created_at}
    options = {"run": stored.options.model_dump(mode="json", exclude_defaults=True), "live": list(stored.live)}
    work = {"owner": owner, "adoptions": 0, "options": options, "deadline": stored.deadline}
    connection.execute(_INSERT, values | work | vars(stored.held))


def mark_running(connection: Connection, run_id: str, owner: str) -> None:
    connection.execute(_OWNED, {"run": run_id, "replica": owner, "status": RunStatus.RUNNING})


def finish(connection: Connection, run: Run, outputs: StoredTensors, owner: str) -> bool:
    """False if the run was cancelled, or taken over by another replica."""
    result = run.model_dump(mode="json", include=set(RunResult.model_fields))
    values = {"status": run.status, "owner": None, "finished_at": run.finished_at, "result": result, **vars(outputs)}
    return connection.execute(_OWNED, {"run": run.id, "replica": owner, **values}).rowcount == 1


def cancel(connection: Connection, run_id: str, result: RunResult) -> bool:
    """False if it had ended already. Its owner notices at the next heartbeat."""
    ending = {"status": RunStatus.CANCELLED, "owner": None, "finished_at": now(), **vars(StoredTensors())}
    unfinished = runs.update().where(runs.c.id == run_id, runs.c.owner.is_not(None))
    return connection.execute(unfinished.values(**ending, result=result.model_dump(mode="json"))).rowcount == 1


def _run(row: sa.Row[*tuple[Any, ...]]) -> Run:
    about = {name: getattr(row, name) for name in ("id", "status", "created_at", "finished_at", "model", "device")}
    return Run(**about, placement=row.placement_id, estimated_us=row.estimated_us, **(row.result or {}))


def find(connection: Connection, run_id: str) -> StoredRun | None:
    more = (runs.c[name] for name in ("options", "deadline", "tensors", "tensors_digest", "adoptions"))
    row = connection.execute(_SUMMARY.add_columns(*more).where(runs.c.id == run_id)).first()
    if row is None:
        return None
    options, held = RunOptions.model_validate(row.options["run"]), StoredTensors(row.tensors, row.tensors_digest)
    return StoredRun(_run(row), options, row.options["live"], row.deadline, held, row.adoptions)


def recent(connection: Connection, limit: int, before: str | None = None, **equal: str | None) -> list[Run]:
    """`equal` narrows by status, placement_id, model or device."""
    query = _SUMMARY.where(*(_SUMMARY.selected_columns[key] == value for key, value in equal.items() if value))
    query = query if before is None else query.where(runs.c.id < before)
    return list(map(_run, connection.execute(query.order_by(runs.c.id.desc()).limit(limit))))


def owned_by(connection: Connection, owner: str) -> set[str]:
    return set(connection.scalars(sa.select(runs.c.id).where(runs.c.owner == owner)))


def beat(connection: Connection, replica: str) -> dict[str, int]:
    """Counts a heartbeat, and returns every replica's count. Counts need no agreement between clocks."""
    mine = replicas.update().where(replicas.c.id == replica).values(beats=replicas.c.beats + 1)
    if not connection.execute(mine).rowcount:
        connection.execute(replicas.insert().values(id=replica, beats=0))
    return dict(connection.execute(sa.select(replicas.c.id, replicas.c.beats)).all())


def retire(connection: Connection, gone: Collection[str]) -> None:
    connection.execute(replicas.delete().where(replicas.c.id.in_(gone)))


def adopt_orphans(connection: Connection, owner: str) -> None:
    orphaned = runs.c.owner > "", runs.c.owner.not_in(sa.select(replicas.c.id))
    connection.execute(runs.update().where(*orphaned).values(owner=owner, adoptions=runs.c.adoptions + 1))

"""Finds damage to the database and the stored files, and says how to repair it. Nothing here changes the store."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass

import sqlalchemy as sa
from alembic.script import ScriptDirectory

from app.store.database import RESTORE_A_BACKUP, Connection, alembic_config, schema_of
from app.store.files import Files, FileState
from app.store.tables import metadata
from app.store.upkeep.expiry import referenced_files

# Tables with files that are no model's own: the column, the one that names the owner, the file in words, its remedy.
_OTHER_FILES = (
    ("model_inputs", "digest", "model", "The inputs kept for the model '{}' are", "Give them to `muster bench` again."),
    ("drafts", "digest", "id", "The file of the draft '{}' is", "Sending the file again repairs it."),
    ("checks", "data_digest", "benchmark_id", "The data of the check '{}' is", "Start the check again."),
    ("measurements", "inputs_digest", "id", "The inputs of the measurement '{}' are", "Measure again."),
    ("measurements", "data_digest", "id", "The data of the measurement '{}' is", "Measure again."),
    ("placements", "graph_digest", "id", "The graph of the placement '{}' is", "Posting the graph again repairs it."),
    ("runs", "tensors_digest", "id", "The tensors of the run '{}' are", "Run it again; the old run will expire."),
)
_MODELS_NAMED = 5


@dataclass(frozen=True)
class Damage:
    detail: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.detail} {self.remedy}"


def file_states(connection: Connection, files: Files) -> dict[str, FileState]:
    """By digest. It reads every file that the store refers to."""
    return {digest: files.state(digest) for digest in sorted(referenced_files(connection))}


def damage_among(connection: Connection, states: Mapping[str, FileState]) -> list[Damage]:
    """Give it no snapshot: a server removes a run's files as it goes, and one that is no longer needed is no loss."""
    needed = referenced_files(connection)
    faulty = [digest for digest, state in states.items() if state is not FileState.INTACT and digest in needed]
    return [describe(connection, digest, states[digest]) for digest in faulty]


def describe(connection: Connection, digest: str, state: FileState) -> Damage:
    # Reflected, because a store is backed up and checked before it is migrated.
    reflected = sa.MetaData()
    reflected.reflect(connection, only=lambda name, _: name in ("models", "parts", *(row[0] for row in _OTHER_FILES)))
    # A part is described by the manifests that list it.
    digests = [digest]
    if (parts := reflected.tables.get("parts")) is not None:
        digests += connection.scalars(sa.select(parts.c.manifest_digest).where(parts.c.digest == digest))
    if of_models := _of_models(connection, reflected.tables["models"], digests, state):
        return of_models
    for table_name, column, owner_column, subject, remedy in _OTHER_FILES:
        table = reflected.tables.get(table_name)
        if table is None or column not in table.c:
            continue
        owner = connection.scalar(sa.select(table.c[owner_column]).where(table.c[column].in_(digests)).limit(1))
        if owner is not None:
            return Damage(f"{subject.format(owner)} {state}.", remedy)
    return Damage(f"The stored file {digest} is {state}.", "Sending the same content again repairs it.")


def _of_models(connection: Connection, models: sa.Table, digests: list[str], state: FileState) -> Damage | None:
    is_owner = sa.or_(*(models.c[name].in_(digests) for name in ("digest", "copy_digest") if name in models.c))
    owners = connection.execute(models.select().where(is_owner).order_by(models.c.name, models.c.version)).all()
    if not owners:
        return None
    named = " and ".join(f"'{owner.name}' (version {owner.version})" for owner in owners[:_MODELS_NAMED])
    more = f" and {len(owners) - _MODELS_NAMED} more" if len(owners) > _MODELS_NAMED else ""
    first = owners[0]
    command = f"muster models add FILE --name {first.name}"
    if getattr(first, "copy_digest", None):
        command += f" --signature {shlex.quote(first.summary['signature'])}"
    if listed := first.summary.get("parts"):
        subject = next((f"part '{x['path']}'" for x in listed if x["digest"] == digests[0]), "manifest")
        return Damage(
            f"The {subject} of the model {named}{more} is {state}.",
            f"Remove any stored file {digests[0]}, and upload the model again: "
            f"`{command} --format {first.summary['format']}`.",
        )
    return Damage(
        f"The file of the model {named}{more} is {state}.",
        f"Uploading it again repairs it: `{command}`, with the file whose SHA-256 starts {first.digest[:12]}.",
    )


def database_damage(connection: Connection) -> Damage | None:
    if connection.dialect.name == "sqlite" and (finding := _sqlite_finding(connection)):
        return Damage(f"The database is damaged: {finding}.", RESTORE_A_BACKUP)
    migrations = ScriptDirectory.from_config(alembic_config(connection))
    schema = schema_of(connection)
    if schema not in {migration.revision for migration in migrations.walk_revisions()}:
        return Damage(f"The store was written by a newer Muster (schema {schema}).", "Upgrade this one.")
    absent = sorted(metadata.tables.keys() - sa.inspect(connection).get_table_names())
    if absent and schema == migrations.get_current_head():
        return Damage(f"The database lacks the table '{absent[0]}'.", RESTORE_A_BACKUP)
    return None


def _sqlite_finding(connection: Connection) -> str | None:
    """PostgreSQL has no such check built in."""
    verdict = str(connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar_one())
    if verdict != "ok":
        return verdict.splitlines()[-1]
    orphan = connection.exec_driver_sql("PRAGMA foreign_key_check").first()
    return f"a row of '{orphan.table}' refers to one of '{orphan.parent}' that is gone" if orphan else None

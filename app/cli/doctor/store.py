"""The database, the files that it refers to, and the room left for both."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from app.base.units import counted, size
from app.cli.doctor.diagnosis import Diagnosis
from app.errors import MusterError, StoreDamaged
from app.settings import Settings
from app.store.database import RESTORE_A_BACKUP, SQLITE_FILE, Connection, schema_of
from app.store.files import Files, FileState
from app.store.opening import open_store
from app.store.upkeep.damage import damage_among, database_damage, file_states

_LEAST_FREE_BYTES = 256 * 2**20
_CHECK_SETTINGS = "Check --data-dir, MUSTER_DATABASE_URL and MUSTER_FILES_URL, and that what they name can be reached."


def examine_store(settings: Settings) -> Iterator[Diagnosis]:
    if not settings.database_url and not (settings.data_dir / SQLITE_FILE).exists():
        yield _without_database(settings.data_dir)
        return
    try:
        database, files = open_store(settings)
        with contextlib.closing(database), database.read() as connection:
            yield from _contents(connection, files)
    except StoreDamaged as error:
        yield Diagnosis("store", "fault", error.detail.removesuffix(RESTORE_A_BACKUP).strip(), RESTORE_A_BACKUP)
    except MusterError as error:
        yield Diagnosis("store", "fault", error.detail, _CHECK_SETTINGS)
    if settings.data_dir.is_dir():
        yield _free_space(settings.data_dir)


def _without_database(folder: Path) -> Diagnosis:
    if any((folder / "files").glob("*")):
        return Diagnosis("store", "fault", f"{folder} has stored files, but no database.", RESTORE_A_BACKUP)
    return Diagnosis("store", "skipped", f"There is none in {folder}. --data-dir or MUSTER_DATABASE_URL names another.")


def _contents(connection: Connection, files: Files) -> Iterator[Diagnosis]:
    if schema_of(connection) is None:
        yield Diagnosis(
            "store", "fault", "The database holds no Muster store.", f"{_CHECK_SETTINGS} Or restore a backup."
        )
        return
    if damage := database_damage(connection):
        yield Diagnosis("store", "fault", damage.detail, damage.remedy)
        yield Diagnosis("files", "skipped", "Only a sound store can say which there should be.")
        return
    yield Diagnosis("store", "ok", f"{connection.dialect.name}, with schema {schema_of(connection)}.")
    states = file_states(connection, files)
    damaged = damage_among(connection, states)
    intact_count = list(states.values()).count(FileState.INTACT)
    if intact_count or not damaged:
        yield Diagnosis("files", "ok", f"{counted(intact_count, 'file')} read, and found intact.")
    for damage in damaged:
        yield Diagnosis("files", "fault", damage.detail, damage.remedy)


def _free_space(folder: Path) -> Diagnosis:
    free_bytes = shutil.disk_usage(folder).free
    detail = f"{size(free_bytes)} free under {folder}."
    if free_bytes < _LEAST_FREE_BYTES:
        return Diagnosis("disk", "fault", f"Only {detail}", "Make room: a full disk refuses uploads and runs.")
    return Diagnosis("disk", "ok", detail)

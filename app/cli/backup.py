"""`muster backup` and `muster restore`."""

from pathlib import Path
from typing import Annotated

import typer

from app.base.extras import require_server
from app.base.units import counted
from app.cli.files import using
from app.cli.output import say, working
from app.cli.serve import DataDir

Archive = Annotated[Path, typer.Argument(help="A zip file.")]


def backup(file: Archive, data_dir: DataDir = None) -> None:
    """Write the store and its files to one archive. The server may keep running."""
    _transfer("Backed up", file, data_dir, restoring=False)


def restore(file: Archive, data_dir: DataDir = None) -> None:
    """Fill a new store, SQLite or PostgreSQL, from a backup."""
    _transfer("Restored", file, data_dir, restoring=True)


def _transfer(done: str, file: Path, data_dir: Path | None, restoring: bool) -> None:
    require_server()
    from app.settings import Settings
    from app.store import backup as archive
    from app.store.opening import open_store

    database, files = open_store(Settings.load(data_dir=data_dir))
    with using(file), working(str(file)):
        rows = (archive.restore if restoring else archive.back_up)(database, files, file)
    database.close()
    say(f"{done} {', '.join(counted(rows[f'{noun}s'], noun) for noun in ('device', 'revision', 'model', 'run'))}.")

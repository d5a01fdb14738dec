"""Reads and writes the files that users name."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from app.base.names import as_name
from app.cli.output import console
from app.errors import Invalid

if TYPE_CHECKING:
    from app.client import Client
    from app.schemas.models import ModelInfo

_PIECE_BYTES = 2**20
_SHOW_PROGRESS_BYTES = 8 * 2**20


@contextlib.contextmanager
def using(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror or error}.") from None


def check_folder_of(path: Path) -> None:
    """For a file that is written after work which cannot be repeated."""
    if not path.parent.is_dir():
        raise Invalid(f"{path} cannot be written: there is no folder {path.parent}. Create it first.")


def read_bytes(path: Path) -> bytes:
    """A dash is standard input."""
    with using(path):
        return sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()


def pairs(values: Iterable[str] | None, flag: str, example: str) -> dict[str, str]:
    found = {}
    for value in values or ():
        key, sign, rest = value.rpartition("=")
        if not sign or not key:
            raise Invalid(f"{flag} takes NAME=VALUE, as in {flag} {example}; not '{value}'.")
        found[key.strip()] = rest.strip()
    return found


def name_from(path: Path) -> str:
    return as_name(path.stem) or "model"


def upload_model(client: "Client", name: str, path: Path) -> "ModelInfo":
    from rich.progress import Progress

    from app.readers.external import gathered

    with using(path):
        whole = gathered(path)
        if whole is not None:
            return client.add_model(name, whole)
        quiet = path.stat().st_size < _SHOW_PROGRESS_BYTES
        with (
            Progress(console=console(stderr=True), transient=True, disable=quiet) as progress,
            progress.open(path, "rb", description="Uploading") as file,
        ):
            return client.add_model(name, iter(lambda: file.read(_PIECE_BYTES), b""))

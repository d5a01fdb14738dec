"""The flags that name a data set, and its upload. No array is ever held whole."""

import contextlib
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.base.text import decode
from app.cli.common.files import file_errors, parse_pairs, read_bytes, require_size, uploaded_pieces
from app.errors import Invalid

if TYPE_CHECKING:
    from app.client import Client
    from app.schemas.models import ModelSummary

DataSetFiles = Annotated[
    list[str] | None,
    typer.Option(
        "--inputs",
        "-i",
        help="An .npz, or NAME=FILE.npy: real values, samples along the first axis. For a language model, a text.",
    ),
]
Labels = Annotated[str | None, typer.Option(help="The array of --inputs that has each sample's class.")]
State = Annotated[
    list[str] | None,
    typer.Option(help="OUTPUT=INPUT: the samples are one stream, and that output is fed back. May be repeated."),
]


def data_set_keys(
    client: "Client",
    arguments: Sequence[str] | None,
    model: "ModelSummary",
    labels: str | None = None,
    state: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Uploads the files as one data set, and returns the keys by which a request names it."""
    fed_back = parse_pairs(state, "--state", "next_state=state")
    if not arguments:
        if labels or state:
            raise Invalid("--labels and --state describe a data set. Give it with --inputs FILE.npz.")
        return {}
    with _as_one_archive(arguments, model) as path, uploaded_pieces(path) as content:
        require_size(client, path, "max_data_set_bytes")
        return {"data_set": client.add_data_set(content).id, "labels": labels, "state": fed_back or None}


@contextlib.contextmanager
def _as_one_archive(arguments: Sequence[str], model: "ModelSummary") -> Iterator[Path]:
    from app.cli.common.arrays import name_and_file

    if (
        not model.is_language_model
        and len(arguments) == 1
        and Path(arguments[0]).is_file()
        and zipfile.is_zipfile(arguments[0])
    ):
        yield Path(arguments[0])
        return
    with tempfile.TemporaryDirectory(prefix="muster-") as folder:
        path = Path(folder) / "data.npz"
        with zipfile.ZipFile(path, "w") as archive:
            if model.is_language_model:
                _add_text(archive, arguments)
            else:
                for name, file in dict.fromkeys(name_and_file(argument, model) for argument in arguments):
                    with file_errors(Path(file)):
                        _add_arrays(archive, name, Path(file))
        yield path


def _add_text(archive: zipfile.ZipFile, files: Sequence[str]) -> None:
    """The same words are the same case, however a system saved them."""
    import numpy as np

    lines = []
    for file in files:
        text = decode(read_bytes(Path(file)))
        if "\0" in text or not text.strip():
            raise Invalid(f"{file} holds no text. A language model's --inputs is a plain text, for its perplexity.")
        lines += text.splitlines()
    with archive.open("text.npy", "w", force_zip64=True) as target:
        np.save(target, np.frombuffer("\n".join(lines).encode(errors="replace"), np.uint8))


def _add_arrays(archive: zipfile.ZipFile, name: str, path: Path) -> None:
    """An .npy file is already what an .npz holds. A lone array takes the name that it was given."""
    import numpy as np

    from app.formats.data_sets import naming_damage
    from app.formats.tensor_files import read_tensors

    def member(key: str) -> Any:
        if not key or f"{key}.npy" in archive.namelist():
            raise Invalid(f"Say which array {path} is, as in --inputs NAME={path}. Each needs a name of its own.")
        return archive.open(f"{key}.npy", "w", force_zip64=True)

    if path.is_file() and zipfile.is_zipfile(path):
        with naming_damage(), zipfile.ZipFile(path) as source:
            inner = [each for each in source.namelist() if each.endswith(".npy")]
            for each in inner:
                with member(name if name and len(inner) == 1 else each.removesuffix(".npy")) as target:
                    shutil.copyfileobj(source.open(each), target)
    elif path.is_file() and path.suffix.lower() == ".npy":
        with path.open("rb") as file, member(name) as target:
            shutil.copyfileobj(file, target)
    else:
        found = read_tensors(str(path), read_bytes(path), None)
        for key, array in found.items() if isinstance(found, dict) else [(name, found)]:
            with member(key) as target:
                np.save(target, array)

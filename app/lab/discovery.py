"""Finds the model files in a folder, and the inputs whose shapes somebody has to choose."""

import mmap
import os
from collections.abc import Iterator
from pathlib import Path

from app.errors import Invalid, MusterError
from app.formats import table
from app.formats.gguf_file import is_later_shard
from app.formats.local import companions, read_file
from app.graph.ir import Graph, Shape
from app.lab.git import Repository
from app.results.cases import default_shape

_PACKAGE_FOLDERS = ("site-packages", "node_modules")
# What virtual environments and conda's have at their top.
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def models_under(folder: Path) -> list[Path]:
    """Relative to it. A file that links lead to as well is listed once, by its own path."""
    repository = Repository.around(folder)
    files = _known_to_git(folder) if repository else _walked(folder)
    models = [file for file in files if _is_model(folder, file)]
    links_first = sorted(models, key=lambda file: not (folder / file).is_symlink())
    return sorted({(folder / file).resolve(): file for file in links_first}.values())


def open_shapes(path: Path) -> dict[str, Shape | None]:
    """By input, those that have no default. Raises if the file cannot be read."""
    graph = _read(path)
    shapes = {name: default_shape(graph.operands[name]) for name in graph.inputs}
    return {name: shape for name, shape in shapes.items() if shape is None or None in shape}


def _known_to_git(folder: Path) -> list[Path]:
    names = Repository(folder).ask("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if names is None:
        raise Invalid("git cannot list this repository's files. See what `git status` says.")
    return [Path(name) for name in names.split("\0") if name]


def _walked(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not _is_passed_over(Path(parent, name))]
        yield from (Path(parent, name).relative_to(folder) for name in files)


def _is_passed_over(path: Path) -> bool:
    is_environment = any(os.path.lexists(path / mark) for mark in _ENVIRONMENT_MARKS)
    return is_environment or path.name.startswith(".") or path.name in _PACKAGE_FOLDERS


def _is_model(folder: Path, file: Path) -> bool:
    path = folder / file
    claimed = next((each for each in table.FORMATS if file.suffix.lower() in each.suffixes), None)
    if claimed is None or not path.is_file() or is_later_shard(path):
        return False
    if any(_is_passed_over(folder / part) for part in (file, *file.parents[:-1])):
        return False
    if not claimed.telltale:
        return True
    try:
        # The search spares reading a large data set that has the same suffix.
        return _mapped(path).find(claimed.telltale) >= 0 and bool(_read(path))
    except (MusterError, OSError):
        return False


def _read(path: Path) -> Graph:
    return read_file(path, [name for name in companions(path) if (path.parent / name).is_file()], with_weights=False)


def _mapped(path: Path) -> mmap.mmap | bytes:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""

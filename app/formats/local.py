"""Models on this machine: which files one consists of, and its graph. The server opens no paths."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from app.base.manifest import MAX_PARTS, Manifest, checked_path
from app.base.transfers import ALWAYS_HASHED_BYTES, mapped
from app.errors import Invalid, TooLarge
from app.formats import table
from app.formats.external import require_inside
from app.formats.parts import Parts
from app.graph.ir import Graph
from app.graph.outline import outline


def content_of(path: Path) -> memoryview:
    """A large file is mapped, and not read."""
    return mapped(path) if path.stat().st_size > ALWAYS_HASHED_BYTES else memoryview(path.read_bytes())


def companions(path: Path, stated_format: str | None = None) -> list[str]:
    """The other files of the model whose file this is, relative to its folder. They may not exist."""
    content = mapped(path)
    found = table.recognised(content)
    if found is None or table.is_foreign(stated_format):
        return []
    names = sorted(set(found.named_files(content, path.name)))
    return [_checked(name) for name in names]


def files_of(path: Path, stated_format: str | None = None) -> tuple[str, dict[str, Path]]:
    """The name that a runtime is given, and all the model's files by their paths in a manifest.

    A name that nothing depends on is left out, so that a renamed copy is the same model.
    """
    if path.is_dir():
        if not table.is_foreign(stated_format):
            raise Invalid(f"{path} is a folder. Name the model's file in it, or store all of it with --format NAME.")
        main = _plain_name(path.resolve())
        files = {_checked(f"{main}/{name}"): path / name for name in files_in(path)}
        if not files:
            raise Invalid(f"The folder {path} holds no file, other than hidden ones.")
        for file in files.values():
            require_inside(file, [path])
        return main, files
    others = {name: path.parent / name for name in companions(path, stated_format)}
    for file in others.values():
        if not file.is_file():
            raise Invalid(f"A file of the model, {file}, is missing. Put it there.")
        require_inside(file, [path.parent, path.resolve().parent])
    main = _checked(path.name) if others else _plain_name(path)
    return main, {main: path, **others}


def files_in(folder: Path) -> list[str]:
    """Relative to it. Hidden ones, such as .git and .DS_Store, are no part of a model."""
    names = []
    for file in _walked(folder):
        names.append(file.relative_to(folder).as_posix())
        if len(names) > MAX_PARTS:
            raise TooLarge(f"{folder} has over {MAX_PARTS} files. Check that it is the model's own folder.")
    return sorted(names)


def _walked(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _walked(path)
        else:
            raise Invalid(f"{path} is neither a file nor a real folder. Put a copy of what it stands for there.")


def _plain_name(path: Path) -> str:
    return f"model{path.suffix}" if re.fullmatch(r"\.[\w-]{1,32}", path.suffix) else "model"


def _checked(name: str) -> str:
    try:
        return checked_path(name)
    except ValueError as error:
        raise Invalid(f"The model's file {error}.") from None


def read_file(path: Path, others: Collection[str] = (), with_weights: bool = True) -> Graph:
    """The graph of the model at a back end's path. It may use only its manifest's parts, and these `others`."""
    manifest = Manifest.around(path)
    if manifest and manifest.format and table.is_foreign(manifest.format):
        return outline(manifest.format)
    names = [*others, *(part.path for part in manifest.parts)] if manifest else others
    sizes = {name: (path.parent / name).stat().st_size for name in names}

    def read(name: str, offset: int, length: int) -> memoryview:
        with (path.parent / name).open("rb") as file:
            file.seek(offset)
            return memoryview(file.read(length))

    return table.read(content_of(path), parts=Parts(sizes, read, with_weights))

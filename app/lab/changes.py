"""Which of a lab's models differ from those at another commit."""

import contextlib
import glob
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from app.errors import MusterError
from app.formats.local import companions, files_in
from app.lab.file import Lab, LabModel
from app.lab.git import Repository, lfs_digest


def is_local(location: str) -> bool:
    return "://" not in location


def model_files(lab: Lab, model: LabModel) -> list[Path]:
    """Its file, and then its other ones."""
    if not is_local(model.file):
        return []
    path = lab.path.parent / model.file
    if path.is_dir():
        return [path / name for name in files_in(path)]
    if lfs_digest(path):
        # A pointer does not tell which those are, and they are usually named after it.
        return [path, *(x for x in path.parent.glob(f"{glob.escape(path.stem)}*") if x != path)]
    return [path, *(path.parent / name for name in companions(path, model.format))] if path.is_file() else [path]


def input_files(lab: Lab, model: LabModel) -> list[Path]:
    """An argument is FILE or NAME=FILE."""
    folder = lab.path.parent
    return [folder / (x if (folder / x).exists() else x.rpartition("=")[2]) for x in model.input_arguments]


def _identity(model: LabModel) -> tuple[str | None, ...]:
    return model.file, model.signature, model.format


@dataclass(frozen=True)
class Base:
    """The lab at the commit that it is compared with."""

    lab: Lab
    repository: Repository
    commit: str

    @cached_property
    def models(self) -> dict[str, LabModel]:
        """None, if its file was missing or faulty there."""
        with self.file(self.lab.path) as path, contextlib.suppress(MusterError):
            return Lab.parse(self.lab.path, path.read_bytes()).models if path else {}
        return {}

    @cached_property
    def _changed(self) -> set[Path]:
        return self.repository.changed_since(self.commit)

    def is_same(self, paths: list[Path]) -> bool:
        """Nobody can tell of a file that git does not hold."""
        return all(x.resolve() not in self._changed and self.repository.has(self.commit, x) for x in paths)

    def has_same_file(self, model: LabModel) -> bool:
        before = self.models.get(model.name)
        if before is None or _identity(before) != _identity(model):
            return False
        # A file that was removed from a folder is no longer among the model's own.
        folder = (self.lab.path.parent / model.file).resolve()
        if any(folder in path.parents for path in self._changed):
            return False
        return self.is_same(model_files(self.lab, model))

    def has_same_terms(self, model: LabModel) -> bool:
        return self.models.get(model.name) == model and self.is_same(input_files(self.lab, model))

    @contextlib.contextmanager
    def file(self, path: Path, smudged: bool = False, stated_format: str | None = None) -> Iterator[Path | None]:
        """A copy of what it held then, with a model's other files beside it. None if git cannot give it."""
        with TemporaryDirectory(prefix="muster-") as folder:
            copy = Path(folder) / path.name
            if inner := self.repository.files_under(self.commit, path):
                copied = [self.repository.copy(self.commit, path / x, copy / x, smudged=True) for x in inner]
                yield copy if all(copied) else None
                return
            if not self.repository.copy(self.commit, path, copy, smudged):
                yield None
                return
            for name in companions(copy, stated_format):
                self.repository.copy(self.commit, path.parent / name, copy.parent / name, smudged=True)
            yield copy

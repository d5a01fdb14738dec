"""Which of a lab's models differ from those at another commit."""

import contextlib
import glob
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from app.errors import MusterError
from app.formats.external import data_files
from app.lab.file import Lab, LabModel
from app.lab.git import Repository, lfs_digest


def is_local(location: str) -> bool:
    return "://" not in location


def model_files(lab: Lab, model: LabModel) -> list[Path]:
    """Its file, and then those that hold its weights."""
    if not is_local(model.file):
        return []
    path = lab.path.parent / model.file
    if lfs_digest(path):
        # A pointer does not tell which those are, and they are usually named after it.
        return [path, *(x for x in path.parent.glob(f"{glob.escape(path.stem)}*") if x != path)]
    return [path, *(path.parent / name for name in data_files(path))] if path.is_file() else [path]


def input_files(lab: Lab, model: LabModel) -> list[Path]:
    """An argument is FILE or NAME=FILE."""
    folder = lab.path.parent
    return [folder / (x if (folder / x).exists() else x.rpartition("=")[2]) for x in model.input_arguments]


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
        if before is None or (before.file, before.signature) != (model.file, model.signature):
            return False
        return self.is_same(model_files(self.lab, model))

    def has_same_terms(self, model: LabModel) -> bool:
        return self.models.get(model.name) == model and self.is_same(input_files(self.lab, model))

    @contextlib.contextmanager
    def file(self, path: Path, smudged: bool = False) -> Iterator[Path | None]:
        """A copy of what it held then, with any weights beside it. None if git cannot give it."""
        with TemporaryDirectory(prefix="muster-") as folder:
            copy = Path(folder) / path.name
            if not self.repository.copy(self.commit, path, copy, smudged):
                yield None
                return
            for name in data_files(copy):
                self.repository.copy(self.commit, path.parent / name, copy.parent / name, smudged=True)
            yield copy

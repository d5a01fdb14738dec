"""Decides how a model on this machine is sent: as one body, or as files by digest with a manifest."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from app.base.manifest import Manifest
from app.base.transfers import mapped, read_pieces
from app.errors import Invalid
from app.formats import table
from app.formats.external import gathered
from app.formats.local import files_of
from app.formats.parts import MAX_ENGINE_BYTES

# Up to this size, sending all of a model again costs less than asking what the server has.
_ONE_BODY_BYTES = 16 * 2**20
_POINTER_START = b"version https://git-lfs"


@dataclass(frozen=True)
class LocalModel:
    path: Path
    stated_format: str | None
    main: str
    # By their paths in a manifest.
    files: Mapping[str, Path]

    @classmethod
    def at(cls, path: Path, stated_format: str | None) -> "LocalModel":
        main, files = files_of(path, stated_format)
        model = cls(path, stated_format, main, files)
        for file in files.values():
            if model._needs_manifest and mapped(file)[: len(_POINTER_START)] == _POINTER_START:
                raise Invalid(f"{file} is only a Git LFS pointer. Fetch the file with `git lfs pull`.")
        return model

    @property
    def total_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files.values())

    @property
    def _needs_manifest(self) -> bool:
        return len(self.files) > 1 or table.is_foreign(self.stated_format)

    def as_one_body(self) -> bytes | None:
        """Of a small model, unless it has files that ONNX cannot gather."""
        if self.total_bytes > _ONE_BODY_BYTES or table.is_foreign(self.stated_format):
            return None
        return gathered(self.path) if self._needs_manifest else self.path.read_bytes()

    def gathered_as(self, digest: str, nbytes: int) -> bytes | None:
        """The one ONNX file that it gathers into, if that is this stored file. It then stays the same model."""
        may_be = self.total_bytes <= MAX_ENGINE_BYTES and abs(self.total_bytes - nbytes) < nbytes / 2
        if not may_be or len(self.files) == 1 or table.is_foreign(self.stated_format):
            return None
        content = gathered(self.path)
        return content if content and hashlib.sha256(content).hexdigest() == digest else None

    def manifest(self, on_read: Callable[[int], None]) -> Manifest:
        """Reads every file, and tells how many bytes of all it has read. What is no model is refused first."""
        if not table.is_foreign(self.stated_format):
            table.identify(mapped(self.path), self.stated_format, self.main, self.files)
        parts, done = [], 0
        for name, file in self.files.items():
            checksum, start = hashlib.sha256(), done
            for piece in read_pieces(file.open("rb")):
                checksum.update(piece)
                on_read(done := done + len(piece))
            parts.append({"path": name, "digest": checksum.hexdigest(), "bytes": done - start})
        return Manifest.parse({"format": self.stated_format, "main": self.main, "parts": parts})

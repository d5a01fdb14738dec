"""The model files that a worker was sent, by digest. They outlive a restart, and workers on one machine share them."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from app.errors import RunFailed

_KEPT_BYTES = 8 * 2**30


class ModelFiles:
    def __init__(self, folder: Path, kept_bytes: int = _KEPT_BYTES) -> None:
        self._folder = folder
        self._kept_bytes = kept_bytes

    def find(self, digest: str) -> Path | None:
        path = self._folder / digest
        try:
            os.utime(path)  # Those that were used longest ago go first.
        except OSError:
            return None
        return path

    def keep(self, digest: str, content: memoryview) -> Path:
        if hashlib.sha256(content).hexdigest() != digest:
            raise RunFailed("The server's copy of the model's file is damaged. Remove the model and store it again.")
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._make_room(content.nbytes)
            with tempfile.TemporaryDirectory(dir=self._folder) as staging:
                staged = Path(staging, digest)
                with staged.open("wb") as file:
                    file.write(content)
                    os.fsync(file.fileno())
                return staged.replace(self._folder / digest)
        except OSError as error:
            raise RunFailed(f"The worker cannot keep the model's file in {self._folder}: {error.strerror}.") from None

    def _make_room(self, needed_bytes: int) -> None:
        # Another worker may be making room too.
        with contextlib.suppress(FileNotFoundError):
            kept = {path: path.stat() for path in self._folder.iterdir() if path.is_file()}
            for path in sorted(kept, key=lambda path: kept[path].st_mtime_ns, reverse=True):
                needed_bytes += kept[path].st_size
                if needed_bytes > self._kept_bytes:
                    path.unlink()

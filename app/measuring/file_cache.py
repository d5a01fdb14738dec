"""The model files that this machine has downloaded, by digest."""

import contextlib
import hashlib
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from app.errors import Malformed


class FileCache:
    """Keeps the most recently used files up to a total size. Several agents may share the folder."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder = folder
        self._max_bytes = max_bytes

    def fetch(self, digest: str, file_format: str, download: Callable[[], Iterable[bytes]]) -> Path:
        """The file's suffix is its format, since some runtimes go by that."""
        path = self._folder / f"{digest}.{file_format}"
        if _digest_of(path) == digest:
            path.touch()
            return path
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            unfinished = Path(scratch) / path.name
            with unfinished.open("wb") as file:
                file.writelines(download())
            if _digest_of(unfinished) != digest:
                raise Malformed("The file that the server sent does not match its digest. Store the model again.")
            unfinished.replace(path)
        self._evict(keep=path)
        return path

    def _evict(self, keep: Path) -> None:
        # Another agent may remove a file at the same time.
        with contextlib.suppress(FileNotFoundError):
            others = [path for path in self._folder.iterdir() if path.is_file() and path != keep]
            total_bytes = keep.stat().st_size
            for path in sorted(others, key=lambda path: path.stat().st_mtime, reverse=True):
                total_bytes += path.stat().st_size
                if total_bytes > self._max_bytes:
                    path.unlink()


def _digest_of(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except FileNotFoundError:
        return None

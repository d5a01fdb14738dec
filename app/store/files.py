"""Model and tensor files, addressed by their SHA-256."""

import contextlib
import hashlib
import mmap
import os
import re
import secrets
from collections.abc import Container, Iterator
from datetime import datetime
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem

from app.errors import Unavailable

_OURS = re.compile(r"[0-9a-f]{64}|incoming-[0-9a-f]{16}")


@contextlib.contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"Files cannot be stored or read right now: {error.strerror or error}") from error


def _mapped(path: Path) -> memoryview:
    """The operating system pages a mapped file in and out, so it takes no memory of our own."""
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b"")


class Incoming:
    """A file on its way in. It is deleted on exit, unless it was kept."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"incoming-{secrets.token_hex(8)}"
        self._hash = hashlib.sha256()

    def __enter__(self) -> "Incoming":
        with _outages():
            self._file = self.path.open("wb", buffering=0)
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        self.path.unlink(missing_ok=True)

    def write(self, chunk: bytes | memoryview) -> None:
        self._hash.update(chunk)
        rest = memoryview(chunk)
        with _outages():
            while rest:
                rest = rest[self._file.write(rest) :]

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def content(self) -> memoryview:
        return _mapped(self.path)

    def sync(self) -> None:
        os.fsync(self._file.fileno())


class Files:
    """A local folder by default. With object storage, the local folder is a cache of it."""

    def __init__(self, url: str | None, data_dir: Path) -> None:
        self._root: str
        remote, self._root = fsspec.url_to_fs(url) if url else (None, str(data_dir / "files"))
        self._remote = None if isinstance(remote, LocalFileSystem) else remote
        self._folder = data_dir / "cache" if self._remote else Path(self._root)
        self._folder.mkdir(parents=True, exist_ok=True)

    def incoming(self) -> Incoming:
        return Incoming(self._folder)

    def keep(self, incoming: Incoming) -> str:
        with _outages():
            incoming.sync()
            if self._remote:
                self._remote.put_file(str(incoming.path), f"{self._root}/{incoming.digest}")
            incoming.path.replace(self._folder / incoming.digest)
        return incoming.digest

    def put(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        if not self._remote:
            with contextlib.suppress(OSError):
                os.utime(self._folder / digest)  # Already stored. A fresh time keeps it from expiring now.
                return digest
        with self.incoming() as incoming:
            incoming.write(content)
            return self.keep(incoming)

    def get(self, digest: str) -> memoryview:
        path = self._folder / digest
        with _outages():
            if self._remote and not path.exists():
                with self.incoming() as copy:
                    self._remote.get_file(f"{self._root}/{digest}", str(copy.path))
                    copy.path.replace(path)
            return _mapped(path)

    def remove_others(self, needed: Container[str], older_than: datetime) -> None:
        """Only files that have our own kind of name, in case the folder is shared with something else."""
        with _outages():
            for path in self._folder.iterdir():
                with contextlib.suppress(FileNotFoundError):
                    unused = _OURS.fullmatch(path.name) and path.name not in needed
                    if unused and path.stat().st_mtime < older_than.timestamp():
                        path.unlink()
            for name in self._remote.find(self._root, maxdepth=1) if self._remote else ():
                digest = name.rpartition("/")[2]
                if (
                    self._remote
                    and _OURS.fullmatch(digest)
                    and digest not in needed
                    and self._remote.modified(name) < older_than
                ):
                    self._remote.rm_file(name)

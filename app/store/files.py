"""Model and tensor files, addressed by their SHA-256."""

import contextlib
import hashlib
import logging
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

log = logging.getLogger(__name__)
_PIECE_BYTES = 2**20
_OUR_FILE_NAME = re.compile(r"[0-9a-f]{64}|incoming-[0-9a-f]{16}")


@contextlib.contextmanager
def _unavailable_on_os_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"Files cannot be stored or read right now: {error.strerror or error}") from error


@contextlib.contextmanager
def _unavailable_on_outage() -> Iterator[None]:
    """Each object store's library raises errors of its own, which share no base."""
    try:
        yield
    except Exception as error:
        log.error("The object store failed: %r", error)
        raise Unavailable(f"The object store failed ({type(error).__name__}). The server's log has more.") from error


def _mapped(path: Path) -> memoryview:
    """The operating system pages a mapped file in and out, so it takes no memory of our own."""
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b"")


def pieces(content: memoryview) -> Iterator[bytes]:
    """For sending a mapped file without holding it all."""
    for start in range(0, len(content), _PIECE_BYTES):
        yield bytes(content[start : start + _PIECE_BYTES])


class StagedFile:
    """A temporary file that is hashed as it is written. It is deleted on exit, unless `Files.keep` stored it."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"incoming-{secrets.token_hex(8)}"
        self._hash = hashlib.sha256()

    def __enter__(self) -> "StagedFile":
        with _unavailable_on_os_error():
            self._file = self.path.open("wb", buffering=0)
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        self.path.unlink(missing_ok=True)

    def write(self, chunk: bytes | memoryview) -> None:
        self._hash.update(chunk)
        rest = memoryview(chunk)
        with _unavailable_on_os_error():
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

    def stage(self) -> StagedFile:
        return StagedFile(self._folder)

    def keep(self, staged: StagedFile) -> str:
        with _unavailable_on_os_error():
            staged.sync()
            if self._remote:
                with _unavailable_on_outage():
                    self._remote.put_file(str(staged.path), f"{self._root}/{staged.digest}")
            staged.path.replace(self._folder / staged.digest)
        return staged.digest

    def put(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        if self.renew(digest):
            return digest
        with self.stage() as staged:
            staged.write(content)
            return self.keep(staged)

    def renew(self, digest: str) -> bool:
        """Gives a stored file a fresh time, which keeps it from expiring now. False if it must be stored anew."""
        if not self._remote:
            with contextlib.suppress(OSError):
                os.utime(self._folder / digest)
                return True
        return False

    def get(self, digest: str) -> memoryview:
        path = self._folder / digest
        with _unavailable_on_os_error():
            if self._remote and not path.exists():
                with self.stage() as copy, _unavailable_on_outage():
                    self._remote.get_file(f"{self._root}/{digest}", str(copy.path))
                    copy.path.replace(path)
            return _mapped(path)

    def remove(self, digest: str) -> None:
        """If this fails, `remove_unneeded` takes the file later."""
        with contextlib.suppress(OSError, Unavailable):
            (self._folder / digest).unlink(missing_ok=True)
            if self._remote:
                with _unavailable_on_outage():
                    self._remote.rm_file(f"{self._root}/{digest}")

    def remove_unneeded(self, needed: Container[str], older_than: datetime) -> None:
        """Leaves files that are not named like ours, in case something else uses the folder too."""

        def is_unneeded(name: str) -> bool:
            return bool(_OUR_FILE_NAME.fullmatch(name)) and name not in needed

        with _unavailable_on_os_error():
            for path in self._folder.iterdir():
                with contextlib.suppress(FileNotFoundError):
                    if is_unneeded(path.name) and path.stat().st_mtime < older_than.timestamp():
                        path.unlink()
        if self._remote:
            with _unavailable_on_outage():
                for key in self._remote.find(self._root, maxdepth=1):
                    if is_unneeded(key.rpartition("/")[2]) and self._remote.modified(key) < older_than:
                        self._remote.rm_file(key)

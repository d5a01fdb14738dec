"""Model and tensor files, addressed by their SHA-256.

A mapped file takes none of a process's memory. But a change to it shows through, and reading past the end of one
that was cut short kills the process. So weights are views of copies, which have no name by which to reach them. A
large file itself is mapped only to read its header.
"""

import contextlib
import errno
import hashlib
import logging
import mmap
import os
import re
import secrets
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Container, Iterator
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import IO, NamedTuple
from weakref import WeakValueDictionary

import fsspec
from fsspec.implementations.local import LocalFileSystem

from app.base.cache import Cache
from app.base.transfers import ALWAYS_HASHED_BYTES, PIECE_BYTES, RESUMABLE_SECONDS, PartialFile, mapped, read_pieces
from app.errors import FileDamaged, Malformed, Unavailable

_IN_MEMORY_BYTES = 4 * 2**20

Copy = bytes | mmap.mmap
log = logging.getLogger(__name__)
_OUR_FILE_NAME = re.compile(r"[0-9a-f]{64}|incoming-[0-9a-f]{16}")
_PARTIAL_FILE_NAME = re.compile(r"partial-[0-9a-f]{64}(\.lock)?")
_LOCKS = 64


def private_copy(path: Path) -> tuple[Copy, str]:
    """The file's content, and the digest of that. A large copy takes disk space beside the file until it is dropped."""
    with path.open("rb") as source:
        if os.fstat(source.fileno()).st_size <= _IN_MEMORY_BYTES:
            content = source.read()
            return content, hashlib.sha256(content).hexdigest()
        checksum = hashlib.sha256()
        with tempfile.TemporaryFile(dir=path.parent) as copy:
            while piece := source.read(PIECE_BYTES):
                checksum.update(piece)
                copy.write(piece)
            copy.flush()
            return mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ) if copy.tell() else b"", checksum.hexdigest()


class FileState(StrEnum):
    INTACT = "intact"
    MISSING = "missing"
    DAMAGED = "damaged"


def _by_digest(digest: str, state: FileState) -> str:
    return f"The stored file {digest} is {state}."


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


def _state_after(error: OSError) -> FileState:
    """Raises an error that is not the file's own, such as a full disk or a lack of rights."""
    if isinstance(error, FileNotFoundError):
        return FileState.MISSING
    if error.errno == errno.EIO:
        return FileState.DAMAGED
    raise error


def _stamp(path: Path) -> tuple[int, ...]:
    """It changes when the file is written to or replaced."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_ctime_ns


def pieces(content: memoryview) -> Iterator[bytes]:
    """For sending a mapped file without holding it all."""
    for start in range(0, len(content), PIECE_BYTES):
        yield bytes(content[start : start + PIECE_BYTES])


class Download(NamedTuple):
    """A file from `start` on."""

    pieces: Iterator[bytes]
    total_bytes: int
    start: int = 0
    media_type: str = "application/octet-stream"


class StagedFile:
    """A temporary file that is hashed as it is written. It is deleted on exit, unless `Files.keep` stored it."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"incoming-{secrets.token_hex(8)}"
        self._hash = hashlib.sha256()
        self._copy: Copy | None = None

    def __enter__(self) -> "StagedFile":
        with _unavailable_on_os_error():
            self._file = self.path.open("wb", buffering=0)
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        self.path.unlink(missing_ok=True)

    def write(self, chunk: bytes | memoryview) -> int:
        self._hash.update(chunk)
        rest = memoryview(chunk)
        with _unavailable_on_os_error():
            while rest:
                rest = rest[self._file.write(rest) :]
        return len(chunk)

    def flush(self) -> None:
        """Nothing is buffered. zipfile calls it."""

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def content(self) -> memoryview:
        """For when all is written. It stays as it is, whatever becomes of the file."""
        if self._copy is None:
            with _unavailable_on_os_error():
                self._copy, _ = private_copy(self.path)
        return memoryview(self._copy)

    def view(self) -> memoryview:
        """As `Files.view`."""
        with _unavailable_on_os_error():
            return mapped(self.path) if self.path.stat().st_size > ALWAYS_HASHED_BYTES else self.content()

    def sync(self) -> None:
        os.fsync(self._file.fileno())


class StoredFile(NamedTuple):
    """It stands in for a staged file that is stored already."""

    files: "Files"
    digest: str

    def content(self) -> memoryview:
        return self.files.get(self.digest)

    def view(self) -> memoryview:
        return self.files.view(self.digest)


class Files:
    """A local folder by default. With object storage, the local folder is a cache of it.

    `explain` words the error for a file that is not intact.
    """

    def __init__(self, url: str | None, data_dir: Path, explain: Callable[[str, FileState], str] = _by_digest) -> None:
        self._root: str
        remote, self._root = fsspec.url_to_fs(url) if url else (None, str(data_dir / "files"))
        self._remote = None if isinstance(remote, LocalFileSystem) else remote
        self._folder = data_dir / "cache" if self._remote else Path(self._root)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._explain = explain
        # Readers of one large file share a copy, and wait for the first of them to make it.
        self._mapped: WeakValueDictionary[str, mmap.mmap] = WeakValueDictionary()
        self._locks = [threading.Lock() for _ in range(_LOCKS)]
        # A file that was found damaged is not hashed again until it changes.
        self._damaged_stamps: Cache[str, tuple[int, ...]] = Cache(1000)
        # Nor is a large one that was found intact.
        self._intact_stamps: Cache[str, object] = Cache(10_000)

    def stage(self) -> StagedFile:
        return StagedFile(self._folder)

    def keep(self, staged: StagedFile | StoredFile) -> str:
        if isinstance(staged, StagedFile):
            with _unavailable_on_os_error():
                staged.sync()
            self._move_in(staged.path, staged.digest)
        return staged.digest

    def _move_in(self, verified: Path, digest: str) -> None:
        with _unavailable_on_os_error():
            if self._remote:
                with _unavailable_on_outage():
                    self._remote.put_file(str(verified), f"{self._root}/{digest}")
            verified.replace(self._folder / digest)
        self._intact_stamps.put(digest, self._status(digest))

    def received_bytes(self, digest: str) -> int:
        """Of an upload that has not finished."""
        return PartialFile(self._folder, digest).received_bytes

    @contextlib.contextmanager
    def resuming(self, digest: str, offset: int) -> Iterator[Callable[[bytes], None]]:
        """Yields what writes the next piece of an upload. Raises Conflict while another request writes it."""
        partial = PartialFile(self._folder, digest)
        with _unavailable_on_os_error(), partial.locked(waits=False), partial.open_at(offset) as file:

            def write(piece: bytes) -> None:
                file.write(piece)
                file.flush()

            yield write

    def keep_received(self, digest: str) -> None:
        """Call it while `resuming`."""
        partial = PartialFile(self._folder, digest)
        with _unavailable_on_os_error():
            if not partial.verify():
                raise Malformed("The file does not match its digest. Did it change meanwhile? Send all of it again.")
            with partial.path.open("ab") as file:
                os.fsync(file.fileno())
        self._move_in(partial.path, digest)

    def free_bytes(self) -> int:
        with _unavailable_on_os_error():
            return shutil.disk_usage(self._folder).free

    def put(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        if self.renew(digest) and self.state(digest) is FileState.INTACT:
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
        """Checked against the digest. It stays as it is, whatever becomes of the file."""
        with self._locks[hash(digest) % _LOCKS], _unavailable_on_os_error():
            found = self._mapped.get(digest) or self._local_copy(digest)
            if isinstance(found, FileState) and self._remote:
                found = self._fetched_copy(digest)
            if isinstance(found, mmap.mmap):
                self._mapped[digest] = found
        if isinstance(found, FileState):
            raise FileDamaged(self._explain(digest, found))
        return memoryview(found)

    def view(self, digest: str) -> memoryview:
        """As `get`, but a large file is neither copied nor checked. Read only its header, and at once."""
        path = self._folder / digest
        with _unavailable_on_os_error():
            if self.size(digest) <= ALWAYS_HASHED_BYTES:
                return self.get(digest)
            with self._locks[hash(digest) % _LOCKS]:
                if self._remote and not path.exists():
                    self._fetch(digest)
            return mapped(path)

    def read(self, digest: str, offset: int, length: int) -> bytes:
        """It is not checked."""
        with self.open(digest) as file, self._explained_errors():
            file.seek(offset)
            return file.read(length)

    def download(self, digest: str, start: int = 0) -> Download:
        """A start beyond the file means all of it. The receiver of a large file must notice damage."""
        total = self.size(digest)
        start = start if start < total else 0
        if total <= ALWAYS_HASHED_BYTES:
            content = self.get(digest)
            return Download(pieces(content[start:]), len(content), start)
        file = self.open(digest)
        file.seek(start)
        return Download(read_pieces(file), total, start)

    def size(self, digest: str) -> int:
        # A cached copy answers even while the object store does not.
        with contextlib.suppress(OSError):
            return (self._folder / digest).stat().st_size
        if (status := self._status(digest)) is None:
            raise FileDamaged(self._explain(digest, FileState.MISSING))
        return status[0]

    def is_intact(self, digest: str) -> bool:
        """As `state`, but a large file is read only if it has changed since this process last did so."""
        status = self._status(digest)
        if status and status[0] > ALWAYS_HASHED_BYTES and status == self._intact_stamps.get(digest):
            return True
        is_intact = self.state(digest) is FileState.INTACT
        self._intact_stamps.put(digest, status if is_intact else None)
        return is_intact

    def _status(self, digest: str) -> tuple[int, object] | None:
        """The stored file's size, and something that changes with it. None if it is missing."""
        key = f"{self._root}/{digest}"
        with self._explained_errors(), contextlib.suppress(FileNotFoundError):
            if self._remote:
                return self._remote.size(key), self._remote.ukey(key)
            return Path(key).stat().st_size, _stamp(Path(key))
        return None

    def _explained_errors(self) -> contextlib.AbstractContextManager[None]:
        return _unavailable_on_outage() if self._remote else _unavailable_on_os_error()

    def _local_copy(self, digest: str) -> Copy | FileState:
        path = self._folder / digest
        try:
            stamp = _stamp(path)
            if stamp == self._damaged_stamps.get(digest):
                return FileState.DAMAGED
            copy, actual_digest = private_copy(path)
        except OSError as error:
            return _state_after(error)
        if actual_digest == digest:
            return copy
        log.error("The file %s does not match its digest. Run `muster doctor`.", path)
        self._damaged_stamps.put(digest, stamp)
        return FileState.DAMAGED

    def _fetched_copy(self, digest: str) -> Copy | FileState:
        return self._local_copy(digest) if self._fetch(digest) else FileState.MISSING

    def _fetch(self, digest: str) -> bool:
        assert self._remote is not None
        with self.stage() as fetched:
            with _unavailable_on_outage():
                try:
                    self._remote.get_file(f"{self._root}/{digest}", str(fetched.path))
                except FileNotFoundError:
                    return False
            fetched.path.replace(self._folder / digest)
        return True

    def state(self, digest: str, write: Callable[[bytes], object] | None = None) -> FileState:
        """Reads all of the file itself, and no cache or copy of it. `write` is handed each piece."""
        checksum = hashlib.sha256()
        for piece in self._stored_pieces(digest):
            if isinstance(piece, FileState):
                return piece
            checksum.update(piece)
            if write:
                write(piece)
        return FileState.INTACT if checksum.hexdigest() == digest else FileState.DAMAGED

    def _stored_pieces(self, digest: str) -> Iterator[bytes | FileState]:
        """A state ends them early. An error in using a piece is the caller's own, and says nothing about the file."""
        with self._explained_errors():
            try:
                yield from read_pieces(self._open(digest))
            except OSError as error:
                if self._remote and not isinstance(error, FileNotFoundError):
                    raise
                yield _state_after(error)

    def open(self, digest: str) -> IO[bytes]:
        """For a file that is too large to copy. Its reader must notice damage."""
        with self._explained_errors(), contextlib.suppress(FileNotFoundError):
            return self._open(digest)
        raise FileDamaged(self._explain(digest, FileState.MISSING))

    def _open(self, digest: str) -> IO[bytes]:
        return self._remote.open(f"{self._root}/{digest}") if self._remote else (self._folder / digest).open("rb")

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

        abandoned_at = time.time() - RESUMABLE_SECONDS
        with _unavailable_on_os_error():
            for path in self._folder.iterdir():
                with contextlib.suppress(FileNotFoundError):
                    if is_unneeded(path.name) and path.stat().st_mtime < older_than.timestamp():
                        path.unlink()
                    if _PARTIAL_FILE_NAME.fullmatch(path.name) and path.stat().st_mtime < abandoned_at:
                        path.unlink()
        if self._remote:
            with _unavailable_on_outage():
                for key in self._remote.find(self._root, maxdepth=1):
                    if is_unneeded(key.rpartition("/")[2]) and self._remote.modified(key) < older_than:
                        self._remote.rm_file(key)

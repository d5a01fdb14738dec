"""Files that arrive a piece at a time, and are too large to hold."""

import contextlib
import hashlib
import mmap
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from app.errors import Conflict

PIECE_BYTES = 2**20
# A file up to this size is hashed whenever it is used. A larger one is hashed again only if it has changed.
ALWAYS_HASHED_BYTES = 64 * 2**20
# How long a transfer that was cut can be taken up again.
RESUMABLE_SECONDS = 24 * 3600


def digest_of(path: Path) -> str | None:
    """None if there is no such file."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except FileNotFoundError:
        return None


def mapped(path: Path) -> memoryview:
    """Only the pages that are read take memory. Reading past the end of a file that was cut short kills the process."""
    with path.open("rb") as file:
        is_empty = not os.fstat(file.fileno()).st_size
        return memoryview(b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def read_pieces(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        yield from iter(lambda: file.read(PIECE_BYTES), b"")


def without_first(nbytes: int, pieces: Iterable[bytes]) -> Iterator[bytes]:
    for piece in pieces:
        if nbytes < len(piece):
            yield piece[nbytes:]
        nbytes = max(nbytes - len(piece), 0)


class PartialFile:
    """What has arrived of the file with this digest. It outlasts a lost connection, and the process."""

    def __init__(self, folder: Path, digest: str) -> None:
        self.path = folder / f"partial-{digest}"
        self.digest = digest

    @property
    def received_bytes(self) -> int:
        with contextlib.suppress(FileNotFoundError):
            return self.path.stat().st_size
        return 0

    @contextlib.contextmanager
    def locked(self, waits: bool) -> Iterator[None]:
        """Write it only inside this."""
        lock = FileLock(self.path.with_suffix(".lock"), thread_local=False)
        try:
            lock.acquire(blocking=waits)
        except Timeout:
            raise Conflict("The same file is being sent already. Try again shortly.") from None
        try:
            yield
        finally:
            lock.release()

    def open_at(self, offset: int) -> IO[bytes]:
        """What lies beyond the offset is dropped."""
        if offset > self.received_bytes:
            raise Conflict(f"Only {self.received_bytes} bytes of the file have arrived. Send it from there.")
        file = self.path.open("ab")
        file.truncate(offset)
        return file

    def verify(self) -> bool:
        """Whether it is the file. If not, it is removed, as nobody can tell which of its bytes are wrong."""
        if digest_of(self.path) == self.digest:
            return True
        self.path.unlink(missing_ok=True)
        return False

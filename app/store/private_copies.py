"""Copies of stored files that nothing else can change.

A mapped file takes none of a process's memory. But a change to it shows through, and reading past the end of one
that was cut short kills the process. So only copies are mapped, and they have no name by which to reach them.
"""

import hashlib
import mmap
import os
import tempfile
from pathlib import Path

PIECE_BYTES = 2**20
_IN_MEMORY_BYTES = 4 * 2**20

Copy = bytes | mmap.mmap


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

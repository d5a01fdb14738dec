"""Runs a program on this machine, without a shell. It stays in our process group, and so ends when that does."""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

from app.base.text import decode
from app.importers.detect import MAX_REPORT_BYTES

_WATCH_SECONDS = 0.1


@dataclass(frozen=True)
class Ended:
    # None if it was stopped at the limit on its time or its output.
    status: int | None
    # Both streams, in the order of writing.
    output: str
    timed_out: bool = False

    @property
    def last_line(self) -> str:
        return self.output.strip().rpartition("\n")[2][-300:]


def run(arguments: Sequence[str], seconds: float, stdin: int | IO[bytes] = subprocess.DEVNULL) -> Ended:
    """With `subprocess.PIPE`, its input stays open and empty until it ends, or we do."""
    deadline = time.monotonic() + seconds
    # Not a pipe, which a process that it leaves behind would hold open.
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(arguments, stdin=stdin, stdout=output, stderr=output) as process,
    ):
        status = None
        while status is None and time.monotonic() < deadline and os.fstat(output.fileno()).st_size <= MAX_REPORT_BYTES:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(_WATCH_SECONDS)
        process.kill()
        text = decode(os.pread(output.fileno(), MAX_REPORT_BYTES, 0))
    return Ended(status, text, timed_out=status is None and time.monotonic() >= deadline)

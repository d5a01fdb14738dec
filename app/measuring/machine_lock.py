"""Lets one measurement run at a time on a machine, whichever agent, worker or user takes it."""

import contextlib
import fcntl
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

_RETRY_SECONDS = 0.05


@contextlib.contextmanager
def machine_lock(stop: threading.Event) -> Iterator[None]:
    """Waits for its turn, or until `stop` is set."""
    path = Path(tempfile.gettempdir()) / "muster-measuring.lock"
    # Another user's file can be opened only for reading, which is enough to lock it.
    with contextlib.suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o644)
    with path.open("rb") as file:
        while not stop.is_set():
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                stop.wait(_RETRY_SECONDS)
        yield

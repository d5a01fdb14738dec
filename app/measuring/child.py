"""The child's side of `isolation.py`: `python -m app.measuring.child FOLDER`."""

import contextlib
import os
import pickle
import signal
import sys
import threading
from pathlib import Path

from app.errors import MusterError

CALL_FILE = "call"
VALUE_FILE = "value"


def main(folder: Path) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with contextlib.suppress(OSError):
        # If the machine runs out of memory, Linux should end this process and not the agent.
        Path("/proc/self/oom_score_adj").write_text("1000")
    generate = pickle.loads((folder / CALL_FILE).read_bytes())
    (folder / CALL_FILE).unlink()  # It holds the back end's options, which may be secret.
    try:
        for value in generate():
            _publish(folder, value)
    except MusterError as error:
        _publish(folder, error)
    # Some runtimes crash or hang as they are unloaded.
    os._exit(0)


def _exit_with_parent() -> None:
    """The parent holds our standard input open, and never writes to it."""
    os.read(sys.stdin.fileno(), 1)
    # The whole group, so that no program which we started outlives the agent.
    os.killpg(os.getpid(), signal.SIGKILL)


def _publish(folder: Path, value: object) -> None:
    unfinished = folder / f"{VALUE_FILE}.partial"
    unfinished.write_bytes(pickle.dumps(value))
    unfinished.replace(folder / VALUE_FILE)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Runs vendor code in a child process, so that its crash, hang or hunger for memory is a result and not an outage."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import psutil

from app.base.text import decode
from app.base.units import size
from app.errors import MusterError
from app.measuring import child
from app.schemas.measurements import ErrorCode, Result

T = TypeVar("T")
_WATCH_SECONDS = 0.1
_OUTPUT_TAIL_BYTES = 1000


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_bytes: int


@dataclass(frozen=True)
class ChildOutcome(Generic[T]):
    last_value: T | None
    # Why the child did not get to its end, if it did not.
    failure: Result | None


def run_isolated(generate: Callable[[], Iterable[T]], limits: Limits, stop: threading.Event) -> ChildOutcome[T]:
    """`generate` must pickle. A MusterError that it raises is raised here."""
    with tempfile.TemporaryDirectory(prefix="muster-") as scratch:
        folder = Path(scratch)
        (folder / child.CALL_FILE).write_bytes(pickle.dumps(generate))
        log = folder / "log"
        process = _start(folder, log)
        try:
            failure = _watch(process, limits, stop)
        finally:
            _kill(process)
        if failure is None and process.returncode:
            failure = _crash(process.returncode, log)
        value_file = folder / child.VALUE_FILE
        value = pickle.loads(value_file.read_bytes()) if value_file.exists() else None
    if isinstance(value, MusterError):
        raise value
    return ChildOutcome(value, failure)


def _start(folder: Path, log: Path) -> subprocess.Popen[bytes]:
    # It gets our import path, and none of our tokens.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("MUSTER_")}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    with log.open("wb") as output:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", child.__name__, str(folder)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            start_new_session=True,
        )


def _watch(process: subprocess.Popen[bytes], limits: Limits, stop: threading.Event) -> Result | None:
    """Returns when the child has ended, or with the reason for ending it.

    Memory is watched from outside, because a limit on address space breaks GPU drivers, which reserve terabytes.
    """
    deadline = time.monotonic() + limits.seconds
    watched = psutil.Process(process.pid)
    while process.poll() is None:
        if time.monotonic() > deadline:
            detail = f"It did not end within {limits.seconds:.0f} s. Raise MUSTER_MAX_RUN_SECONDS on the device."
            return Result.failure(ErrorCode.TIMED_OUT, detail)
        if _resident_bytes(watched) > limits.memory_bytes:
            detail = f"It took more than {size(limits.memory_bytes)}. Raise MUSTER_MAX_RUN_BYTES on the device."
            return Result.failure(ErrorCode.OUT_OF_MEMORY, detail)
        if stop.wait(_WATCH_SECONDS):
            return Result.failure(ErrorCode.WITHDRAWN, "It was stopped.")
    return None


def _resident_bytes(process: psutil.Process) -> int:
    try:
        return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])
    except psutil.NoSuchProcess:
        return 0


def _kill(process: subprocess.Popen[bytes]) -> None:
    """With whatever it started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.communicate()


def _crash(returncode: int, log: Path) -> Result:
    with log.open("rb") as output:
        output.seek(max(log.stat().st_size - _OUTPUT_TAIL_BYTES, 0))
        last_words = decode(output.read()).strip()
    how = f"signal {-returncode} ({signal.strsignal(-returncode)})" if returncode < 0 else f"status {returncode}"
    return Result.failure(ErrorCode.CRASHED, f"The runtime's process ended with {how}. {last_words}".strip())

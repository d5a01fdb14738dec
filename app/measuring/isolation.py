"""Runs vendor code in a child process, so that a crash, a hang or a leak ends only that process."""

import atexit
import contextlib
import gc
import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

import psutil

from app.base import processes
from app.base.text import decode
from app.base.units import size
from app.errors import MusterError
from app.measuring import nursery
from app.schemas.measurements import ErrorCode

T = TypeVar("T")
_WATCH_SECONDS = 0.1
_OUTPUT_TAIL_BYTES = 1000
_COMMAND = [sys.executable, "-P", "-m", "app.measuring.isolation"]
_NURSERY = nursery.Nursery(_COMMAND)
atexit.register(_NURSERY.close)
# It imports all that a measurement needs of Muster.
_PRELOADED = "app.measuring.description"


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_bytes: int | None = None


class ChildLost(Exception):
    """The child crashed, or had to be ended."""

    def __init__(self, reason: ErrorCode, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail


class _Spawned(subprocess.Popen[bytes]):
    """A child that starts from nothing."""

    def __init__(self, pipe: int, output: IO[bytes], environment: Mapping[str, str]) -> None:
        command = [*_COMMAND, str(pipe), str(os.getpid())]
        options = processes.child_options(pipe)
        super().__init__(command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment, **options)

    def end(self) -> None:
        processes.kill_group(self.pid)
        self.communicate()


class Child:
    """A process that serves one call at a time. It and all that it starts end with `close`, or with this process."""

    def __init__(self) -> None:
        # It gets our import path, and none of our tokens.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("MUSTER_")}
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        self._pipe, childs_end = multiprocessing.Pipe()
        with childs_end:
            start = childs_end.fileno(), self._output, environment
            self._process = (_NURSERY.fork(*start) if sys.platform == "linux" else None) or _Spawned(*start)

    def close(self) -> None:
        # It is killed even when all went well, since some runtimes crash or hang as they are unloaded.
        self._process.end()
        self._pipe.close()
        self._output.close()

    def stream(
        self, generate: Callable[[], Iterable[T]], limits: Limits, stop: threading.Event | None = None
    ) -> Iterator[T]:
        """Yields what `generate` yields in the child, and raises the MusterError that it raises. It must pickle.

        The time limit is for each step, so long work may go on while it reports.
        After ChildLost, the child can only be closed.
        """
        deadline = time.monotonic() + limits.seconds
        with contextlib.suppress(ConnectionError):  # It has crashed, which `_receive` reports.
            self._pipe.send(generate)
        while not isinstance(message := self._receive(limits, deadline, stop), StopIteration):
            if isinstance(message, MusterError):
                raise message
            yield message
            deadline = time.monotonic() + limits.seconds

    def _receive(self, limits: Limits, deadline: float, stop: threading.Event | None) -> Any:
        while True:
            # This is read first, so that what it sent before it ended is still received.
            status = self._process.poll()
            try:
                if self._pipe.poll(_WATCH_SECONDS):
                    return self._pipe.recv()
            except (EOFError, OSError):
                time.sleep(_WATCH_SECONDS)  # It is ending, and its status will say how.
            if status is not None:
                raise self._crash(status)
            if time.monotonic() > deadline:
                detail = f"It did not end within {limits.seconds:.0f} s. Raise MUSTER_MAX_RUN_SECONDS on the device."
                raise ChildLost(ErrorCode.TIMED_OUT, detail)
            if limits.memory_bytes is not None and self._resident_bytes() > limits.memory_bytes:
                detail = f"It took more than {size(limits.memory_bytes)}. Raise MUSTER_MAX_RUN_BYTES on the device."
                raise ChildLost(ErrorCode.OUT_OF_MEMORY, detail)
            if stop and stop.is_set():
                raise ChildLost(ErrorCode.WITHDRAWN, "It was stopped.")

    def _resident_bytes(self) -> int:
        """Memory is watched from outside: a limit on address space breaks GPU drivers, which reserve terabytes."""
        try:
            process = psutil.Process(self._process.pid)
            return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])
        except psutil.NoSuchProcess:
            return 0

    def _crash(self, status: int) -> ChildLost:
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - _OUTPUT_TAIL_BYTES, 0))
        last_words = decode(self._output.read()).strip()
        how = f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"status {status}"
        return ChildLost(ErrorCode.CRASHED, f"The runtime's process ended with {how}. {last_words}".strip())


def run_isolated(
    generate: Callable[[], Iterable[T]], limits: Limits, stop: threading.Event | None = None
) -> Iterator[T]:
    """Like `Child.stream`, in a new child that ends with the call."""
    with contextlib.closing(Child()) as child:
        yield from child.stream(generate, limits, stop)


def _serve(pipe: processes.Connection) -> None:
    """The child's side."""
    processes.keep_private(pipe.fileno())
    with contextlib.suppress(OSError):
        # If the machine runs out of memory, Linux should end this process and not the agent.
        Path("/proc/self/oom_score_adj").write_text("1000")
    while True:
        generate = pipe.recv()
        try:
            for value in generate():
                pipe.send(value)
            pipe.send(StopIteration())
        except MusterError as error:
            pipe.send(error)


def _exit_with_parent(parent: int) -> None:
    processes.wait_for_parent(parent)
    # The whole group, so that no program which we started outlives the agent.
    processes.kill_group(os.getpid())


if __name__ == "__main__":
    if sys.argv[1:]:
        handle, parent = map(int, sys.argv[1:])
        threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    else:
        gc.disable()  # Imports leave little to collect.
        importlib.import_module(_PRELOADED)
        gc.freeze()  # Otherwise each child's collector would copy every page of ours.
        gc.enable()
        handle = nursery.await_birth()
    _serve(processes.Connection(handle))

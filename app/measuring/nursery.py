"""Starts children by forking a process that has imported Muster already, which takes a hundredth of the time.

It is for Linux alone. The nursery never imports a vendor's runtime, so each child loads what is installed now.
Between the two stands a keeper, which tells how its child ended, and ends it once our side hangs up or dies.
"""

import contextlib
import ctypes
import mmap
import os
import select
import signal
import socket
import struct
import subprocess
import threading
from collections.abc import Mapping, Sequence
from typing import IO

import psutil

# An idle agent should not hold the memory.
_IDLE_SECONDS = 120
_NUMBER = struct.Struct("i")


class Forked:
    """Our side of one child."""

    def __init__(self, line: socket.socket, pid: int) -> None:
        self._line = line
        self._status: int | None = None
        self.pid = pid

    def poll(self) -> int | None:
        """As Popen's."""
        if self._status is None and _is_readable(self._line, 0):
            self._status = _number_from(self._line, otherwise=-signal.SIGKILL)
        return self._status

    def end(self) -> None:
        """Returns once it has gone, so that what it held on a device is free."""
        with self._line, contextlib.suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)
            while self._line.recv(_NUMBER.size):
                pass


class Nursery:
    """Starts its process when it is needed, and anew when a child would start in other surroundings."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._surroundings: object = None

    def fork(self, pipe: int, output: IO[bytes], environment: Mapping[str, str]) -> Forked | None:
        """None if the nursery cannot start."""
        surroundings = dict(environment), os.stat(".").st_ino  # noqa: PTH116 (a removed folder has no path)
        with self._lock:
            if self._surroundings == surroundings and (child := self._ask(pipe, output)):
                return child
            self.close()
            ours, theirs = socket.socketpair()
            with theirs:
                process = subprocess.Popen(
                    self._command,
                    stdin=theirs.fileno(),
                    stdout=output,
                    stderr=output,
                    env=environment,
                    start_new_session=True,
                )
            self._running, self._surroundings = (process, ours), surroundings
            return self._ask(pipe, output)

    def close(self) -> None:
        """Its children live on."""
        if self._running:
            process, requests = self._running
            requests.close()
            process.kill()
            process.wait()
        self._running = self._surroundings = None

    def _ask(self, pipe: int, output: IO[bytes]) -> Forked | None:
        assert self._running
        line, keepers_end = socket.socketpair()
        with keepers_end, contextlib.suppress(ConnectionError):
            socket.send_fds(self._running[1], [b"."], [pipe, output.fileno(), keepers_end.fileno()])
        if pid := _number_from(line, otherwise=0):
            return Forked(line, pid)
        line.close()
        return None


def _is_readable(connection: socket.socket, seconds: float) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(seconds * 1000))


def _number_from(line: socket.socket, otherwise: int) -> int:
    received = line.recv(_NUMBER.size, socket.MSG_WAITALL)
    return _NUMBER.unpack(received)[0] if received else otherwise


def await_birth() -> int:
    """The nursery's side. It returns only in a child, with that child's pipe."""
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Keepers then leave no zombies.
    code_in_use = _mostly_resident_libraries()
    while _is_readable(requests, _IDLE_SECONDS) and (handles := socket.recv_fds(requests, 1, 3)[1]):
        if os.fork() == 0:
            requests.close()
            pipe = _fork_and_keep(*handles)
            # A fork maps libraries anew as they are used, which would count as the model's memory.
            for start, end in code_in_use:
                _touch(start, end)
            return pipe
        for handle in handles:
            os.close(handle)
    os._exit(0)


def _mostly_resident_libraries() -> list[tuple[int, int]]:
    maps = psutil.Process().memory_maps(grouped=False)
    ranges = [
        x.addr.partition("-") for x in maps if x.path.startswith("/") and x.perms[0] == "r" and x.rss > x.size / 2
    ]
    return [(int(start, 16), int(end, 16)) for start, _, end in ranges]


def _touch(start: int, end: int) -> bytes:
    """Reads a byte of each page."""
    return bytes(memoryview((ctypes.c_char * (end - start)).from_address(start)).cast("B")[:: mmap.PAGESIZE])


def _fork_and_keep(pipe: int, output: int, line_handle: int) -> int:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    line = socket.socket(fileno=line_handle)
    child = os.fork()
    if child == 0:
        line.close()
        os.setsid()
        for stream in (1, 2):
            os.dup2(output, stream)
        os.close(output)
        return pipe
    os.close(pipe)
    with contextlib.suppress(OSError):
        line.sendall(_NUMBER.pack(child))
        threading.Thread(target=_tell_ending, args=(child, line), daemon=True).start()
        line.recv(1)
    os.kill(child, signal.SIGKILL)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)
    os.waitpid(child, 0)
    os._exit(0)


def _tell_ending(child: int, line: socket.socket) -> None:
    """It stays a zombie, so that no other process gets its id before its group is killed."""
    with contextlib.suppress(OSError):
        ending = os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        assert ending
        line.sendall(_NUMBER.pack(ending.si_status if ending.si_code == os.CLD_EXITED else -ending.si_status))

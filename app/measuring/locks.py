"""Lets measurements on one machine overlap, unless they share a board, a card or the machine's own cores.

The locks are files in the temporary folder, so they hold across users and end with their process.
"""

import contextlib
import hashlib
import socket
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import filelock

from app.backends.compiler import Compiler
from app.backends.interface import BaseBackend

_POLL_SECONDS = 0.02
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Claim(NamedTuple):
    # Empty for this machine's cores.
    resource: str = ""
    # Work that only needs the resource, and does not time it, can go on side by side.
    is_shared: bool = False


TIMING_THE_CORES = Claim()
USING_THE_CORES = Claim(is_shared=True)


def claims_of(backend: BaseBackend, host: str | None) -> list[Claim]:
    """The cores always come last, so that two measurements never wait for each other."""
    hardware = backend.hardware
    if isinstance(backend, Compiler):
        return [USING_THE_CORES]
    if backend.is_local:
        # An accelerator that is no card shares its chip's memory and power with the cores.
        if hardware.pci_bus_id is None or hardware.is_software:
            return [TIMING_THE_CORES]
        # Libraries differ in letter case, and in how many zeros they put first.
        return [Claim(f"card {hardware.pci_bus_id.lower().lstrip('0')}"), USING_THE_CORES]
    if backend.link is None:
        # A command may well run here. Only its user can say that it does not.
        is_elsewhere = host not in (None, socket.gethostname())
        return [Claim(f"host {host}")] if is_elsewhere else [TIMING_THE_CORES]
    if backend.board == _own_boot_id() or backend.link.target.startswith("emulator-"):
        return [TIMING_THE_CORES]
    return [*([Claim(f"host {host}")] if host else []), Claim(f"board {backend.board}")]


def _own_boot_id() -> str | None:
    return _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else None


class Locks(contextlib.ExitStack):
    """Holds what it has taken until it is left."""

    def take(self, claims: Sequence[Claim]) -> Iterator[None]:
        """Yields again and again while it waits."""
        for claim in claims:
            suffix = "-" + hashlib.sha256(claim.resource.encode()).hexdigest()[:16] if claim.resource else ""
            held = self.enter_context(_opened(f"muster-measuring{suffix}.lock"))
            # Whoever waits holds the queue. Otherwise shared claims could overlap for ever, and starve the other kind.
            with _opened(f"muster-measuring{suffix}.queue") as queue:
                for file, is_shared in ((queue, False), (held, claim.is_shared)):
                    while not _try_lock(file, is_shared):
                        time.sleep(_POLL_SECONDS)
                        yield


def _opened(name: str) -> BinaryIO:
    path = Path(tempfile.gettempdir()) / name
    with contextlib.suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o644)
    # `FileLock` would open the file for writing, which another user may not. Reading is enough to lock it.
    return path.open("rb")


def _try_lock(file: BinaryIO, is_shared: bool) -> bool:
    if not is_shared or sys.platform == "win32":  # There every claim is exclusive.
        return filelock.lock_descriptor(file.fileno(), blocking=False)
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

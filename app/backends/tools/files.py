"""The files that Muster keeps on a device."""

import contextlib
import hashlib
import re
import secrets
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from app.backends.tools.links import CONNECT_SECONDS, RemoteShell
from app.base.units import size
from app.errors import DeviceOffline, Malformed, RunFailed
from app.schemas.agents import Task

_FILES_KEPT = 16
_MAX_FETCHED_BYTES = 2**26


class RemoteFiles:
    """Models, by digest, and for a moment a run's inputs and outputs."""

    def __init__(self, link: RemoteShell, parent: str, seconds: float) -> None:
        self._link = link
        # A folder of our own, as old files are removed from it. No path may start with a dash.
        folder = PurePosixPath(parent, "muster-models")
        self._folder = str(folder) if folder.is_absolute() else f"./{folder}"
        self._seconds = seconds
        self._provided: set[str] = set()

    def path_of(self, task: Task) -> str:
        return f"{self._folder}/{task.digest}.{task.format}"

    def provide(self, local: Path, task: Task) -> None:
        """Copies the file unless the device holds it intact. Raises Malformed if the device does not take it."""
        if task.digest not in self._provided:
            self._copy_unless_there(local, task)
            self._provided.add(task.digest)

    def _copy_unless_there(self, local: Path, task: Task) -> None:
        path = shlex.quote(self.path_of(task))
        if task.digest in self._shell(f"test -f {path} && touch {path} && sha256sum < {path}"):
            return
        # Another agent may be running the same file, so it appears whole or not at all.
        partial = f"{self.path_of(task)}.{secrets.token_hex(4)}"
        complaints = [self._make_room(), self._link.send(local, partial, self._seconds).last_words]
        if task.digest not in self._shell(f"mv {shlex.quote(partial)} {path} && sha256sum < {path}"):
            said = " ".join(filter(None, complaints))
            raise Malformed(
                f"The file could not be copied to {self._folder} on {self._link.target}. "
                f"Free some space there, or set the option 'folder'. {said}".strip()
            )

    @contextlib.contextmanager
    def temporary(self, task: Task) -> Iterator[str]:
        """Yields a prefix for paths, whose files are then removed. What a killed run leaves ages out as models do."""
        prefix = f"{self.path_of(task)}.{secrets.token_hex(4)}."
        try:
            yield prefix
        finally:
            with contextlib.suppress(DeviceOffline):
                self._link.shell(f"rm -f {shlex.quote(prefix)}*", 2 * CONNECT_SECONDS)

    def write(self, path: str, content: bytes) -> None:
        # On Windows, a temporary file that is open cannot be opened again.
        with tempfile.TemporaryDirectory() as folder:
            local = Path(folder, "input")
            local.write_bytes(content)
            ended = self._link.send(local, path, self._seconds)
        if ended.status != 0:
            raise RunFailed(f"An input could not be copied to {self._link.target}. {ended.last_words}".strip())

    def read(self, path: str) -> bytes | None:
        """Returns None if there is no such file."""
        said = self._shell(f"wc -c < {shlex.quote(path)} && sha256sum < {shlex.quote(path)}")
        if not (found := re.match(r"\s*(\d+)\s+([0-9a-f]{64})", said)):
            return None
        length, digest = int(found[1]), found[2]
        if length > _MAX_FETCHED_BYTES:
            raise RunFailed(f"The program wrote {size(length)}, and at most {size(_MAX_FETCHED_BYTES)} is fetched.")
        content = self._link.fetch(path, length, self._seconds)
        if hashlib.sha256(content).hexdigest() != digest:
            raise RunFailed(f"The program's file did not arrive whole from {self._link.target}.")
        return content

    def _make_room(self) -> str:
        folder = shlex.quote(self._folder)
        least_recent = f"ls -t | grep -E '^[0-9a-f]{{64}}[.][a-z0-9.]+$' | tail -n +{_FILES_KEPT}"
        return self._link.shell(
            f"mkdir -p {folder} && cd {folder} && rm -f $({least_recent})", self._seconds
        ).last_words

    def _shell(self, script: str) -> str:
        return self._link.shell(script, self._seconds).output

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
from app.base.manifest import Manifest
from app.base.transfers import ALWAYS_HASHED_BYTES
from app.base.units import size
from app.errors import DeviceOffline, Malformed, RunFailed
from app.schemas.agents import Task

_FILES_KEPT = 16
_MAX_FETCHED_BYTES = 2**26
_FREE_KIB = re.compile(r"(\d+)\s+\d+%")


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
        return f"{self._home_of(task)}/model/{task.main}" if task.main else self._home_of(task)

    def _home_of(self, task: Task) -> str:
        """The file, or the folder with its parts."""
        return f"{self._folder}/{task.digest}.{task.format}"

    def provide(self, local: Path, task: Task) -> None:
        """Copies what the device does not hold intact. Raises Malformed if the device does not take it."""
        if task.digest in self._provided:
            return
        if manifest := Manifest.around(local):
            self._provide_parts(local.parent, manifest, self._home_of(task))
        elif not self._holds(self._home_of(task), task.digest, local.stat().st_size):
            self._make_room()
            self._copy(local, self._home_of(task), task.digest)
        self._provided.add(task.digest)

    def _provide_parts(self, local_folder: Path, manifest: Manifest, home: str) -> None:
        """Beside a model's folder, a link by digest leads to each part. The next model finds unchanged ones there."""
        self._shell(f"mkdir -p {shlex.quote(home)} && touch {shlex.quote(home)}")
        self._make_room()
        for part in manifest.parts:
            path = f"{home}/model/{part.path}"
            if self._holds(path, part.digest, part.bytes):
                continue
            quoted, link = shlex.quote(path), shlex.quote(f"{home}/{part.digest}")
            draft = shlex.quote(f"{home}/{secrets.token_hex(4)}")
            # Android forbids hard links.
            self._shell(
                f"mkdir -p {shlex.quote(str(PurePosixPath(path).parent))}; rm -f {quoted}; "
                f"for link in {shlex.quote(self._folder)}/*/{part.digest}; do "
                'old="${link%/*}/$(readlink "$link")"; test -f "$old" && '
                f'{{ ln "$old" {draft} || cp "$old" {draft}; }} && mv {draft} {quoted} && break; done; rm -f {draft}'
            )
            if not self._holds(path, part.digest, part.bytes):
                self._copy(local_folder / part.path, path, part.digest)
            self._shell(f"ln -sf {shlex.quote(f'model/{part.path}')} {link}")

    def _holds(self, path: str, digest: str, nbytes: int) -> bool:
        """A large file was hashed as it arrived, and after that its size must do."""
        quoted = shlex.quote(path)
        by_size = f'test -n "$(find {quoted} -size {nbytes}c)" && echo {digest}'
        proof = by_size if nbytes > ALWAYS_HASHED_BYTES else f"sha256sum < {quoted}"
        return digest in self._shell(f"test -f {quoted} && touch {quoted} && {proof}").split()

    def _copy(self, local: Path, path: str, digest: str) -> None:
        self._require_room(local.stat().st_size)
        # Another agent may be running the same file, so it appears whole or not at all.
        partial = f"{self._folder}/{digest}.{secrets.token_hex(4)}"
        sent = self._link.send(local, partial, self._seconds)
        quoted = shlex.quote(partial)
        moved = f"sha256sum < {quoted} | grep -q {digest} && mv {quoted} {shlex.quote(path)} && echo {digest}"
        ended = self._link.shell(f"{moved}; rm -f {quoted}", self._seconds)
        if digest not in ended.output.split():
            raise self._not_copied(sent.last_words or ended.last_words)

    def _require_room(self, nbytes: int) -> None:
        if nbytes <= ALWAYS_HASHED_BYTES:
            return
        found = _FREE_KIB.search(self._shell(f"df -Pk {shlex.quote(self._folder)}"))
        if found and (free := int(found[1]) * 1024) < nbytes:
            raise self._not_copied(f"It has {size(nbytes)}, and {size(free)} is free.")

    def _not_copied(self, cause: str) -> Malformed:
        return Malformed(
            f"The file could not be copied to {self._folder} on {self._link.target}. "
            f"Free some space there, or set the option 'folder'. {cause}".strip()
        )

    @contextlib.contextmanager
    def temporary(self, task: Task) -> Iterator[str]:
        """Yields a prefix for paths, whose files are then removed. What a killed run leaves ages out as models do."""
        prefix = f"{self._home_of(task)}.{secrets.token_hex(4)}."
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

    def _make_room(self) -> None:
        folder = shlex.quote(self._folder)
        least_recent = f"ls -t | grep -E '^[0-9a-f]{{64}}[.][a-z0-9.]+$' | tail -n +{_FILES_KEPT}"
        script = f"mkdir -p {folder} && cd {folder} && {{ rm -rf $({least_recent}); true; }}"
        ended = self._link.shell(script, self._seconds)
        if ended.status:
            raise self._not_copied(ended.last_words)

    def _shell(self, script: str) -> str:
        return self._link.shell(script, self._seconds).output

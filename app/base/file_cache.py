"""The model files that this machine has downloaded or was sent, by digest."""

import contextlib
import errno
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

import psutil

from app.base.manifest import MANIFEST_FILE, PARTS_FOLDER, Manifest
from app.base.transfers import ALWAYS_HASHED_BYTES, RESUMABLE_SECONDS, PartialFile, digest_of
from app.base.units import size
from app.errors import Malformed

# A manifest's parts are kept under this, in place of a format.
PART = "part"
# A file gets this as its time of change once it has matched its digest, so any later write shows.
_VERIFIED_TIME = 1_000_000_000


class PrivateFolder:
    """It lasts as long as this object. What a killed process left is removed when the next one is made."""

    def __init__(self, parent: Path | None) -> None:
        if parent:
            parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path = Path(tempfile.mkdtemp(prefix=f"muster-model-{os.getpid()}-", dir=parent))
        self.remove = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        _remove_those_of_dead_processes(self.path.parent)


class PrivateFile:
    """A model in a folder of its own. `path` is what a back end is given."""

    def __init__(self, folder: PrivateFolder, path: Path) -> None:
        self.path = path
        self._folder = folder

    def close(self) -> None:
        self._folder.remove()


def _remove_those_of_dead_processes(scratch: Path) -> None:
    for folder in scratch.glob("muster-model-*-*"):
        pid = folder.name.split("-")[2]
        if pid.isdecimal() and not psutil.pid_exists(int(pid)):
            shutil.rmtree(folder, ignore_errors=True)


class FileCache:
    """Keeps the most recently used files up to a total size. Agents and workers may share the folder.

    `beside` has the digests of files that are needed too, and so stay however large they are.
    """

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder = folder
        self._unfinished = folder / "unfinished"
        self._max_bytes = max_bytes

    def find(self, digest: str, file_format: str) -> Path | None:
        path = self._path(digest, file_format)
        if not _is_intact(path, digest):
            return None
        _note_use(path)
        return path

    def has(self, digest: str, file_format: str) -> bool:
        """It is not checked."""
        return self._path(digest, file_format).exists()

    def is_damaged(self, digest: str, file_format: str) -> bool:
        path = self._path(digest, file_format)
        return not _is_intact(path, digest) and path.exists()

    def received_bytes(self, digest: str) -> int:
        """Of a file whose transfer was cut."""
        return PartialFile(self._unfinished, digest).received_bytes

    def fetch(
        self, digest: str, file_format: str, download: Callable[[int], Iterable[bytes]], beside: Collection[str] = ()
    ) -> Path:
        """`download` gives the file from an offset on."""
        try:
            return self.find(digest, file_format) or self._download(digest, file_format, download, beside)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
        self._evict(0, beside)
        return self._download(digest, file_format, download, beside)

    def _download(
        self, digest: str, file_format: str, download: Callable[[int], Iterable[bytes]], beside: Collection[str]
    ) -> Path:
        partial = self._partial(digest)
        with partial.locked(waits=True):
            if fetched_meanwhile := self.find(digest, file_format):
                return fetched_meanwhile
            # What an earlier try left may be wrong, and then all is fetched.
            for offset in dict.fromkeys([partial.received_bytes, 0]):
                _write(partial, offset, download(offset))
                if partial.verify():
                    return self._keep(partial, file_format, beside)
        raise _mismatch()

    def receive(
        self, digest: str, file_format: str, offset: int, piece: memoryview, is_last: bool, beside: Collection[str]
    ) -> None:
        """For a file that is sent here. A piece that does not follow on from the others is passed over."""
        partial = self._partial(digest)
        with partial.locked(waits=True):
            if offset != partial.received_bytes:
                return
            _write(partial, offset, [piece])
            if is_last:
                if not partial.verify():
                    raise _mismatch()
                self._keep(partial, file_format, beside)

    def make_room(self, sizes: Mapping[str, int], beside: Collection[str]) -> None:
        """`sizes` is by digest. Raises OSError unless those that are not here yet will fit on the disk."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        here = {path.stem for path in self._folder.iterdir()}
        wanted = sum(nbytes - self.received_bytes(digest) for digest, nbytes in sizes.items() if digest not in here)
        free = shutil.disk_usage(self._folder).free
        if wanted <= free:
            return
        needed = {*sizes, *beside}
        spare = sum(status.st_size for path, status in self._files() if path.stem not in needed)
        if wanted > free + spare:
            detail = (
                f"The model needs {size(wanted)} more on disk, and {self._folder} has room for {size(free + spare)}"
            )
            raise OSError(errno.ENOSPC, detail)
        self._evict(0, needed)

    def laid_out(self, manifest: Manifest) -> PrivateFile:
        """The fetched parts under their own names. They are hard links, as runtimes refuse other links."""
        return self._lay_out(manifest, PrivateFolder(self._folder), os.link)

    def private_copy(self, digest: str, file_format: str, scratch: Path | None) -> PrivateFile:
        """For a process that keeps a model open. Runtimes map their files, so a change to one would reach it."""
        folder = PrivateFolder(scratch)
        copy = folder.path / f"model.{file_format}"
        _copy_if_intact(self._path(digest, file_format), copy)
        if manifest := Manifest.in_file(copy):
            return self._lay_out(manifest, folder, _copy_if_intact)
        return PrivateFile(folder, copy)

    def _lay_out(self, manifest: Manifest, folder: PrivateFolder, place: Callable[[Path, Path], None]) -> PrivateFile:
        (folder.path / MANIFEST_FILE).write_bytes(manifest.encode())
        for part in manifest.parts:
            target = folder.path / PARTS_FOLDER / part.path
            target.parent.mkdir(parents=True, exist_ok=True)
            place(self._path(part.digest, PART), target)
        return PrivateFile(folder, folder.path / PARTS_FOLDER / manifest.main)

    def _partial(self, digest: str) -> PartialFile:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._unfinished.mkdir(exist_ok=True)
        return PartialFile(self._unfinished, digest)

    def _keep(self, partial: PartialFile, file_format: str, beside: Collection[str]) -> Path:
        _note_use(partial.path)
        path = partial.path.replace(self._path(partial.digest, file_format))
        self._evict(self._max_bytes, {partial.digest, *beside})
        return path

    def _path(self, digest: str, file_format: str) -> Path:
        """The file's suffix is its format, since some runtimes go by that."""
        return self._folder / f"{digest}.{file_format}"

    def _files(self) -> list[tuple[Path, os.stat_result]]:
        files = []
        for path in filter(Path.is_file, self._folder.iterdir()):
            with contextlib.suppress(FileNotFoundError):  # Another process may remove one at the same time.
                files.append((path, path.stat()))
        return files

    def _evict(self, max_bytes: int, needed: Collection[str]) -> None:
        total_bytes = 0
        for path, status in sorted(self._files(), key=lambda x: (x[0].stem not in needed, -x[1].st_atime)):
            total_bytes += status.st_size
            if total_bytes > max_bytes and path.stem not in needed:
                path.unlink(missing_ok=True)
        _remove_those_of_dead_processes(self._folder)
        for path in self._unfinished.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - RESUMABLE_SECONDS:
                    path.unlink()


def _write(partial: PartialFile, offset: int, pieces: Iterable[bytes | memoryview]) -> None:
    try:
        with partial.open_at(offset) as file:
            file.writelines(pieces)
    except OSError:
        partial.path.unlink(missing_ok=True)  # It must not keep the disk full.
        raise


def _mismatch() -> Malformed:
    return Malformed("The file that the server sent does not match its digest. Store the model again.")


def _note_use(verified: Path) -> None:
    os.utime(verified, (time.time(), _VERIFIED_TIME))


def _is_intact(path: Path, digest: str) -> bool:
    try:
        status = path.stat()
    except FileNotFoundError:
        return False
    is_trusted = status.st_size > ALWAYS_HASHED_BYTES and status.st_mtime == _VERIFIED_TIME
    return is_trusted or digest_of(path) == digest


def _copy_if_intact(source: Path, target: Path) -> None:
    """Raises FileNotFoundError if the cached file is missing or damaged."""
    shutil.copyfile(source, target)
    target.chmod(0o400)
    if digest_of(target) != source.stem:
        source.unlink()
        raise FileNotFoundError(source)
    os.utime(source, (time.time(), source.stat().st_mtime))

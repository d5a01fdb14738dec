"""The files in which Linux shows its sensors, on this machine or on a device that a remote shell reaches."""

import contextlib
import glob
import shlex
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from app.backends.tools.links import CONNECT_SECONDS, RemoteShell
from app.measuring.sensors.interface import SensorFault

Lines = Generator[list[str], None, None]

_LONGEST_LINE = 200
# A file that a script rewrites is empty for a moment.
_MOST_FAILED_READS = 5
# Each look starts `sleep` on the device, which takes energy itself.
_SHORTEST_REMOTE_PAUSE_SECONDS = 0.1
_MARK = "muster-read"


class Survey(dict[str, str]):
    """By path, each file's first line. It is empty for a file that cannot be read."""

    def matching(self, pattern: str) -> dict[str, str]:
        return {path: text for path, text in sorted(self.items()) if fnmatchcase(path, pattern)}


def beside(path: str, name: str) -> str:
    folder, slash, _ = path.rpartition("/")
    return folder + slash + name


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


class SensorFiles(ABC):
    @abstractmethod
    def survey(self, *patterns: str) -> Survey:
        """A pattern may hold stars."""

    @abstractmethod
    def _look_repeatedly(self, paths: Sequence[str], pause_seconds: float) -> Lines: ...

    def watch(self, paths: Sequence[str], pause_seconds: float) -> Lines:
        """Yields the files' first lines again and again."""
        failures = 0
        with contextlib.closing(self._look_repeatedly(paths, pause_seconds)) as looks:
            for lines in looks:
                failures = 0 if all(lines) else failures + 1
                if failures > _MOST_FAILED_READS:
                    raise SensorFault(f"{paths[lines.index('')]} cannot be read. Let the agent's user read it.")
                if not failures:
                    yield lines


def number_in(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise SensorFault(f"Its file holds '{text}', which is no whole number.") from None


class LocalFiles(SensorFiles):
    def survey(self, *patterns: str) -> Survey:
        escaped = ("*".join(map(glob.escape, pattern.split("*"))) for pattern in patterns)
        return Survey({path: _first_line(path) for pattern in escaped for path in glob.glob(pattern)})  # noqa: PTH207

    def _look_repeatedly(self, paths: Sequence[str], pause_seconds: float) -> Lines:
        while True:
            yield list(map(_first_line, paths))
            time.sleep(pause_seconds)


def _first_line(path: str) -> str:
    try:
        with Path(path).open(errors="replace") as file:
            return file.readline(_LONGEST_LINE).strip()
    except OSError:
        return ""


class FilesOverShell(SensorFiles):
    def __init__(self, link: RemoteShell) -> None:
        self._link = link

    def survey(self, *patterns: str) -> Survey:
        words = " ".join("*".join(map(shlex.quote, pattern.split("*"))) for pattern in patterns)
        script = (
            f"exec 2>/dev/null; for f in {words}; do "
            f'test -e "$f" || continue; v=; read -r v < "$f"; printf \'{_MARK}\\t%s\\t%s\\n\' "$f" "$v"; done'
        )
        rows = (line.split("\t", 2) for line in self._link.shell(script, 3 * CONNECT_SECONDS).output.splitlines())
        return Survey({row[1]: row[2].strip() for row in rows if row[0] == _MARK and len(row) == 3})

    def _look_repeatedly(self, paths: Sequence[str], pause_seconds: float) -> Lines:
        """One connection serves every look, as a login would cost the device more than an inference."""
        script = (
            f"exec 2>/dev/null; while :; do line={_MARK}; "
            f'for f in {shlex.join(paths)}; do v=; read -r v < "$f"; line="$line|$v"; done; echo "$line"; '
            f"sleep {max(pause_seconds, _SHORTEST_REMOTE_PAUSE_SECONDS):g} || sleep 1; done"
        )
        with self._link.streaming(script) as output:
            for line in output:
                mark, *lines = line.strip().split("|", len(paths))
                if mark == _MARK and len(lines) == len(paths):
                    yield lines
        raise SensorFault(f"The connection to {self._link.target} was lost.")

"""A program on a phone or a board: the way there, the files kept there, and what the device says of itself."""

import hashlib
import shlex
from collections.abc import Collection, Sequence

from app.backends.cores import ALL_CORES, cores_in, cores_text, sets_by_speed
from app.backends.interface import MAX_TEXT_LENGTH, BackendConfig
from app.backends.tools import options
from app.backends.tools.files import RemoteFiles
from app.backends.tools.links import Adb, RemoteShell, Ssh
from app.backends.tools.process import Ended
from app.backends.tools.system import describe
from app.errors import Invalid

_LINKS: dict[str, type[RemoteShell]] = {"ssh": Ssh, "adb": Adb}


class RemoteProgram:
    def __init__(self, config: BackendConfig, own_options: Sequence[str], traces: Collection[str] = ()) -> None:
        """`traces` are texts to look for in the program's file."""
        link_class = _LINKS[config.family]
        options.refuse_unknown(config, ("target", *own_options, "folder", *link_class.own_options))
        self.path = tool_path(config)
        self.link = link_class(config)
        self._seconds = config.time_limit_seconds
        folder = _from_home(config.options.get("folder") or link_class.default_folder)
        self.files = RemoteFiles(self.link, folder, self._seconds)
        self.system = describe(self.link, self.path, traces)
        self.pinning = self._taskset(config.cores) if config.cores else []
        self.machine = self.link.target.rpartition("@")[2]
        self.board = self.system.boot_id or self.machine

    @property
    def offered_cores(self) -> list[str]:
        return [ALL_CORES, *(sets_by_speed(self.system.clock_by_core) if self.system.has_taskset else ())]

    def run(self, arguments: Sequence[str], environment: Sequence[str] = ()) -> Ended:
        """The device's shell reads `environment` as it is."""
        return self.link.shell(" ".join([*environment, shlex.join([*self.pinning, *arguments])]), self._seconds)

    def _taskset(self, cores: str) -> list[str]:
        if not self.system.has_taskset:
            raise Invalid(f"The option 'cores' needs taskset on {self.link.target}. Install util-linux there.")
        if self.system.cores and not cores_in(cores) <= self.system.cores:
            has = cores_text(self.system.cores)
            raise Invalid(f"The option 'cores' names {cores}, and a login on {self.link.target} may use {has}.")
        # Android's takes only a mask, without 0x.
        return ["taskset", f"{sum(1 << core for core in cores_in(cores)):x}"]


def tool_path(config: BackendConfig) -> str:
    return _from_home(options.required(config, "tool", "/data/local/tmp/benchmark_model"))


def _from_home(path: str) -> str:
    """Paths are quoted, so the device would not expand a tilde. A login starts in the home folder."""
    return "./" + path.removeprefix("~/") if path.startswith("~/") else path


def shortened(driver_version: str) -> str:
    """Ends a long version with its digest, so that a change in the part that is cut off still shows."""
    if len(driver_version) <= MAX_TEXT_LENGTH:
        return driver_version
    ending = "... " + hashlib.sha256(driver_version.encode()).hexdigest()[:8]
    return driver_version[: MAX_TEXT_LENGTH - len(ending)] + ending

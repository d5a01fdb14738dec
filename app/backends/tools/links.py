"""Ways to a device's shell."""

import contextlib
import re
import shlex
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, ClassVar

from app.backends.interface import BackendConfig
from app.backends.tools import options, process
from app.errors import DeviceOffline, Invalid

CONNECT_SECONDS = 10
# A device goes on computing when its client is killed. So this ends the script's process group once its input closes.
# Dropbear gives a command no group of its own, so there `end` follows the script's descendants instead.
# The status is printed, because the client's own cannot tell a script that failed from a device that was lost.
_SUPERVISED = """exec 3<&0
end() {{
  kill -STOP $1
  for child in $(grep -l "^PPid:.$1\\$" /proc/[0-9]*/status | cut -d / -f 3); do end $child; done
  kill -9 $1
}}
echo muster-began
({script}) </dev/null 2>&1 3<&- &
job=$!
(read -r line <&3; kill -9 -$$; end $job) >/dev/null 2>&1 &
wait $job
printf '\\nmuster-status=%s\\n' $?
kill -9 $! -$$ 2>/dev/null"""
_BANNER_BYTES = 2**16
_STATUS = re.compile(r"\nmuster-status=(\d+)\n")


class RemoteShell(ABC):
    # Its program on this machine, and the Debian package that has it.
    client: ClassVar[str]
    package: ClassVar[str]
    own_options: ClassVar[tuple[str, ...]] = ()
    example_target: ClassVar[str]
    # Where files may be kept on the device.
    default_folder: ClassVar[str]
    # What to do, by words in the client's message.
    advice: ClassVar[dict[str, str]]

    def __init__(self, config: BackendConfig) -> None:
        self.target = options.required(config, "target", self.example_target)
        if self.target.startswith("-"):
            raise Invalid(f"The option 'target' cannot start with a dash. It is like {self.example_target}.")
        if not shutil.which(self.client):
            raise Invalid(f"There is no `{self.client}` on this machine. On Debian, install {self.package}.")

    def shell(self, script: str, seconds: float) -> process.Ended:
        """Runs the script in the device's `sh`. Raises DeviceOffline unless it ended there or reached a limit."""
        ended = process.run(self._supervised(script), seconds, stdin=subprocess.PIPE)
        # What comes before is a login's banner, or the client's own words.
        _, began, output = ended.output.partition("muster-began\n")
        if statuses := list(_STATUS.finditer(output)):
            return process.Ended(int(statuses[-1][1]), output[: statuses[-1].start()])
        if began and ended.status is None:
            return process.Ended(None, output, ended.timed_out)
        cause = "The connection was lost." if began else self._cause_of(ended)
        raise DeviceOffline(f"{self.client} cannot reach {self.target}. {cause}")

    @contextlib.contextmanager
    def streaming(self, script: str) -> Iterator[IO[str]]:
        """Yields the output of a script that goes on until the block is left."""
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(self._supervised(script), **pipes, text=True, errors="replace") as client:
            try:
                assert client.stdout
                yield client.stdout
            finally:
                client.kill()

    def _supervised(self, script: str) -> list[str]:
        return self._shell_arguments("exec sh -c " + shlex.quote(_SUPERVISED.format(script=script)))

    def require_device(self) -> None:
        """Raises DeviceOffline if the device is gone. Call it after a failure that a lost connection could explain."""
        self.shell("true", 2 * CONNECT_SECONDS)

    def fetch(self, remote: str, length: int, seconds: float) -> bytes:
        """Returns at most `length` bytes of the file, and fewer after a failure."""
        arguments = self._shell_arguments(f"echo muster-began; cat {shlex.quote(remote)}")
        _, output = process.capture(arguments, seconds, _BANNER_BYTES + length)
        return output.partition(b"muster-began\n")[2][:length]

    def _cause_of(self, ended: process.Ended) -> str:
        said = ended.last_words or "It does not answer."
        advice = next((advice for words, advice in self.advice.items() if words in ended.output), None)
        return f"{advice} {self.client} said: {said}" if advice else said

    @abstractmethod
    def send(self, local: Path, remote: str, seconds: float) -> process.Ended: ...

    @abstractmethod
    def _shell_arguments(self, command: str) -> list[str]: ...


class Ssh(RemoteShell):
    client = "ssh"
    package = "openssh-client"
    own_options = ("port", "identity", "config")
    example_target = "pi@board.lab"
    default_folder = ".cache"
    advice = {
        "Host key verification failed": "Log in once by hand as the agent's user, and check the host's key.",
        "Permission denied (": "Add the agent's public key to authorized_keys on the device.",
    }

    def __init__(self, config: BackendConfig) -> None:
        super().__init__(config)
        port = config.options.get("port", "22")
        if not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 2**16):
            raise Invalid(f"The option 'port' must be a whole number from 1 to 65535, not '{port}'.")
        self._flags = ["-T", "-oBatchMode=yes", f"-oConnectTimeout={CONNECT_SECONDS}", "-oServerAliveInterval=5"]
        if "port" in config.options:
            self._flags += ["-p", port]
        for key, flag in (("identity", "-i"), ("config", "-F")):
            if key in config.options:
                self._flags += [flag, _existing_file(key, config.options[key])]

    def send(self, local: Path, remote: str, seconds: float) -> process.Ended:
        """Small boards often have neither scp nor sftp."""
        with local.open("rb") as content:
            return process.run(self._shell_arguments(f"cat > {shlex.quote(remote)}"), seconds, stdin=content)

    def _shell_arguments(self, command: str) -> list[str]:
        return ["ssh", *self._flags, "--", self.target, command]


class Adb(RemoteShell):
    client = "adb"
    package = "adb"
    example_target = "SERIAL"
    default_folder = "/data/local/tmp"
    advice = {
        "unauthorized": (
            "Unlock the phone, tick 'Always allow from this computer' and allow USB debugging. If it does not ask, "
            "revoke the USB debugging authorizations in its developer options, and plug it in again."
        ),
        "permissions": "Install Android's udev rules, add the agent's user to plugdev, and plug the phone in again.",
        "not found": "Check the cable and that USB debugging is on. `adb devices` lists the targets.",
    }

    def __init__(self, config: BackendConfig) -> None:
        super().__init__(config)
        if re.fullmatch(r".+:[0-9]+", self.target):
            # adb forgets a device on the network once it has been away for a while.
            process.run(["adb", "connect", self.target], CONNECT_SECONDS)

    def send(self, local: Path, remote: str, seconds: float) -> process.Ended:
        return process.run(["adb", "-s", self.target, "push", str(local), remote], seconds)

    def _shell_arguments(self, command: str) -> list[str]:
        return ["adb", "-s", self.target, "shell", command]


def _existing_file(key: str, given: str) -> str:
    path = Path(given).expanduser()
    if not path.is_file():
        raise Invalid(f"The option '{key}' names {given}, which is no file on this machine.")
    return str(path)

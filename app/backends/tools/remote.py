"""The back ends `ssh` and `adb`: they copy the file to a device, and run a benchmark program there."""

import hashlib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from app.backends.cpu_names import name_in
from app.backends.interface import MAX_TEXT_LENGTH, BackendConfig, Hardware, Tool
from app.backends.tools import options
from app.backends.tools.files import RemoteFiles
from app.backends.tools.links import CONNECT_SECONDS, Adb, RemoteShell, Ssh
from app.backends.tools.outputs import layouts_of
from app.backends.tools.process import Ended, ToolOutput
from app.backends.tools.programs import Invocation, program_at
from app.errors import DeviceOffline, Invalid, Malformed, RunFailed
from app.fleet.device import DeviceType
from app.graph.ir import Array
from app.schemas.accuracy import FloatFormat
from app.schemas.agents import Task
from app.schemas.measurements import ErrorCode, Result

_LINKS: dict[str, type[RemoteShell]] = {"ssh": Ssh, "adb": Adb}
_OPTIONS = ("target", "tool", "delegate", "flags", "type", "folder", "driver")
# A launcher that pip wrote stays the same when its package is upgraded. The last lines find that package.
_QUESTIONS = """exec 2>/dev/null
echo "android=$(getprop ro.build.fingerprint)"
echo "phone=$(getprop ro.product.manufacturer) $(getprop ro.product.model)"
echo "linux=$(. /etc/os-release && echo $PRETTY_NAME $BUILD_ID)"
echo "kernel=$(uname -sr)"
echo "board=$(cat /proc/device-tree/model | tr -d '\\0')"
grep -E '^(model name|CPU implementer|CPU part)' /proc/cpuinfo
echo "architecture=$(uname -m)"
echo "hasher=$(command -v sha256sum)"
tool=$(command -v {tool}) && test -x "$tool" && echo "tool=$(sha256sum < "$tool")"
tool=$(readlink -f "$tool")
records=$(grep -lF "../bin/${{tool##*/}}," "${{tool%/*}}"/../lib*/python*/*-packages/*.dist-info/RECORD)
echo package=$(echo "$records" | sed 's|.*/\\(.*\\)[.]dist-info/RECORD|\\1|')
"""


class RemoteTool(Tool):
    link: RemoteShell

    def __init__(self, config: BackendConfig) -> None:
        link_class = _LINKS[config.family]
        options.refuse_unknown(config, (*_OPTIONS, *link_class.own_options))
        self._config = config
        self._tool = _from_home(options.required(config, "tool", "/data/local/tmp/benchmark_model"))
        self._program = program_at(self._tool)
        delegate_name = config.options.get("delegate", next(iter(self._program.delegates))).lower()
        self._delegate = self._program.delegate(delegate_name)
        self._flags = options.words("flags", config.options.get("flags", ""))
        device_type = options.chosen_type(config, self._delegate.device_type)

        self.link = link_class(config)
        folder = _from_home(config.options.get("folder") or link_class.default_folder)
        self._files = RemoteFiles(self.link, folder, config.time_limit_seconds)
        system = describe(self.link, self._tool)
        parts = [
            system.build,
            f"{self._program.name} {system.tool_digest[:8]}",
            *filter(None, [system.package, config.options.get("driver")]),
            f"delegate={delegate_name}",
            f"threads={config.threads}",
            *self._flags,
        ]
        self.name = config.family
        self.formats = self._program.formats
        self.machine = self.link.target.rpartition("@")[2]
        self.hardware = Hardware(device_type, system.product, _shortened(", ".join(parts)))
        self.can_pace = self._program.rate_flag is not None
        self.precision = _precision(device_type, self._flags)

    def benchmark(self, path: Path, task: Task) -> Result:
        arguments = self._timing_arguments(path, task)
        try:
            self._files.provide(path, task)
        except Malformed as error:
            return Result.failure(ErrorCode.NOT_DOWNLOADED, error.detail)
        pacing = [f"{self._program.rate_flag}={task.rate:g}"] if task.rate and self.can_pace else []
        ended = self._run([*self._newer_flags, *pacing, *arguments])
        if ended.timed_out:
            self.link.require_device()
        is_untyped = self.hardware.type == DeviceType.OTHER and self._delegate.device_type != DeviceType.CPU
        return ToolOutput(ended, path, task).result(self._delegate.device_type if is_untyped else self.hardware.type)

    def outputs(self, path: Path, task: Task, inputs: Sequence[Array]) -> list[Array]:
        output_format = self._program.outputs
        if output_format is None:
            raise RunFailed(f"{self._program.name} writes none.")
        if unfit := [flag for flag in map(_flag_name, self._flags) if flag in output_format.unfit_flags]:
            raise RunFailed(f"With {unfit[0]}, the program's tensors may not be the file's.")
        if re.search("[,:]", self._files.path_of(task)):
            raise RunFailed("The program cannot read inputs from a 'folder' with a comma or a colon in its path.")
        layouts = layouts_of(path, task)
        with self._files.temporary(task) as prefix:
            input_paths, output_path = [f"{prefix}in{index}" for index in range(len(inputs))], f"{prefix}out"
            once = output_format.arguments(task, input_paths, output_path)
            for input_path, array in zip(input_paths, inputs, strict=True):
                self._files.write(input_path, array.tobytes())
            # Programs differ in what they make of a flag that is given twice.
            replaced = set(map(_flag_name, once))
            kept = [x for x in self._timing_arguments(path, task) if _flag_name(x) not in replaced]
            ended = self._run([*kept, *once])
            if ended.status != 0:
                how = "was stopped at a limit" if ended.status is None else f"ended with status {ended.status}"
                raise RunFailed(f"The run that writes them {how}. {ended.last_line}".strip())
            content = self._files.read(output_path)
        if content is None:
            raise RunFailed(f"This build of {self._program.name} wrote none. A newer one may.")
        return output_format.read(content, layouts)

    @cached_property
    def _newer_flags(self) -> list[str]:
        return self._program.newer_flags(self._flags, lambda: self._run(["--help"]).output)

    def _timing_arguments(self, path: Path, task: Task) -> list[str]:
        invocation = Invocation(task, path, self._files.path_of(task), self._config.threads)
        return [*self._flags, *self._delegate.arguments, *self._program.arguments(invocation)]

    def _run(self, arguments: Sequence[str]) -> Ended:
        command = " ".join([*self._program.environment, shlex.join([self._tool, *arguments])])
        return self.link.shell(command, self._config.time_limit_seconds)


def _flag_name(argument: str) -> str:
    return argument.partition("=")[0]


def _precision(device_type: str, flags: Sequence[str]) -> FloatFormat:
    """The programs do not say what they computed in, so this goes by flags such as `--xnnpack_force_fp16=true`."""
    switched_on = [_flag_name(flag) for flag in flags if not flag.endswith(("=false", "=0"))]
    if "--bf16" in switched_on:
        return FloatFormat.BFLOAT16
    if device_type != DeviceType.CPU or any("fp16" in name for name in switched_on):
        return FloatFormat.FLOAT16
    return FloatFormat.FLOAT32


def _from_home(path: str) -> str:
    """Paths are quoted, so the device would not expand a tilde. A login starts in the home folder."""
    return "./" + path.removeprefix("~/") if path.startswith("~/") else path


def _shortened(driver_version: str) -> str:
    """Ends a long version with its digest, so that a change in the part that is cut off still shows."""
    if len(driver_version) <= MAX_TEXT_LENGTH:
        return driver_version
    ending = "... " + hashlib.sha256(driver_version.encode()).hexdigest()[:8]
    return driver_version[: MAX_TEXT_LENGTH - len(ending)] + ending


@dataclass(frozen=True)
class RemoteSystem:
    product: str
    # Of the operating system, which holds the drivers.
    build: str
    tool_digest: str
    # The Python package that installed the tool, with its version.
    package: str | None


def describe(link: RemoteShell, tool: str) -> RemoteSystem:
    """Asks a device what it is. It may run Android or Linux, however it is reached."""
    ended = link.shell(_QUESTIONS.format(tool=shlex.quote(tool)), 3 * CONNECT_SECONDS)
    if ended.status is None:
        raise DeviceOffline(f"{link.target} has stopped answering.")
    pairs = (line.partition("=") for line in ended.output.splitlines())
    answers = {key: value.strip() for key, _, value in pairs if value.strip()}
    if "hasher" not in answers:
        raise Invalid(f"{link.target} has no sha256sum. Install coreutils or BusyBox there.")
    if "tool" not in answers:
        raise Invalid(
            f"{link.target} has no program {tool}. Copy it there, make it executable, "
            "and give its full path in the option 'tool'."
        )
    product = answers.get("phone") or answers.get("board") or name_in(ended.output) or answers.get("architecture")
    build = answers.get("android") or ", ".join(answers[key] for key in ("linux", "kernel") if key in answers)
    return RemoteSystem(product or link.target, build, answers["tool"].split()[0], answers.get("package"))

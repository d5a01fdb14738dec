"""The back ends `ssh` and `adb`: they copy the file to a device, and run a benchmark program there."""

import re
import shlex
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from app.backends.cores import cores_in, offered_threads
from app.backends.interface import BackendConfig, Hardware, Tool
from app.backends.tools import options, placeholders
from app.backends.tools.links import RemoteShell
from app.backends.tools.llama_cpp import RemoteLlamaCpp
from app.backends.tools.outputs import layouts_of
from app.backends.tools.process import Ended, ToolOutput
from app.backends.tools.programs import LLAMA_BENCH, BenchmarkProgram, Invocation, program_at
from app.backends.tools.remote_program import RemoteProgram, shortened, tool_path
from app.errors import Invalid, Malformed, RunFailed
from app.fleet.device import DeviceType
from app.graph.ir import Array
from app.schemas.accuracy import FloatFormat
from app.schemas.agents import Task
from app.schemas.measurements import ErrorCode, Result

_OPTIONS = ("tool", "delegate", "precision", "flags", "type", "driver")


def open_remote(config: BackendConfig) -> Tool:
    """The name of the option `tool` says which program it is."""
    return RemoteLlamaCpp(config) if LLAMA_BENCH in PurePosixPath(tool_path(config)).name else RemoteTool(config)


class RemoteTool(Tool):
    link: RemoteShell

    def __init__(self, config: BackendConfig) -> None:
        self._config = config
        self._program = program_at(tool_path(config))
        in_flags = _varied_in_flags(config, self._program)
        # What fills a placeholder is the user's own, even under the name of one of these options.
        own = {key: value for key, value in config.options.items() if key not in in_flags}
        self._delegate_name = own.get("delegate", next(iter(self._program.delegates))).lower()
        self._delegate = self._program.delegate(self._delegate_name)
        if "delegate" not in in_flags:
            _require_one_type(self._program, config.varied.get("delegate", ()))
        given_flags = options.words("flags", config.options.get("flags", ""))
        self._flags = [
            *placeholders.filled(given_flags, placeholders.settings_of(config)),
            *self._precision_flags(own.get("precision")),
        ]
        device_type = options.chosen_type(config, self._delegate.device_type)

        switch = self._delegate.precision
        self._remote = remote = RemoteProgram(config, _OPTIONS, [switch.trace] if switch else [])
        self._files = remote.files
        self._system = system = remote.system
        parts = [
            system.build,
            f"{self._program.name} {system.tool_digest[:8]}",
            *filter(None, [system.package, config.options.get("driver")]),
            f"delegate={self._delegate_name}",
            f"threads={config.threads}",
            *self._flags,
        ]
        self.name = config.family
        self.formats = self._program.formats
        self.link, self.machine, self.board = remote.link, remote.machine, remote.board
        self.hardware = Hardware(device_type, system.product, shortened(", ".join(parts)))
        self.can_pace = self._program.rate_flag is not None
        self.precision = _precision(device_type, self._flags)

    def settings(self, config: BackendConfig) -> dict[str, list[str]]:
        settings = {}
        given_flags = set(map(_flag_name, self._flags))
        if self._delegate.device_type == DeviceType.CPU:
            cores = cores_in(config.cores) if config.cores else self._system.cores
            # Programs differ in what they make of a flag that is given twice.
            if not given_flags & set(map(_flag_name, self._program.thread_arguments)):
                settings["threads"] = offered_threads(config.threads, cores)
            if self._system.has_taskset:
                settings["cores"] = self._remote.offered_cores
        switch = self._delegate.precision
        is_switched = switch is not None and _flag_name(switch.flag) in given_flags
        if self._delegate_name in self._program.cpu_delegates and not is_switched:
            settings["delegate"] = list(self._program.cpu_delegates)
        if switch and switch.trace in self._system.traces and not is_switched:
            settings["precision"] = [switch.default, switch.other]
        return settings

    def recipe(self, config: BackendConfig) -> list[str]:
        return [shlex.join([*self._remote.pinning, self._program.name, *self._setting_arguments()])]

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
        return [*self._setting_arguments(), *self._program.arguments(Invocation(task, path, self._files.path_of(task)))]

    def _setting_arguments(self) -> list[str]:
        threads = placeholders.filled(self._program.thread_arguments, {"threads": str(self._config.threads)})
        return [*self._flags, *self._delegate.arguments, *threads]

    def _precision_flags(self, wanted: str | None) -> list[str]:
        switch = self._delegate.precision
        default = switch.default if switch else _precision(self._delegate.device_type, ())
        if wanted in (None, default):
            return []
        if switch and wanted == switch.other:
            return [switch.flag]
        advice = f"Use {switch.default} or {switch.other}." if switch else "Leave it out, and use the option 'flags'."
        raise Invalid(f"{self._program.name}'s delegate {self._delegate_name} has no precision '{wanted}'. {advice}")

    def _run(self, arguments: Sequence[str]) -> Ended:
        return self._remote.run([self._remote.path, *arguments], self._program.environment)


def _varied_in_flags(config: BackendConfig, program: BenchmarkProgram) -> set[str]:
    """Refuses a placeholder without values, and values that nothing uses."""
    texts = config.varied.get("flags", [config.options.get("flags", "")])
    words = [word for text in texts for word in options.words("flags", text)]
    if config.varied:
        placeholders.require_known("flags", words, ["threads", *config.varied])
    in_flags = placeholders.names_in(words) & config.varied.keys()
    own = {"cores", "delegate", "precision", "flags", *placeholders.names_in(program.thread_arguments)}
    placeholders.require_used("flags", config.varied, own | in_flags)
    return in_flags


def _require_one_type(program: BenchmarkProgram, delegates: Sequence[str]) -> None:
    if len({program.delegate(name.lower()).device_type for name in delegates}) > 1:
        raise Invalid(f"The delegates {', '.join(delegates)} use different hardware. Start an agent for each kind.")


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

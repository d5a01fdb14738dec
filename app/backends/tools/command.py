"""The back end `command`: any program that measures a model. Its arguments may be secret, so no text quotes them."""

import re
import shlex
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from app.backends.interface import BackendConfig, Hardware, Tool
from app.backends.tools import options, placeholders, process
from app.backends.tools.outputs import tflite_shapes
from app.backends.tools.process import ToolOutput, require_usual_shapes
from app.backends.tools.programs import tflite_names
from app.base.manifest import FORMAT_PATTERN
from app.errors import DeviceOffline, Invalid, RunFailed
from app.fleet.device import DeviceType
from app.schemas.agents import Task
from app.schemas.measurements import Result

_OPTIONS = ("run", "ready", "driver", "type", "product", "format")
_USUAL_FORMATS = ("tflite", "onnx")
# The placeholders that each benchmark fills.
_OF_THE_TASK = ("model", "inputs", "shapes", "seconds", "rate")
_READY_SECONDS = 30
# EX_TEMPFAIL, which Python lacks on Windows.
_TRY_AGAIN_STATUS = 75
# How adb and ssh say that they cannot reach a device.
_UNREACHABLE = re.compile(
    r"^(?:adb: |error: )+(?:failed to get feature set: )?"
    r"(?:no devices|device (?:'.{1,200}' )?(?:not found|offline|unauthorized))"
    r"|^ssh: (?:connect to host|Could not resolve)",
    re.MULTILINE,
)
_HIDDEN = "[hidden]"
# Shorter arguments are flags and counts, and hiding them would leave little to read.
_LEAST_LENGTH = 4
_SEPARATORS = re.compile(r"""[\s'"=:@,;&?/]+""")
# What follows `token=`, `user:`, `--password ` or `Bearer ` inside a URL, a header or a script.
_VALUE = re.compile(r"""(?:[=:]\s*|(?<!\S)--?[\w-]+\s+|Bearer\s+|Basic\s+)['"]?(?=([^\s'"@,;&]+))""")


class CommandTool(Tool):
    name = "command"

    def __init__(self, config: BackendConfig) -> None:
        options.refuse_unknown(config, _OPTIONS)
        options.required(config, "run", "./measure.sh {model}")
        self._config = config
        self._run = options.program_in("run", config.options["run"])
        self._ready = options.program_in("ready", config.options.get("ready", ""))
        self._censor = partial(_without_arguments, [*self._run, *self._ready])
        self._named = placeholders.names_in(self._run)
        if "model" not in self._named:
            raise Invalid("The option 'run' must hold {model}, which stands for the path of the file to measure.")
        self._settings = _settings_for(self._run, config)
        self.formats = _formats(config)
        self.can_pace = "rate" in self._named
        self.hardware = Hardware(
            options.chosen_type(config, DeviceType.OTHER),
            config.options.get("product") or "Measured by a command",
            config.options.get("driver") or "command",
        )
        self._require_device()

    def benchmark(self, path: Path, task: Task) -> Result:
        if "shapes" not in self._named:
            require_usual_shapes(task, "Pass them on with {shapes} in the option 'run'.")
        ended = self._execute(self._arguments(path, task), self._config.time_limit_seconds)
        result = ToolOutput(ended, path, task, self._censor).result(self.hardware.type)
        if result.error:
            if ended.status == _TRY_AGAIN_STATUS or _UNREACHABLE.search(ended.output):
                raise self._offline(ended)
            self._require_device()
        return result

    def recipe(self, config: BackendConfig) -> list[str]:
        """Only the values, as the command may hold a secret."""
        return [f"{name}={shlex.quote(value)}" for name, value in self._settings.items() if name in self._named]

    def _arguments(self, path: Path, task: Task) -> list[str]:
        values = {
            "model": str(path.absolute()),
            "inputs": tflite_names(task),
            "shapes": tflite_shapes(task),
            "seconds": f"{task.seconds:g}",
            "rate": f"{task.rate or 0:g}",
        }
        return placeholders.filled(self._run, values | self._settings)

    def _require_device(self) -> None:
        if self._ready and (ended := self._execute(self._ready, _READY_SECONDS)).status != 0:
            raise self._offline(ended)

    def _offline(self, ended: process.Ended) -> DeviceOffline:
        said = process.Ended(ended.status, self._censor(ended.output)).last_line
        return DeviceOffline(f"The command cannot reach its device. {said}".strip())

    def _execute(self, arguments: list[str], seconds: float) -> process.Ended:
        try:
            return process.run(arguments, seconds)
        except OSError as error:
            raise RunFailed(f"The command cannot be started: {error.strerror}.") from None


def _settings_for(run: list[str], config: BackendConfig) -> dict[str, str]:
    if taken := next((name for name in _OF_THE_TASK if name in config.varied), None):
        raise Invalid(f"Each benchmark sets {{{taken}}}, so it cannot vary. Give your setting another name.")
    # The device may be anywhere, so only the command can keep to cores.
    fixed_cores = {"cores": config.cores} if config.cores else {}
    placeholders.require_used("run", [*config.varied, *fixed_cores], placeholders.names_in(run))
    settings = placeholders.settings_of(config) | fixed_cores
    if config.varied:
        placeholders.require_known("run", run, [*_OF_THE_TASK, *settings])
    return settings


def _formats(config: BackendConfig) -> tuple[str, ...]:
    given = [name.strip().lower() for name in config.options.get("format", "").split(",") if name.strip()]
    for name in given:
        if not re.fullmatch(FORMAT_PATTERN, name):
            raise Invalid(f"The option 'format' has names of letters and digits, as in rknn,onnx; not '{name}'.")
    return tuple(given) or _USUAL_FORMATS


def _without_arguments(arguments: Iterable[str], text: str) -> str:
    """Takes a command's arguments out of its output, since a program that fails often repeats them."""
    secrets = {part for argument in arguments for part in _suspect_parts(argument) if len(part) >= _LEAST_LENGTH}
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, _HIDDEN)
    return text


def _suspect_parts(argument: str) -> list[str]:
    """The whole, the values in it, and each piece that is no plain word."""
    pieces = [piece for piece in _SEPARATORS.split(argument) if not piece.isalpha()]
    return [argument, argument.partition("=")[2], *_VALUE.findall(argument), *pieces]

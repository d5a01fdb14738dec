"""llama.cpp: `llama-bench` times a language model and `llama-perplexity` scores it, here or over `ssh` or `adb`."""

import contextlib
import hashlib
import math
import re
import shlex
import shutil
import socket
import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from app.backends.cores import cores_in, offered_cores, offered_threads, pinned_to, usable_cores
from app.backends.interface import BackendConfig, Hardware, Tool
from app.backends.machine import cpu_name
from app.backends.tools import options, placeholders, process
from app.backends.tools.process import Ended, ToolOutput
from app.backends.tools.programs import LLAMA_BENCH
from app.backends.tools.remote_program import RemoteProgram, shortened
from app.errors import Invalid, Malformed, RunFailed
from app.fleet.device import DeviceType
from app.importers.llama_bench import accelerator_type
from app.schemas.agents import Task
from app.schemas.measurements import ErrorCode, Lengths, Result, Scenario

_OPTIONS = ("tool", "type", "gpu-layers", "flags", "driver")
_PERPLEXITY = "llama-perplexity"
# With a small model it may exit, with status 0, before its logging thread has written the last lines.
_PERPLEXITY_ATTEMPTS = 6
_ALL_LAYERS = "all"
_OFFERED_LAYERS = [_ALL_LAYERS, "32", "16", "8"]
_MORE_THAN_ANY_MODEL_HAS = "999"
_RUNS, _QUICK_RUNS, _MOST_RUNS = 5, 2, 1000
# Given twice, each of these would add tests, or replace what a result is recorded under.
_OWN_FLAGS = {"-m", "--model", "-p", "--n-prompt", "-n", "--n-gen", "-pg", "-d", "--n-depth", "-t", "--threads"}
_OWN_FLAGS |= {"-ngl", "--n-gpu-layers", "-r", "--repetitions", "-o", "--output", "-oe", "--output-err"}
# Under "Available devices:". Libraries for the CPU are listed too.
_LISTED_ACCELERATOR = re.compile(r"^ +(?!BLAS|CPU|ZenDNN)\w+: (.+) \(\d+ MiB, \d+ MiB free\)", re.MULTILINE)
_SOFTWARE_GPU = re.compile("llvmpipe|SwiftShader")


class _LlamaCpp(Tool):
    """What is the same wherever the programs run."""

    formats = ("gguf",)

    def __init__(self, config: BackendConfig, tool: str, processor: str, system: Sequence[str]) -> None:
        self.name = config.family
        self._config = config
        self._tool = tool
        self._flags = _own_flags(config)
        # How long one answer took in the last run.
        self._answer_seconds: float | None = None

        listing = self._run([tool, "--list-devices"])
        accelerators = _LISTED_ACCELERATOR.findall(listing.output)
        kind = options.chosen_type(config, accelerator_type(accelerators[0]) if accelerators else DeviceType.CPU)
        is_cpu = kind == DeviceType.CPU
        # An older build cannot list them. Its log then shows what ran the model.
        if not is_cpu and not accelerators and listing.status == 0:
            raise Invalid(f"{LLAMA_BENCH} finds no {kind} here. Install its driver, or leave out the option 'type'.")
        # With no layer offloaded, a GPU would still be given the prompt.
        self._placing = [*_layer_arguments(config, is_cpu), *(["-dev", "none"] if is_cpu and accelerators else [])]

        product = processor if is_cpu else ", ".join(accelerators) or f"The {kind} of {processor}"
        settings = [config.options.get("driver", ""), f"threads={config.threads}", *self._placing, *self._flags]
        version = ", ".join([*system, f"llama.cpp {self._build()}", " ".join(filter(None, settings))])
        self.hardware = Hardware(kind, product, shortened(version), is_software=bool(_SOFTWARE_GPU.search(product)))

    def _build(self) -> str:
        """It has no flag for its version, but ends even an empty table with it."""
        ended = self._run([self._tool, "-p", "0", "-n", "0", *self._flags])
        if not (build := re.search(r"^build: (.{1,60})", ended.output, re.MULTILINE)):
            first_line = ended.output.strip().partition("\n")[0][:300]
            raise Invalid(f"{self._tool} does not start. Check its libraries and the option 'flags'. {first_line}")
        return build[1].strip()

    def settings(self, config: BackendConfig) -> dict[str, list[str]]:
        if self.hardware.type == DeviceType.CPU:
            return self._core_settings(config)
        return {"gpu-layers": _OFFERED_LAYERS, "threads": self._core_settings(config)["threads"]}

    def recipe(self, config: BackendConfig) -> list[str]:
        pinning = ["taskset", "-c", config.cores] if config.cores else []
        return [shlex.join([*pinning, "llama-cli", *self._setting_arguments, *self._flags])]

    @property
    def _setting_arguments(self) -> list[str]:
        return ["-t", str(self._config.threads), *self._placing]

    def benchmark(self, path: Path, task: Task) -> Result:
        if task.scenario is Scenario.PACED:
            detail = "A language model has no frames to pace. Use the scenario burst or sustained."
            return Result.failure(ErrorCode.NOT_OFFERED, detail)
        try:
            model = self._provided(path, task)
        except Malformed as error:
            return Result.failure(ErrorCode.NOT_DOWNLOADED, error.detail)
        lengths = task.lengths or Lengths()
        # A sustained run only generates.
        prompt = lengths.prompt if task.scenario is Scenario.BURST else 0
        tests = ["-p", str(prompt), "-n", str(lengths.answer), "-r", str(self._runs_for(task))]
        # Only with -v does it tell its buffers, and the layers that it offloaded.
        ended = self._run(
            [self._tool, "-m", model, *tests, *self._setting_arguments, *self._flags, "-v", "-o", "jsonl"]
        )
        if ended.status and (refusal := re.search("error loading model: (.*)", ended.output)):
            code = ErrorCode.OUT_OF_MEMORY if "allocate" in refusal[1] else ErrorCode.REFUSED
            return Result.failure(code, f"llama.cpp cannot load the model: {refusal[1]}")
        result = ToolOutput(ended, path, task.model_copy(update={"data_set": None})).result(self.hardware.type)
        if result.latency:
            self._answer_seconds = result.latency.median_us * lengths.answer / 1e6
        if self.hardware.is_software:
            return result.model_copy(update={"details": {**result.details, "software": "true"}})
        return result

    def _runs_for(self, task: Task) -> int:
        """It takes no duration. A further call, for a sustained run or a slow meter, fills the task's seconds."""
        least = 1 if task.scenario is Scenario.SUSTAINED else _QUICK_RUNS if task.is_screening else _RUNS
        filling = math.ceil(task.seconds / self._answer_seconds) if self._answer_seconds else 0
        return min(max(least, filling), _MOST_RUNS)

    def perplexity(self, path: Path, task: Task, text: bytes) -> float:
        context = str((task.lengths or Lengths()).prompt)
        program = _PERPLEXITY.join(self._tool.rsplit(LLAMA_BENCH, 1))
        with self._file_of(text, task) as text_path:
            files = ["-m", self._provided(path, task), "-f", text_path, "--no-escape"]
            # A larger batch would hold the logits of several contexts at once.
            arguments = [program, *files, "-c", context, "-b", context, *self._setting_arguments]
            for _ in range(_PERPLEXITY_ATTEMPTS):
                ended = self._run(arguments)
                if estimate := re.search(r"Final estimate: PPL = (\d{1,20}\.\d+) ", ended.output):
                    return float(estimate[1])
                if needed := re.search(r"you need at least (\d+) tokens", ended.output):
                    advice = "Give more, or a shorter prompt in --lengths."
                    raise RunFailed(f"The text has fewer than {needed[1]} tokens. {advice}")
                if ended.status != 0 or re.search(r"\]-?(nan|inf),", ended.output):
                    break
        if ended.timed_out:
            raise RunFailed("Time ran out. Give a shorter text, or raise MUSTER_MAX_RUN_SECONDS for the agent.")
        raise RunFailed(f"{program} gave none. {ended.last_words}")

    @abstractmethod
    def _run(self, arguments: Sequence[str]) -> Ended: ...

    @abstractmethod
    def _core_settings(self, config: BackendConfig) -> dict[str, list[str]]: ...

    @abstractmethod
    def _provided(self, path: Path, task: Task) -> str:
        """The model's path where the programs run."""

    @abstractmethod
    def _file_of(self, content: bytes, task: Task) -> contextlib.AbstractContextManager[str]:
        """The path of a temporary file where the programs run."""


class LocalLlamaCpp(_LlamaCpp):
    is_local = True
    machine = socket.gethostname()

    def __init__(self, config: BackendConfig) -> None:
        options.refuse_unknown(config, _OPTIONS)
        wanted = config.options.get("tool") or LLAMA_BENCH
        tool = shutil.which(Path(wanted).expanduser())
        if tool is None or LLAMA_BENCH not in Path(tool).name:
            raise Invalid(
                f"'{wanted}' is no {LLAMA_BENCH} that can be run here. "
                "Put llama.cpp's programs on the PATH, or give that one's path in the option 'tool'."
            )
        with Path(tool).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        super().__init__(config, str(Path(tool).absolute()), cpu_name(), [f"{LLAMA_BENCH} {digest[:8]}"])

    def in_effect(self, config: BackendConfig) -> contextlib.AbstractContextManager[object]:
        return pinned_to(config.cores)

    def _core_settings(self, config: BackendConfig) -> dict[str, list[str]]:
        return {"threads": offered_threads(config.threads, usable_cores(config.cores)), "cores": offered_cores()}

    def _run(self, arguments: Sequence[str]) -> Ended:
        try:
            return process.run(arguments, self._config.time_limit_seconds)
        except OSError as error:
            raise RunFailed(f"{arguments[0]} cannot be started: {error.strerror}.") from None

    def _provided(self, path: Path, task: Task) -> str:
        return str(path.absolute())

    @contextlib.contextmanager
    def _file_of(self, content: bytes, task: Task) -> Iterator[str]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "text")
            path.write_bytes(content)
            yield str(path)


class RemoteLlamaCpp(_LlamaCpp):
    def __init__(self, config: BackendConfig) -> None:
        self._remote = remote = RemoteProgram(config, _OPTIONS)
        self.link, self.machine, self.board = remote.link, remote.machine, remote.board
        system = [remote.system.build, f"{LLAMA_BENCH} {remote.system.tool_digest[:8]}"]
        super().__init__(config, remote.path, remote.system.product, system)

    def _core_settings(self, config: BackendConfig) -> dict[str, list[str]]:
        cores = cores_in(config.cores) if config.cores else self._remote.system.cores
        return {"threads": offered_threads(config.threads, cores), "cores": self._remote.offered_cores}

    def _run(self, arguments: Sequence[str]) -> Ended:
        # Its releases keep their libraries beside the programs, where Android does not look.
        folder = shlex.quote(str(PurePosixPath(self._tool).parent))
        libraries = f"LD_LIBRARY_PATH={folder}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
        ended = self._remote.run(arguments, [libraries] if "/" in self._tool else [])
        if ended.timed_out:
            self._remote.link.require_device()
        return ended

    def _provided(self, path: Path, task: Task) -> str:
        self._remote.files.provide(path, task)
        return self._remote.files.path_of(task)

    @contextlib.contextmanager
    def _file_of(self, content: bytes, task: Task) -> Iterator[str]:
        with self._remote.files.temporary(task) as prefix:
            self._remote.files.write(f"{prefix}text", content)
            yield f"{prefix}text"


def _own_flags(config: BackendConfig) -> list[str]:
    texts = config.varied.get("flags", [config.options.get("flags", "")])
    words = [word for text in texts for word in options.words("flags", text)]
    if taken := next((word for word in words if word in _OWN_FLAGS), None):
        raise Invalid(f"Muster sets {taken} itself. Use --lengths, and the options 'threads' and 'gpu-layers'.")
    placeholders.require_known("flags", words, ["threads", *config.varied])
    own = {"threads", "cores", "gpu-layers", "flags"}
    placeholders.require_used("flags", config.varied, own | placeholders.names_in(words))
    given = options.words("flags", config.options.get("flags", ""))
    return placeholders.filled(given, placeholders.settings_of(config))


def _layer_arguments(config: BackendConfig, is_cpu: bool) -> list[str]:
    layers = config.options.get("gpu-layers")
    if is_cpu:
        if layers is not None:
            raise Invalid("This device is a CPU, so it has no option 'gpu-layers'.")
        return ["-ngl", "0"]
    if layers is None or layers == _ALL_LAYERS:
        return ["-ngl", _MORE_THAN_ANY_MODEL_HAS]
    if not re.fullmatch("[1-9][0-9]{0,2}", layers):
        raise Invalid(f"The option 'gpu-layers' is all, or 1 to 999; not '{layers}'. For none, use --option type=CPU.")
    return ["-ngl", layers]

"""The interface of back ends."""

import contextlib
import re
import socket
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from app.backends.cores import ALL_CORES, cores_in, offered_cores, offered_threads, pinned_to, usable_cores
from app.errors import Invalid, NotRunnable

if TYPE_CHECKING:  # The command line reads the table of back ends for its help, which must stay quick.
    from app.backends.tools.links import RemoteShell
    from app.capability.datasheet import Speed
    from app.engine.arithmetic import Arithmetic
    from app.graph.ir import Array, Graph
    from app.schemas.agents import Task
    from app.schemas.measurements import OperationResult, Result
    from app.settings import Settings

# The store keeps this many characters of a product's name and of a driver's version.
MAX_TEXT_LENGTH = 255
_MAX_THREADS = 1024
_MAX_COOL_SECONDS = 3600
_MAX_VALUES = 64
# The server is told every value of a setting, and these may hold a command, a path or a secret.
_NEVER_VARIED = [
    "run",
    "ready",
    "target",
    "port",
    "identity",
    "config",
    "tool",
    "folder",
    "library",
    "device",
    "device-id",
    "type",
    "product",
    "driver",
    "format",
    "meter",
    "meter-command",
    "meter-covers",
    "thermometer",
    "cool-seconds",
]
# The spellings of an option that is on or off.
SWITCH = dict.fromkeys(("true", "on", "yes", "1"), True) | dict.fromkeys(("false", "off", "no", "0"), False)


@dataclass(frozen=True)
class SensorOptions:
    """Options that every back end takes. Each is spelled with a dash."""

    meter: str = "auto"
    meter_command: str = field(default="", repr=False)
    meter_covers: str = ""
    thermometer: str = "auto"
    cool_seconds: int = 120

    @classmethod
    def taken_from(cls, options: dict[str, str]) -> "SensorOptions":
        keys = {each.name: each.name.replace("_", "-") for each in fields(cls)}
        given: dict[str, Any] = {name: options.pop(key) for name, key in keys.items() if key in options}
        if "meter" in given and "meter_command" in given:
            raise Invalid("Give the option 'meter' or 'meter-command', not both.")
        if "cool_seconds" in given:
            given["cool_seconds"] = _whole_number("cool-seconds", given["cool_seconds"], 0, _MAX_COOL_SECONDS)
        return cls(**given)


def _whole_number(key: str, text: str, least: int, most: int) -> int:
    if not (text.isascii() and text.isdigit() and least <= int(text[:9]) <= most):
        raise Invalid(f"The option '{key}' must be a whole number from {least} to {most}, not '{text}'.")
    return int(text)


def option_key(key: str) -> str:
    """Runtimes differ in how they spell their options, and the back ends take any spelling."""
    return key.lower().replace("_", "-")


def _require_variable(key: str, values: Sequence[str], fixed: frozenset[str]) -> None:
    if not re.fullmatch(r"[A-Za-z][\w.-]{0,99}", key, re.ASCII):
        raise Invalid(f"'{key}' cannot be a setting's name. Use letters, digits, '.', '-' and '_'.")
    if option_key(key) in fixed:
        raise Invalid(
            f"'{key}' is in both --option and --vary. Keep it in --vary, with the default as its first value."
        )
    if option_key(key) in _NEVER_VARIED:
        raise Invalid(f"'{key}' says which device this is, so it cannot vary. Start another agent for that.")
    if len(set(values)) != len(values) or not all(values) or not 0 < len(values) <= _MAX_VALUES:
        raise Invalid(f"--vary takes up to {_MAX_VALUES} different values, as in --vary {key}=a,b,c.")


@dataclass(frozen=True)
class BackendConfig:
    """A back end as the user chose it."""

    # As in `--backend`: a family, and after a colon its suffix, such as "onnxruntime:CUDA".
    name: str = "numpy"
    threads: int = 1
    memory_limit_bytes: int = 2**32
    # As in `--option`, without `threads`, `cores` and `sensors`. A back end refuses those that neither it nor its
    # runtime knows. They may hold a secret.
    options: Mapping[str, str] = field(default_factory=dict, repr=False)
    time_limit_seconds: float = 300
    sensors: SensorOptions = SensorOptions()
    # The option `cores`, as in "4-7". None for all.
    cores: str | None = None
    # The keys of the options that the user gave, which no variant changes, and the values of those in `--vary`.
    fixed: frozenset[str] = frozenset()
    varied: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The settings in which this differs from what the user chose.
    changes: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        settings: "Settings",
        name: str,
        options: Mapping[str, str] | None = None,
        varied: Mapping[str, Sequence[str]] | None = None,
    ) -> "BackendConfig":
        own, varied = dict(options or {}), varied or {}
        sensors = SensorOptions.taken_from(own)
        fixed = frozenset(map(option_key, own))
        for key, values in varied.items():
            _require_variable(key, values, fixed)
        plain = cls(name, settings.worker_threads, settings.max_run_bytes, {}, settings.max_run_seconds, sensors)
        config = replace(plain, fixed=fixed, varied=varied).with_options(own | {key: x[0] for key, x in varied.items()})
        config.with_each_varied_value()  # It refuses a wrong number now, and not in the middle of a tuning.
        return config

    def with_each_varied_value(self) -> "list[BackendConfig]":
        """One for each value in `--vary` that is no default."""
        return [self.with_changes({key: value}) for key, values in self.varied.items() for value in values[1:]]

    def with_changes(self, changes: Mapping[str, str]) -> "BackendConfig":
        """For a variant's settings that are not at their defaults."""
        return replace(self.with_options(changes), changes=changes) if changes else self

    def with_options(self, options: Mapping[str, str]) -> "BackendConfig":
        own = {**self.options, **options}
        threads = _whole_number("threads", own.pop("threads", str(self.threads)), 1, _MAX_THREADS)
        cores = own.pop("cores", self.cores or ALL_CORES)
        if cores != ALL_CORES:
            cores_in(cores)
        return replace(self, threads=threads, cores=None if cores == ALL_CORES else cores, options=own)

    @property
    def family(self) -> str:
        return self.name.partition(":")[0].lower()

    @property
    def suffix(self) -> str:
        return self.name.partition(":")[2]


@dataclass(frozen=True)
class Hardware:
    type: str
    product: str
    # Names everything that changes the device's speed or results.
    driver_version: str
    # A GPU that is a program on the CPU, such as lavapipe. Its times are real, but say nothing of any real GPU.
    is_software: bool = False
    # Of a card, where the runtime tells.
    pci_bus_id: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "product", self.product[:MAX_TEXT_LENGTH])
        object.__setattr__(self, "driver_version", self.driver_version[:MAX_TEXT_LENGTH])


@dataclass(frozen=True)
class Numerics:
    """How a graph is to be computed."""

    # The back end may compute float32 as float16, if that is faster.
    relaxed: bool = False
    # By operation name, the arithmetic of another device that the back end must imitate.
    imitated: "Mapping[str, Arithmetic]" = field(default_factory=dict)

    def refuse_imitation(self, runtime: str) -> None:
        if not all(arithmetic.is_numpys_own for arithmetic in self.imitated.values()):
            raise NotRunnable(f"{runtime} cannot imitate another device's arithmetic. Use a numpy worker.")


STRICT = Numerics()
RELAXED = Numerics(relaxed=True)


@dataclass(frozen=True)
class KernelTime:
    # The name of the node or its output, after every optimization.
    name: str
    # It ends with the name of the ONNX operator that does most of its work, as "FusedConv" does.
    op: str
    us: float
    # The first of OpenVINO's own layers that it stands for.
    layer: str = ""


class LoadedGraph(Protocol):
    def prepare(self, inputs: Mapping[str, Any]) -> None:
        """Does the set-up for inputs of these shapes, so that a timed run does not include it."""

    def run(self, inputs: Mapping[str, Any], times_us: dict[str, float] | None = None) -> dict[str, Any]:
        """Returns once the outputs are in host memory. Adds each operation's time to `times_us`, if that is given."""


class OpenModel(Protocol):
    """A file that a runtime has loaded. One of these serves every input shape.

    Inputs and outputs are in the file's order, which is also that of Muster's graph. Each method raises NotRunnable if
    the runtime refuses the model, and RunFailed if it fails while computing, in the runtime's own words.
    """

    def bind(self, inputs: "Sequence[Array]") -> None:
        """Takes the next inputs, and does all that their shapes need. A model with state starts afresh."""

    def invoke(self) -> None:
        """Runs one inference on the bound inputs. A benchmark times this, so it returns only when the work is done."""

    def outputs(self) -> "list[Array]":
        """Returns the last inference's outputs, as copies in host memory."""

    def operations(self) -> "list[OperationResult]":
        """All of the file's operations, and where each ran. Call it after an inference; it may be slow."""

    def details(self) -> Mapping[str, str]:
        """What the runtime really used, such as the precision or the device. Call it after an inference."""


class BaseBackend:
    """What every kind of back end has. The kinds are `Backend`, `Compiler` and `Tool`.

    A new kind overrides what differs here, and `measuring/measure.py` says how it takes a measurement.
    """

    name: str
    hardware: Hardware
    # The file formats that it takes, by their names in `formats/table.py`. Muster's own engine has none.
    formats: tuple[str, ...] = ()
    # False if it takes only whole files: no step of a split plan, and no model of another format.
    takes_graphs = False
    # The machine that the device is in, if that is known. A plan may give that machine's CPU what the device leaves.
    machine: str | None = None
    # Whether it surely computes on this machine, so that the locks and the sensors here are its own.
    is_local = False
    # The way to the shell of a device that is on another machine.
    link: "RemoteShell | None" = None
    # Names that other machine, alike by every way to it, until it next boots.
    board: str | None = None
    # The keys that are "true" in its device's details, by which the server knows the kind.
    marks: tuple[str, ...] = ()
    # False if its library settles on its threads' cores once in a process.
    can_vary_cores = True

    def check_options(self) -> None:
        """Raises Invalid for options that only a trial can show to be wrong. It may take a moment."""

    def speed(self) -> "Speed | None":
        """The figures for a rough estimate of files that were never measured."""
        return None

    def settings(self, config: BackendConfig) -> dict[str, list[str]]:
        """Those of its options that are worth tuning, each with its values. The first is what it does unasked."""
        return {}

    def recipe(self, config: BackendConfig) -> list[str]:
        """The lines that give an application its settings. Ask the back end that was opened with `config`.

        The server gets them, so they hold only varied values and options that the driver version states.
        """
        return []

    def accelerators(self) -> list[str]:
        """The names of its runtime's back ends for hardware beside the CPU, which may work here."""
        return []

    def in_effect(self, config: BackendConfig) -> contextlib.AbstractContextManager[object]:
        """Some settings belong to a thread or a process. Load and run a model within this."""
        return contextlib.nullcontext()

    @abstractmethod
    def for_computing(self, config: BackendConfig) -> "Backend":
        """Returns itself for a worker or a probe, or raises Invalid and says how to attach it instead."""


class Backend(BaseBackend):
    """A back end that computes in this process: Muster's engine, or a vendor's runtime."""

    takes_graphs = True
    is_local = True
    machine = socket.gethostname()
    # Whether a relaxed request makes it compute float32 as float16, on this hardware and with these options.
    relaxes = False

    @property
    def is_runtime(self) -> bool:
        """A vendor's runtime takes the user's own file, as it is."""
        return bool(self.formats)

    def for_computing(self, config: BackendConfig) -> "Backend":
        return self

    def settings(self, config: BackendConfig) -> dict[str, list[str]]:
        if self.hardware.type != "CPU":
            return {}
        threads = {"threads": offered_threads(config.threads, usable_cores(config.cores))}
        return threads | ({"cores": offered_cores()} if self.can_vary_cores else {})

    def in_effect(self, config: BackendConfig) -> contextlib.AbstractContextManager[object]:
        return pinned_to(config.cores)

    @abstractmethod
    def load(self, graph: "Graph", numerics: Numerics = STRICT) -> LoadedGraph: ...

    def open(self, path: Path, numerics: Numerics = STRICT) -> OpenModel:
        """Opens a file of one of its `formats`. If an accelerator takes none of it, this or `bind` raises."""
        raise NotRunnable(f"{self.name} opens no files.")

    def reference(self) -> "Backend | None":
        """A runtime's own plain CPU path, in full precision, which outputs are compared with."""
        return None

    def operators(self) -> Mapping[str, str | None] | None:
        """Each operator on offer with its kind of kernel, or None if only trying them can tell."""
        return None


class Tool(BaseBackend):
    """Another program, often on another machine, that times whole files. Opening one may raise DeviceOffline."""

    marks = ("tool",)
    # What its outputs' floats are held to, by its name in `FloatFormat`.
    precision: str = "float16"
    # Whether it keeps to a task's rate. If not, it runs back to back.
    can_pace = False

    def for_computing(self, config: BackendConfig) -> Backend:
        raise Invalid(f"{self.name} only measures whole files. Attach it with `muster agent --backend {self.name}`.")

    @abstractmethod
    def benchmark(self, path: Path, task: "Task") -> "Result":
        """Raises DeviceOffline if the device is lost meanwhile, which says nothing of the model."""

    def outputs(self, path: Path, task: "Task", inputs: "Sequence[Array]") -> "list[Array]":
        """Those of one inference from a fresh start. Call it after `benchmark`. A MusterError says why it has none."""
        raise NotRunnable(f"The back end `{self.name}` fetches none.")

    def perplexity(self, path: Path, task: "Task", text: bytes) -> float:
        """A language model's, on that text. Call it after `benchmark`. A MusterError says why it has none."""
        raise NotRunnable(f"The back end `{self.name}` scores no text.")

"""What every back end offers to a worker and to the probe."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from app.errors import Invalid

if TYPE_CHECKING:  # The command line reads the table of back ends for its help, which must stay quick.
    from app.engine.arithmetic import Arithmetic
    from app.graph.ir import Graph
    from app.settings import Settings

# What the store keeps of a product's name and of a driver's version.
MAX_TEXT_LENGTH = 255
_MAX_THREADS = 1024


@dataclass(frozen=True)
class BackendConfig:
    """A back end as the user chose it."""

    # As in `--backend`: a family, and after a colon its variant, such as "onnxruntime:CUDA".
    name: str = "numpy"
    threads: int = 1
    memory_limit_bytes: int = 2**32
    # As in `--option`, without `threads`. A back end refuses those that neither it nor its runtime knows.
    # They may hold a secret.
    options: Mapping[str, str] = field(default_factory=dict, repr=False)
    time_limit_seconds: float = 300

    @classmethod
    def of(cls, settings: "Settings", name: str, options: Mapping[str, str] | None = None) -> "BackendConfig":
        own = dict(options or {})
        threads = own.pop("threads", str(settings.worker_threads))
        if not (threads.isascii() and threads.isdigit() and 1 <= int(threads[:5]) <= _MAX_THREADS):
            raise Invalid(f"The option 'threads' must be a whole number from 1 to {_MAX_THREADS}, not '{threads}'.")
        return cls(name, int(threads), settings.max_run_bytes, own, settings.max_run_seconds)

    @property
    def family(self) -> str:
        return self.name.partition(":")[0].lower()

    @property
    def variant(self) -> str:
        return self.name.partition(":")[2]


@dataclass(frozen=True)
class Hardware:
    type: str
    product: str
    # Names everything that changes the device's speed or results.
    driver_version: str
    # A GPU that is a program on the CPU, such as lavapipe. Its times are real, but say nothing of any real GPU.
    is_software: bool = False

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


STRICT = Numerics()
RELAXED = Numerics(relaxed=True)


class LoadedGraph(Protocol):
    def prepare(self, inputs: Mapping[str, Any]) -> None:
        """Does the set-up for inputs of these shapes, so that a timed run does not include it."""

    def run(self, inputs: Mapping[str, Any], times_us: dict[str, float] | None = None) -> dict[str, Any]:
        """Returns once the outputs are in host memory. Adds each operation's time to `times_us`, if that is given."""


class Backend(Protocol):
    name: str
    hardware: Hardware

    def load(self, graph: "Graph", numerics: Numerics = STRICT) -> LoadedGraph: ...

    def operators(self) -> Mapping[str, str | None] | None:
        """Each operator on offer with its kind of kernel, or None if only trying them can tell."""

    def joules(self) -> float | None:
        """A rising count of the energy used, where the hardware has one that can be read."""


@runtime_checkable
class MayRelax(Protocol):
    """A back end whose library can compute float32 as float16."""

    # Whether a relaxed request makes it do so, on this hardware and with these options.
    relaxes: bool

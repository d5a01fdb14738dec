"""What the server and its workers say to each other, and the interface that carries it."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from app.backends.interface import STRICT, BackendConfig, Numerics
from app.base.file_cache import FileCache
from app.graph.ir import Array, Graph
from app.results.variants import Offer, Variant
from app.schemas.accuracy import Accuracy, FloatFormat
from app.schemas.devices import JoinRequest, Ticket
from app.settings import Settings


@dataclass(frozen=True)
class WorkerConfig:
    """What a worker process is started with."""

    name: str
    backend: BackendConfig
    # How much its loaded steps may take together.
    prepared_bytes: int
    # Whether it also runs the steps of devices that have no worker.
    shared: bool
    # Where it keeps the model files that it is sent.
    files: FileCache
    # As in `--host`.
    host: str | None = None
    # Where it keeps its own copies of the files that are loaded. By default, the system's temporary folder.
    scratch_dir: Path | None = None

    @classmethod
    def of(
        cls, settings: Settings, name: str, backend: BackendConfig, shared: bool = True, host: str | None = None
    ) -> "WorkerConfig":
        """Only numpy can imitate other devices, so no other back end is shared."""
        shared = shared and backend.family == "numpy"
        files = FileCache(settings.downloads_dir, settings.download_cache_bytes)
        return cls(name, backend, settings.prepared_bytes, shared, files, host, settings.scratch_dir)


@dataclass(frozen=True)
class Identity:
    """What a worker says about itself. Its device has the same name."""

    name: str
    # The host that the user gave, and else the machine's own name.
    host: str
    host_was_given: bool
    pid: int
    backend: str
    shared: bool
    # Of Muster.
    version: str
    type: str
    product: str
    driver_version: str
    variants: Offer = field(default_factory=dict)


class Position(NamedTuple):
    """A place in one of a model's files."""

    digest: str
    offset: int


@dataclass(frozen=True)
class ModelFile:
    """The file of a model that is run whole. A runtime that takes its format runs it in place of the graph."""

    digest: str
    format: str
    # By the graph's names, in the file's order.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # A piece of one of its files, which a worker has asked for; where that starts; and whether it ends the file.
    content: Array | None = None
    position: Position | None = None
    is_last: bool = True
    # Of all its files.
    nbytes: int = 0
    # By digest. If it has parts, its own digest is that of their manifest.
    part_sizes: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class StepCall:
    run_id: str
    # Names the loaded step. The graph is sent only after a worker says that it lacks it.
    key: str
    inputs: Mapping[str, Any]
    seconds_left: float = 0
    # What a `stop` names. A run that another replica takes over keeps its id, but its calls get new ones.
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    graph: Graph | None = None
    file: ModelFile | None = None
    # The worker refuses one that it did not offer.
    variant: Variant = field(default_factory=dict)
    numerics: Numerics = STRICT
    profile: bool = False
    # The run will be verified, so the reply must say what precision was used.
    asks_precision: bool = False
    # Given these outputs of a finished run, the worker checks them against a full-precision run of the graph.
    outputs_to_verify: Mapping[str, Any] | None = None
    # The coarsest that those outputs were computed in.
    precision: FloatFormat = FloatFormat.FLOAT32

    def without_graph(self) -> "StepCall":
        """Returns a smaller call, for a worker that has the step loaded already."""
        return replace(self, graph=None, numerics=Numerics(self.numerics.relaxed))


@dataclass(frozen=True)
class StepReply:
    # needs_graph, needs_file: send the call again with that. busy: it is running another replica's step.
    status: Literal["done", "failed", "needs_graph", "needs_file", "busy", "draining"]
    outputs: Mapping[str, Any] = field(default_factory=dict)
    us: float = 0.0
    # The step had run there before, so `us` includes no first-run cost.
    warm: bool = False
    # Its next call may be one of several `quick_steps`.
    quick: bool = False
    operation_us: Mapping[str, float] = field(default_factory=dict)
    # A runtime ran the model's own file, so `operation_us` names the file's operations.
    from_file: bool = False
    # A runtime ran Muster's export of the graph, whose time says little of the file's.
    reexported: bool = False
    precision: FloatFormat = FloatFormat.FLOAT32
    accuracy: Accuracy | None = None
    # With needs_file.
    wanted: Position | None = None
    # The error's code and detail.
    error: tuple[str, str] = ("", "")


class NotDelivered(Exception):
    """The worker was gone before it got the call, so the call is not to blame."""


@dataclass(frozen=True)
class Heartbeat:
    identity: Identity
    # Changes with every beat. It comes from another machine's clock, so it is never compared with ours.
    stamp: float
    busy: bool


class Transport(Protocol):
    """How a server reaches its workers. `cluster` does it over Dask, and the tests in process."""

    def issue_ticket(self, request: JoinRequest) -> Ticket:
        """What a worker on another machine needs to connect. Raises Invalid for one that could not take work."""

    async def run_local_worker(self, config: WorkerConfig) -> None:
        """Keeps a worker on this machine until it is cancelled."""

    async def heartbeats(self) -> Mapping[str, Heartbeat]:
        """Returns each worker's latest heartbeat, by address. Raises OSError during an outage."""

    async def call(self, address: str, operation: str, *arguments: Any) -> Any:
        """Calls one of `StepRunner.operations`. Raises NotDelivered, or OSError if the connection broke meanwhile."""

    def disconnect(self, address: str) -> None:
        """Calls that are under way there fail with OSError."""

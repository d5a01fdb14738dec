"""What the server and its workers say to each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from app.engine.arithmetic import Arithmetic
from app.graph.ir import Graph
from app.schemas.accuracy import Accuracy


@dataclass(frozen=True)
class WorkerConfig:
    """What a worker process is started with."""

    name: str
    host: str
    backend: str
    threads: int
    memory_limit_bytes: int
    prepared_bytes: int
    # Whether it also runs the steps of devices that have no worker.
    shared: bool


@dataclass(frozen=True)
class Identity:
    """What a worker tells the scheduler about itself. Its device has its name."""

    name: str
    host: str
    pid: int
    backend: str
    shared: bool
    version: str
    type: str
    product: str
    driver_version: str


@dataclass(frozen=True)
class StepCall:
    run_id: str
    # Names the prepared step. The graph is sent only after a worker says that it lacks it.
    key: str
    inputs: Mapping[str, Any]
    seconds_left: float
    graph: Graph | None = None
    arithmetic: Mapping[str, Arithmetic] | None = None
    profile: bool = False
    # Given these outputs of a finished run, the worker checks them against a full-precision run of the graph.
    verify: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class StepReply:
    # busy: it is running another replica's step. leaving: it is draining.
    status: Literal["done", "failed", "unprepared", "busy", "leaving"]
    outputs: Mapping[str, Any] = field(default_factory=dict)
    us: float = 0.0
    # The step had run there before, so `us` is a fair sample.
    warm: bool = False
    operation_us: Mapping[str, float] = field(default_factory=dict)
    accuracy: Accuracy | None = None
    # The error's code and detail.
    error: tuple[str, str] = ("", "")

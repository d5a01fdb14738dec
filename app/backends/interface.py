"""The interface behind which a probe or a worker finds its device, and the numpy implementation."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import threadpoolctl

from app import __version__
from app.engine.arithmetic import Arithmetic
from app.engine.executable import Executable, kernel_kind
from app.engine.program import Target
from app.graph.composites import COMPOSITES
from app.graph.ir import Graph, Operation
from app.graph.operators import standard_operators

_RAPL = Path("/sys/class/powercap/intel-rapl:0/energy_uj")


@dataclass(frozen=True)
class Hardware:
    type: str
    product: str
    # Everything that changes the device's speed or results.
    driver_version: str


class Prepared(Protocol):
    def prepare(self, inputs: Mapping[str, Any]) -> None:
        """Does whatever a first run on inputs of these shapes would, so that it is not timed."""

    def run(self, inputs: Mapping[str, Any], times_us: dict[str, float] | None = None) -> dict[str, Any]:
        """Returns once the outputs are in host memory."""


class Backend(Protocol):
    name: str
    hardware: Hardware

    def load(self, graph: Graph, arithmetic: Mapping[str, Arithmetic] | None = None) -> Prepared: ...

    def operators(self) -> Mapping[str, str | None] | None:
        """Each operator on offer with its kind of kernel, or None if only trying them can tell."""

    def joules(self) -> float | None:
        """A rising count of the energy used, where the hardware has one that can be read."""


def kernel_kinds() -> dict[str, str | None]:
    """Every operator, with the kind of kernel that Muster's own runtime has for it."""
    names = {*standard_operators(), *(composite.counts_as for composite in COMPOSITES.values())}
    return {op: kernel_kind(Operation("", op, (), ())) for op in sorted(names)}


def cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text(errors="replace").splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.lower().startswith(("model name", "hardware")))
    return next(names, "") or platform.processor() or platform.machine()


class NumpyBackend:
    name = "numpy"

    def __init__(self, threads: int, memory_limit_bytes: int) -> None:
        threadpoolctl.threadpool_limits(threads)
        self._target = Target(np, memory_limit_bytes)
        blas = [x for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"]
        libraries = [f"{x['internal_api']} {x['version']} {x.get('architecture') or ''}".strip() for x in blas[:1]]
        parts = [f"muster {__version__}", f"numpy {np.__version__}", *libraries, f"threads {threads}"]
        self.hardware = Hardware("CPU", cpu_name(), ", ".join(parts))

    def load(self, graph: Graph, arithmetic: Mapping[str, Arithmetic] | None = None) -> Prepared:
        return Executable(graph, self._target, arithmetic)

    def operators(self) -> Mapping[str, str | None]:
        return kernel_kinds()

    def joules(self) -> float | None:
        try:
            return int(_RAPL.read_text()) / 1e6
        except (OSError, ValueError):
            return None

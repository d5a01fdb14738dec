"""Muster's own engine on the CPU."""

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np
import threadpoolctl

from app import __version__
from app.backends.interface import STRICT, Backend, BackendConfig, Hardware, LoadedGraph, Numerics
from app.backends.machine import cpu_name
from app.engine.executable import Executable, kernel_kind
from app.engine.program import Target
from app.engine.sharing import SharedConstants
from app.graph.composites import COMPOSITES
from app.graph.ir import Graph, Operation
from app.graph.operators import standard_operators


def kernel_kinds() -> dict[str, str | None]:
    """Every operator, with the kind of kernel that the engine has for it."""
    names = {*standard_operators(), *(composite.counts_as for composite in COMPOSITES.values())}
    return {op: kernel_kind(Operation("", op, (), ())) for op in sorted(names)}


def _blas_version() -> str | None:
    for library in threadpoolctl.threadpool_info():
        if library["user_api"] == "blas":
            return f"{library['internal_api']} {library['version']} {library.get('architecture') or ''}".strip()
    return None


class NumpyBackend(Backend):
    name = "numpy"
    # The BLAS starts its threads as numpy is imported.
    can_vary_cores = False

    def __init__(self, config: BackendConfig) -> None:
        self._thread_pools = threadpoolctl.ThreadpoolController()
        # The limit is the whole process's, so a variant sets it only while it is in effect.
        if not config.changes:
            self._thread_pools.limit(limits=config.threads)
            # Otherwise the limits that any other thread sets are ignored in silence.
            threadpoolctl.OpenBLASController.clear_controlling_thread()
        self._target = Target(np, config.memory_limit_bytes, shared_constants=SharedConstants())
        parts = [f"muster {__version__}", f"numpy {np.__version__}", _blas_version(), f"threads {config.threads}"]
        self.hardware = Hardware("CPU", cpu_name(), ", ".join(filter(None, parts)))

    def load(self, graph: Graph, numerics: Numerics = STRICT) -> LoadedGraph:
        """A relaxed graph stays in float32, because numpy is slower in float16."""
        return Executable(graph, self._target, numerics.imitated)

    @contextlib.contextmanager
    def in_effect(self, config: BackendConfig) -> Iterator[None]:
        with super().in_effect(config), self._thread_pools.limit(limits=config.threads):
            yield

    def recipe(self, config: BackendConfig) -> list[str]:
        return [f"threadpoolctl.threadpool_limits({config.threads})"]

    def operators(self) -> Mapping[str, str | None]:
        return kernel_kinds()

"""The back end `executorch`."""

from importlib.metadata import version
from pathlib import Path

from app.backends.cores import pinned_to, pinning_recipe
from app.backends.executorch import runtime
from app.backends.executorch.model import ExecuTorchModel
from app.backends.interface import STRICT, Backend, BackendConfig, Hardware, LoadedGraph, Numerics, OpenModel
from app.backends.machine import cpu_name
from app.errors import NotRunnable
from app.graph.ir import Graph


class ExecuTorchBackend(Backend):
    name = "executorch"
    formats = ("pte",)
    takes_graphs = False
    # The process has one pool of threads, which stay where they were started.
    can_vary_cores = False

    def __init__(self, config: BackendConfig) -> None:
        self._threads = config.threads
        with pinned_to(config.cores):
            runtime.use_threads(config.threads)
        driver_version = f"executorch {version('executorch')}, torch {version('torch')}, threads={config.threads}"
        self.hardware = Hardware("CPU", cpu_name(), driver_version)

    def open(self, path: Path, numerics: Numerics = STRICT) -> OpenModel:
        numerics.refuse_imitation("ExecuTorch")
        return ExecuTorchModel(path, self._threads)

    def recipe(self, config: BackendConfig) -> list[str]:
        return [*pinning_recipe(config.cores), *runtime.recipe(self._threads)]

    def load(self, graph: Graph, numerics: Numerics = STRICT) -> LoadedGraph:
        raise NotRunnable("ExecuTorch runs only whole .pte files.")

"""The back ends `litert`, `litert:gpu` and `litert:external`."""

from collections.abc import Mapping
from pathlib import Path

import ai_edge_litert

from app.backends.interface import STRICT, BackendConfig, Hardware, LoadedGraph, Numerics
from app.backends.litert.external import delegate_hardware
from app.backends.litert.interpreted import InterpretedModel
from app.backends.litert.options import Options, Variant
from app.backends.litert.outline import Outline
from app.backends.machine import cpu_joules, cpu_name
from app.backends.runtime import OpenModel, Runtime
from app.errors import NotRunnable
from app.graph.ir import Graph

_RUNTIME_VERSION = f"litert {ai_edge_litert.__version__}"


class LiteRtBackend:
    formats: tuple[str, ...] = ("tflite",)
    takes_graphs = False

    def __init__(self, config: BackendConfig) -> None:
        self._options = Options.of(config)
        self.name = "litert" if self._options.variant is Variant.CPU else f"litert:{self._options.variant}"
        self.hardware = _hardware(self._options)

    def open(self, path: Path, numerics: Numerics = STRICT) -> OpenModel:
        """Only the option `precision` turns float16 on, since it is slower on some hardware that offers it."""
        return self._open(path, numerics)

    def _open(self, source: Path | bytes, numerics: Numerics) -> OpenModel:
        if numerics.imitated:
            raise NotRunnable("LiteRT cannot imitate another device's arithmetic.")
        if self._options.variant is Variant.GPU or self._options.precision == "float16":
            raise NotRunnable("LiteRT runs only in float32 on the CPU.")
        return InterpretedModel(Outline(source), self._options)

    def reference(self) -> Runtime:
        return LiteRtBackend(BackendConfig("litert", self._options.threads, options={"xnnpack": "false"}))

    def load(self, graph: Graph, numerics: Numerics = STRICT) -> LoadedGraph:
        raise NotRunnable("LiteRT runs only whole TFLite files.")

    def operators(self) -> Mapping[str, str | None] | None:
        return None

    def joules(self) -> float | None:
        return cpu_joules() if self._options.variant is Variant.CPU else None


def _hardware(options: Options) -> Hardware:
    if options.variant is Variant.EXTERNAL:
        return delegate_hardware(options, _RUNTIME_VERSION)
    return Hardware("CPU", cpu_name(), ", ".join([_RUNTIME_VERSION, *options.stated()]))

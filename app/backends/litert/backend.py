"""The back ends `litert`, `litert:gpu` and `litert:external`, and the hardware behind each."""

import hashlib
from dataclasses import replace
from functools import cache
from pathlib import Path

import ai_edge_litert
import numpy as np

from app.backends.cores import pinning_recipe
from app.backends.interface import STRICT, Backend, BackendConfig, Hardware, LoadedGraph, Numerics, OpenModel
from app.backends.litert.compiled import CompiledModel
from app.backends.litert.interpreted import InterpretedModel
from app.backends.litert.log import LoggedAdapter
from app.backends.litert.options import Options, Processor
from app.backends.litert.outline import Outline
from app.backends.litert.recipe import recipe_for
from app.backends.machine import cpu_name, vulkan_adapters
from app.backends.native import captured
from app.errors import Invalid, NotRunnable, RunFailed
from app.formats.tflite_writer import Table, TfliteWriter
from app.graph.ir import Array, Graph

_RUNTIME_VERSION = f"litert {ai_edge_litert.__version__}"
_SHAPE = (1, 4)
# Added to 1, it is lost in float16 and kept in float32.
_SMALL = 2**-14


class LiteRtBackend(Backend):
    formats = ("tflite",)
    takes_graphs = False

    def __init__(self, config: BackendConfig) -> None:
        self._options = Options.of(config)
        self.name = "litert" if self._options.processor is Processor.CPU else f"litert:{self._options.processor}"
        self.hardware = _hardware_of(self._options)
        # On a CPU, float16 is slower on some hardware that offers it, so only the option `precision` turns it on.
        self.relaxes = self._options.processor is Processor.GPU and self._options.precision == "float32"

    def open(self, path: Path, numerics: Numerics = STRICT) -> OpenModel:
        if numerics.imitated:
            raise NotRunnable("LiteRT cannot imitate another device's arithmetic.")
        if numerics.relaxed and self.relaxes:
            return CompiledModel(Outline(path), replace(self._options, precision="float16"))
        if self._options.needs_compiled_model:
            return CompiledModel(Outline(path), self._options)
        return InterpretedModel(Outline(path), self._options)

    def settings(self, config: BackendConfig) -> dict[str, list[str]]:
        options, settings = self._options, super().settings(config)
        if options.processor is Processor.CPU and options.precision == "float32":
            settings["xnnpack"] = ["true", "false"]
        may_halve = options.processor is Processor.GPU or (options.processor is Processor.CPU and options.xnnpack)
        if may_halve and _computes_float16(replace(options, precision="float16")):
            settings["precision"] = ["float32", "float16"]
        return settings

    def recipe(self, config: BackendConfig) -> list[str]:
        return [*pinning_recipe(config.cores), *recipe_for(self._options)]

    def accelerators(self) -> list[str]:
        return [f"litert:{Processor.GPU}"]

    def reference(self) -> Backend:
        return LiteRtBackend(BackendConfig("litert", self._options.threads, options={"xnnpack": "false"}))

    def load(self, graph: Graph, numerics: Numerics = STRICT) -> LoadedGraph:
        raise NotRunnable("LiteRT runs only whole TFLite files.")


def _hardware_of(options: Options) -> Hardware:
    """Describes the hardware behind a processor. For the GPU and for float16 that takes a trial run."""
    if options.processor is Processor.EXTERNAL:
        return _delegate(options)
    if options.processor is Processor.GPU:
        hardware = _gpu(options)
    else:
        hardware = Hardware("CPU", cpu_name(), ", ".join([_RUNTIME_VERSION, *options.stated()]))
    if options.precision == "float16" and not _computes_float16(options):
        raise NotRunnable(f"LiteRT cannot compute in float16 on {hardware.product}. Leave out precision=float16.")
    return hardware


def _gpu(options: Options) -> Hardware:
    adapter = _adapter()
    with captured():
        offered = vulkan_adapters() if adapter.interface == "Vulkan" else []
    driver = next((x.driver for x in offered if x.name == adapter.name), None)
    versions = [_RUNTIME_VERSION, f"{adapter.interface} {driver or '(driver version unknown)'}"]
    return Hardware("GPU", adapter.name, ", ".join(versions + options.stated()), adapter.is_software)


@cache
def _adapter() -> LoggedAdapter:
    """LiteRT names the adapter once in a process, as it compiles the first model."""
    try:
        log, _ = _trial(Options(Processor.GPU))
    except (NotRunnable, RunFailed) as error:
        raise NotRunnable(
            f"There is no GPU for LiteRT. Install libvulkan1, libegl1 and a Vulkan driver. {error}"
        ) from None
    if adapter := LoggedAdapter.named_in(log):
        return adapter
    raise NotRunnable("LiteRT does not say which GPU it uses. Muster knows only its WebGPU accelerator.")


def _computes_float16(options: Options) -> bool:
    """Given a driver without float16, LiteRT silently computes in float32."""
    try:
        _, sums = _trial(options)
    except (NotRunnable, RunFailed):
        return False
    return bool((sums == 1).all())


def _trial(options: Options) -> tuple[str, Array]:
    """Adds a small number to 1. Returns the compiler's log, and the sums."""
    writer = TfliteWriter()
    terms = [writer.input(np.float32, _SHAPE) for _ in range(2)]
    writer.outputs.append(writer.tensor(np.float32, _SHAPE))
    writer.operation("ADD", terms, writer.outputs, Table("AddOptions"))
    with captured():
        model = CompiledModel(Outline(writer.content()), options)
        model.bind([np.ones(_SHAPE, np.float32), np.full(_SHAPE, _SMALL, np.float32)])
        model.invoke()
        return model.compile_log, model.outputs()[0]


def _delegate(options: Options) -> Hardware:
    """A delegate tells neither the hardware nor a version, so the library's name and digest stand for them."""
    path = Path(options.library)
    if not path.is_file():
        raise Invalid(f"There is no file '{path}'. Give the delegate's full path in the option 'library'.")
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:12]
    return Hardware("ACCELERATOR", path.name, ", ".join([_RUNTIME_VERSION, f"{path.name} {digest}", *options.stated()]))

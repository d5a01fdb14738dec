"""The back end `openvino:DEVICE`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import openvino

from app.backends.cores import pinned_to, pinning_recipe
from app.backends.exported import ExportedGraph
from app.backends.interface import STRICT, SWITCH, Backend, BackendConfig, Hardware, LoadedGraph, Numerics, OpenModel
from app.backends.openvino.core import CPU, PRECISION, DeviceCompiler
from app.backends.openvino.model import OpenVinoExport, OpenVinoModel
from app.errors import Invalid
from app.graph.ir import Graph

_DEVICE_TYPES = {"CPU": "CPU", "GPU": "GPU", "NPU": "ACCELERATOR"}
_DRIVER_VERSIONS = ("NPU_DRIVER_VERSION", "NPU_COMPILER_VERSION", "GPU_DRIVER_VERSION")
_STATIC_SHAPES = "STATIC_SHAPES"
_REFERENCE_OPTIONS = {"EXECUTION_MODE_HINT": "ACCURACY", PRECISION: "f32"}
_HINT = "PERFORMANCE_HINT"
_PRECISIONS_BY_CAPABILITY = {"FP32": "f32", "BF16": "bf16", "FP16": "f16"}


class OpenVinoBackend(Backend):
    formats = ("onnx", "tflite", "openvino")
    # It keeps to the cores on which the process's first model was compiled.
    can_vary_cores = False

    def __init__(self, config: BackendConfig) -> None:
        options = dict(sorted((key.upper(), value) for key, value in config.options.items()))
        properties = {key: value for key, value in options.items() if key != _STATIC_SHAPES}
        self._config = config
        with pinned_to(config.cores):
            self._compiler = DeviceCompiler(config.suffix.upper().replace(" ", "") or CPU, config.threads, properties)
        self.name = f"openvino:{self._compiler.target}"
        self.hardware = _hardware_of(self._compiler, {"threads": str(config.threads), **options})
        # An NPU compiles only models whose sizes are all known.
        static_shapes = options.get(_STATIC_SHAPES, "yes" if self.hardware.type == "ACCELERATOR" else "no")
        if static_shapes.lower() not in SWITCH:
            raise Invalid(f"The option '{_STATIC_SHAPES}' must be YES or NO, not '{static_shapes}'.")
        self._static_shapes = SWITCH[static_shapes.lower()]
        offered = self._compiler.core.get_property(self._compiler.device, "OPTIMIZATION_CAPABILITIES")
        self._precisions = [name for capability, name in _PRECISIONS_BY_CAPABILITY.items() if capability in offered]
        self.relaxes = "f16" in self._precisions and PRECISION not in properties

    def open(self, path: Path, numerics: Numerics = STRICT) -> OpenModel:
        """OpenVINO chooses the precision, as it would in the user's own program, unless an option names one."""
        numerics.refuse_imitation("OpenVINO")
        return OpenVinoModel(path, self._compiler, self._static_shapes)

    def settings(self, config: BackendConfig) -> dict[str, list[str]]:
        settings = super().settings(config)
        for key, values in {_HINT: ["LATENCY", "THROUGHPUT"], PRECISION: self._precisions}.items():
            # AUTO and HETERO may not tell their default, and in accuracy mode there is no one precision.
            if (default := self._compiler.value_used(key)) in values:
                settings[key] = [default, *(value for value in values if value != default)]
        return settings

    def recipe(self, config: BackendConfig) -> list[str]:
        return [*pinning_recipe(config.cores), *self._compiler.recipe()]

    def accelerators(self) -> list[str]:
        return [f"openvino:{device}" for device in self._compiler.core.available_devices if device != CPU]

    def reference(self) -> Backend:
        return OpenVinoBackend(replace(self._config, name=f"openvino:{CPU}", options=_REFERENCE_OPTIONS))

    def load(self, graph: Graph, numerics: Numerics = STRICT) -> LoadedGraph:
        numerics.refuse_imitation("OpenVINO")
        in_float16 = numerics.relaxed and self.relaxes
        return ExportedGraph(graph, partial(OpenVinoExport, self._compiler, in_float16=in_float16))


def _hardware_of(compiler: DeviceCompiler, settings: Mapping[str, str]) -> Hardware:
    """Describes the device that OpenVINO really uses. For AUTO, that need not be the first one named."""
    core, device = compiler.core, compiler.device
    offered = core.get_property(device, "SUPPORTED_PROPERTIES")
    release = openvino.get_version().partition("-")[0]
    where = device if compiler.target == device else f"{compiler.target} on {device}"
    drivers = [f"{key} {core.get_property(device, key)}" for key in _DRIVER_VERSIONS if key in offered]
    options = [f"{key}={value}" for key, value in settings.items()]
    return Hardware(
        _DEVICE_TYPES.get(device.partition(".")[0], "OTHER"),
        core.get_property(device, "FULL_DEVICE_NAME").strip(),
        ", ".join([f"openvino {release}", where, *drivers, *options]),
    )

"""The back end `onnxruntime:PROVIDER`, and the hardware behind it."""

import contextlib
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnxruntime

from app.backends.compiler import Compiler
from app.backends.cores import pinning_recipe
from app.backends.interface import STRICT, Backend, BackendConfig, Hardware, LoadedGraph, Numerics, OpenModel
from app.backends.machine import Adapter, AdapterType, cpu_name, vulkan_adapters
from app.backends.onnxruntime import choices, intel, nvidia, qnn
from app.backends.onnxruntime.model import ExportSession, OnnxRuntimeModel
from app.backends.onnxruntime.providers import QNN, WEBGPU, Provider, find_provider, is_same, short_name
from app.backends.onnxruntime.sessions import OPTIMIZATION, SessionFactory
from app.errors import Invalid, NotRunnable
from app.graph.ir import Graph

_DEVICE_TYPES = {"CPU": "CPU", "GPU": "GPU", "NPU": "ACCELERATOR"}


class OnnxRuntimeBackend(Backend):
    formats = ("onnx",)

    def __init__(self, config: BackendConfig) -> None:
        options = dict(config.options)
        # The device is named for this one, whichever takes its place on the same hardware.
        self._own = find_provider(config.suffix or "CPU", options.pop("library", None), options.pop("device", None))
        provider = self._own
        if wanted := options.pop(choices.PROVIDER, None):
            provider, options = _in_place_of(self._own, wanted, options)
        if provider.name == QNN:
            options = qnn.with_hexagon(options)
        if provider.name in nvidia.PROVIDERS:
            nvidia.preload()
        if provider.name == nvidia.CUDA and (wanted or config.changes):
            options = nvidia.without_tensorrts(options)  # They are for the variants on TensorRT.
        added = intel.defaults(provider, config.threads, options) if provider.name == intel.OPENVINO else {}
        self._config = config
        self.sessions = SessionFactory(provider, config.threads, added | options)
        self.name = f"onnxruntime:{self._own.name}"
        self.can_vary_cores = provider.name != intel.OPENVINO
        stated = dict(sorted({**added, **config.options}.items()))
        self.hardware = _hardware_of(self._own, {"threads": str(config.threads), **stated})

    def check_options(self) -> None:
        if not self.sessions.provider.is_plain_cpu:
            _ = self._trial_session

    @cached_property
    def _trial_session(self) -> Any:
        # This imports onnx, which running a file does not need.
        from app.backends.onnxruntime.trial import require_working

        with self.in_effect(self._config):
            return require_working(self.sessions)

    def settings(self, config: BackendConfig) -> dict[str, list[str]]:
        settings = super().settings(config) | self._providers_settings()
        is_cpu = self.hardware.type == "CPU"
        # "all" adds the CPU's blocked layouts, and "extended" adds fused nodes that an accelerator may refuse.
        settings[OPTIMIZATION] = ["all", "extended" if is_cpu else "basic"]
        if is_cpu:
            settings[choices.SPINNING] = ["1", "0"]
        settings[choices.PROVIDER] = [short_name(self._own.name)]
        for name in choices.alternatives_to(self._own) if choices.PROVIDER not in config.options else ():
            with contextlib.suppress(Invalid, NotRunnable):
                other = OnnxRuntimeBackend(config.with_options({choices.PROVIDER: name}))
                other.check_options()
                settings = other._providers_settings() | settings
                settings[choices.PROVIDER].append(short_name(name))
        return settings

    def _providers_settings(self) -> dict[str, list[str]]:
        provider = self.sessions.provider
        reported = {} if provider.is_plain_cpu else self._trial_session.get_provider_options().get(provider.name, {})
        return choices.tunable_options(provider.name, reported)

    def recipe(self, config: BackendConfig) -> list[str]:
        return [*pinning_recipe(config.cores), *self.sessions.recipe()]

    def accelerators(self) -> list[str]:
        return [f"onnxruntime:{name}" for name in choices.accelerator_providers()]

    def for_computing(self, config: BackendConfig) -> Backend:
        self.check_options()
        return self

    def open(self, path: Path, numerics: Numerics = STRICT) -> OpenModel:
        numerics.refuse_imitation("ONNX Runtime")
        return OnnxRuntimeModel(path, self.sessions)

    def reference(self) -> Backend:
        options = {OPTIMIZATION: "disable"} if self.sessions.provider.is_plain_cpu else {}
        return OnnxRuntimeBackend(replace(self._config, name="onnxruntime:CPU", options=options))

    def load(self, graph: Graph, numerics: Numerics = STRICT) -> LoadedGraph:
        # This imports onnx and Muster's operators, which running a file does not need.
        from app.backends.exported import ExportedGraph

        numerics.refuse_imitation("ONNX Runtime")
        return ExportedGraph(graph, partial(ExportSession, self.sessions))


def _in_place_of(own: Provider, wanted: str, options: dict[str, str]) -> tuple[Provider, dict[str, str]]:
    """The provider that the option names, and the options as it needs them."""
    choices.require_alternative(own, wanted)
    provider = own if is_same(own.name, wanted) else find_provider(wanted)
    if own.is_plain_cpu and provider.name == intel.OPENVINO:
        return provider, options | {"device_type": "CPU"}
    return provider, options


def open_provider(config: BackendConfig) -> Backend | Compiler:
    """Gives a compiler where the provider only simulates its hardware, and otherwise a runtime."""
    backend = OnnxRuntimeBackend(config)
    provider = backend.sessions.provider
    if provider.name != QNN or not qnn.is_simulated(provider):
        return backend
    # This imports onnx and Muster's reader, which running a file does not need.
    from app.backends.onnxruntime.hexagon import HexagonCompiler

    return HexagonCompiler(backend, config.options.get("soc_model"))


def _hardware_of(provider: Provider, settings: Mapping[str, str]) -> Hardware:
    """A provider's name does not tell its hardware: OpenVINO's may be on the CPU."""
    versions = [f"onnxruntime {onnxruntime.__version__}", _provider_version(provider)]
    options = [f"{key}={value}" for key, value in settings.items()]
    if provider.name == WEBGPU and sys.platform == "linux":
        adapter = _webgpu_adapter(settings)
        is_software = adapter.type is AdapterType.SOFTWARE
        return Hardware("GPU", adapter.name, ", ".join([*versions, adapter.driver, *options]), is_software)
    if provider.name == QNN and qnn.is_hexagon(settings):
        chip = f" of SoC model {settings['soc_model']}" if "soc_model" in settings else ""
        return Hardware("ACCELERATOR", f"Qualcomm Hexagon{chip}", ", ".join(versions + options))
    if provider.name in nvidia.PROVIDERS and not provider.is_plugin:
        card, bus_id = nvidia.card_name_and_bus_id(settings.get("device_id", "0"))
        return Hardware("GPU", card, ", ".join([*versions, nvidia.driver_version(), *options]), pci_bus_id=bus_id)
    if provider.name == intel.OPENVINO and not provider.is_plugin:
        return Hardware(*_openvino_device(intel.target_of(provider, settings)), ", ".join(versions + options))
    candidates = {_type_and_product(x.device) for x in provider.devices}
    kind, product = candidates.pop() if len(candidates) == 1 else ("OTHER", provider.name)
    return Hardware(kind, product, ", ".join(versions + options))


def _provider_version(provider: Provider) -> str:
    if provider.name == QNN and find_spec("onnxruntime_qnn"):  # The plugin's own number does not follow its releases.
        return f"{QNN} {metadata.version('onnxruntime-qnn')}"
    version = provider.devices[0].ep_metadata.get("version") if provider.is_plugin else None
    return f"{provider.name} {version}" if version else provider.name


def _type_and_product(device: Any) -> tuple[str, str]:
    kind = _DEVICE_TYPES.get(device.type.name, "OTHER")
    if kind == "CPU":
        return kind, cpu_name()
    pci_name = f"{device.vendor} {device.vendor_id:04x}:{device.device_id:04x}".strip()
    return kind, device.metadata.get("Description", pci_name)


def _openvino_device(target: str) -> tuple[str, str]:
    """With AUTO, HETERO or MULTI the provider does not tell which device ran, so none is named."""
    kind = _DEVICE_TYPES.get(target.partition(".")[0], "OTHER")
    if kind == "CPU":
        return kind, cpu_name()
    name = None if kind == "OTHER" else intel.device_name(target)
    return kind, name or f"OpenVINO {target}"


def _webgpu_adapter(settings: Mapping[str, str]) -> Adapter:
    """Finds the adapter that WebGPU takes. ONNX Runtime names any PCI card, even one without a Vulkan driver."""
    adapters = vulkan_adapters()
    if not adapters:
        raise NotRunnable("WebGPU needs Vulkan, which found no GPU. Install libvulkan1 and the GPU's Vulkan driver.")
    saves_power = any(key.endswith("powerPreference") and value == "low-power" for key, value in settings.items())
    real = [AdapterType.DISCRETE, AdapterType.INTEGRATED]
    order = [*(reversed(real) if saves_power else real), AdapterType.VIRTUAL, AdapterType.SOFTWARE, AdapterType.OTHER]
    return min(adapters, key=lambda adapter: order.index(adapter.type))

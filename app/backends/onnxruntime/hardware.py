"""Describes the hardware behind a provider. A provider's name does not tell: OpenVINO's may be on the CPU."""

import sys
from collections.abc import Mapping
from typing import Any

import onnxruntime

from app.backends.interface import Hardware
from app.backends.machine import cpu_name
from app.backends.onnxruntime.providers import Provider
from app.backends.vulkan import Adapter, AdapterType, vulkan_adapters
from app.errors import NotRunnable

_DEVICE_TYPES = {"CPU": "CPU", "GPU": "GPU", "NPU": "ACCELERATOR"}
_WEBGPU = "WebGpuExecutionProvider"


def hardware_of(provider: Provider, settings: Mapping[str, str]) -> Hardware:
    versions = [f"onnxruntime {onnxruntime.__version__}", _provider_version(provider)]
    options = [f"{key}={value}" for key, value in settings.items()]
    if provider.name == _WEBGPU and sys.platform == "linux":
        adapter = _webgpu_adapter(settings)
        is_software = adapter.type is AdapterType.SOFTWARE
        return Hardware("GPU", adapter.name, ", ".join([*versions, adapter.driver, *options]), is_software)
    candidates = {_type_and_product(x.device) for x in provider.devices}
    kind, product = candidates.pop() if len(candidates) == 1 else ("OTHER", provider.name)
    return Hardware(kind, product, ", ".join(versions + options))


def _provider_version(provider: Provider) -> str:
    version = provider.devices[0].ep_metadata.get("version") if provider.is_plugin else None
    return f"{provider.name} {version}" if version else provider.name


def _type_and_product(device: Any) -> tuple[str, str]:
    kind = _DEVICE_TYPES.get(device.type.name, "OTHER")
    if kind == "CPU":
        return kind, cpu_name()
    pci_name = f"{device.vendor} {device.vendor_id:04x}:{device.device_id:04x}".strip()
    return kind, device.metadata.get("Description", pci_name)


def _webgpu_adapter(settings: Mapping[str, str]) -> Adapter:
    """The one that WebGPU takes. ONNX Runtime names a card on the PCI bus, even one that has no Vulkan driver."""
    adapters = vulkan_adapters()
    if not adapters:
        raise NotRunnable("WebGPU needs Vulkan, which found no GPU. Install libvulkan1 and the GPU's Vulkan driver.")
    saves_power = any(key.endswith("powerPreference") and value == "low-power" for key, value in settings.items())
    real = [AdapterType.DISCRETE, AdapterType.INTEGRATED]
    order = [*(reversed(real) if saves_power else real), AdapterType.VIRTUAL, AdapterType.SOFTWARE, AdapterType.OTHER]
    return min(adapters, key=lambda adapter: order.index(adapter.type))

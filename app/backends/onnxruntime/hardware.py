"""Describes the hardware behind a provider. A provider's name does not tell: OpenVINO's may be on the CPU."""

from collections.abc import Mapping
from typing import Any

import onnxruntime

from app.backends.interface import Hardware
from app.backends.machine import cpu_name
from app.backends.onnxruntime.providers import Provider

_DEVICE_TYPES = {"CPU": "CPU", "GPU": "GPU", "NPU": "ACCELERATOR"}


def hardware_of(provider: Provider, settings: Mapping[str, str]) -> Hardware:
    versions = [f"onnxruntime {onnxruntime.__version__}", _provider_version(provider)]
    options = [f"{key}={value}" for key, value in settings.items()]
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

"""Finds an execution provider, built in or from a plugin, and the hardware that it reports."""

import functools
import importlib
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime

from app.backends.native import failing_as
from app.errors import Invalid, NotRunnable

CPU = "CPUExecutionProvider"
QNN = "QNNExecutionProvider"
WEBGPU = "WebGpuExecutionProvider"
_SUFFIX = "ExecutionProvider"
_PLUGIN_PREFIXES = ("onnxruntime_ep_", "onnxruntime_qnn")
FATAL_ONLY = 4


@dataclass(frozen=True)
class Provider:
    name: str
    # ONNX Runtime's OrtEpDevice for each piece of hardware that the provider may run on. Many report none.
    devices: Sequence[Any] = ()
    is_plugin: bool = False
    # Which of a plugin's devices was chosen.
    device_index: int = 0

    @property
    def is_plain_cpu(self) -> bool:
        return self.name == CPU


def find_provider(wanted: str, library: str | None = None, device: str | None = None) -> Provider:
    """`wanted` is in any case, with or without "ExecutionProvider". `device` chooses among a plugin's hardware."""
    onnxruntime.set_default_logger_severity(FATAL_ONLY)
    if library:
        _register(Path(library).resolve(), is_qnn(wanted))
    elif not _available(wanted):
        _register_installed(wanted)
    name = _available(wanted)
    if name is None:
        raise NotRunnable(
            f"ONNX Runtime has no provider '{wanted}'. It has: {', '.join(onnxruntime.get_available_providers())}. "
            "Others come with the extras webgpu and qnn, or from the option 'library'. The extras onnxruntime-gpu and "
            "onnxruntime-openvino replace this build, so uninstall it first."
        )
    devices = [x for x in onnxruntime.get_ep_devices() if x.ep_name == name]
    if any("library_path" in x.ep_metadata for x in devices):
        has_hexagon = name == QNN and any(x.device.type.name == "NPU" for x in devices)
        index = _index_of(devices, device or ("NPU" if has_hexagon else "0"))
        return Provider(name, [devices[index]], is_plugin=True, device_index=index)
    if device:
        raise Invalid(f"The option 'device' is for plugins. {name} is built in, so use its own options.")
    return Provider(name, devices)


def is_qnn(wanted: str) -> bool:
    return is_same(wanted, QNN)


def short_name(name: str) -> str:
    return name.removesuffix(_SUFFIX)


def is_same(name: str, other: str) -> bool:
    return name.lower().removesuffix(_SUFFIX.lower()) == other.lower().removesuffix(_SUFFIX.lower())


def plugin_names() -> list[str]:
    """Of the providers in installed plugins. One that cannot be loaded goes by its module, and says why when tried."""
    names = []
    for module in _plugin_modules():
        try:
            with failing_as(NotRunnable, module):
                names += importlib.import_module(module).get_ep_names()
        except NotRunnable:
            names.append(module.rpartition("_")[2])
    return names


def _plugin_modules() -> list[str]:
    return [module.name for module in pkgutil.iter_modules() if module.name.startswith(_PLUGIN_PREFIXES)]


def _available(wanted: str) -> str | None:
    names = [*onnxruntime.get_available_providers(), *(x.ep_name for x in onnxruntime.get_ep_devices())]
    return next((name for name in names if is_same(name, wanted)), None)


def _register_installed(wanted: str) -> None:
    for module in _plugin_modules():
        with failing_as(NotRunnable, f"The plugin {module} cannot be loaded"):
            package = importlib.import_module(module)
            if not any(is_same(name, wanted) for name in package.get_ep_names()):
                continue
            _register(Path(package.get_library_path()).resolve(), is_qnn(wanted))
        if not _available(wanted):
            raise NotRunnable(f"The plugin {module} found no hardware that it can use. Check the driver.")
        return


@functools.cache
def _register(library: Path, as_qnn: bool) -> None:
    """A process can register a library only once. QNN takes the name that it is registered under as its own."""
    with failing_as(NotRunnable, f"ONNX Runtime cannot load {library}"):
        onnxruntime.register_execution_provider_library(QNN if as_qnn else str(library), str(library))


def _index_of(devices: Sequence[Any], wanted: str) -> int:
    for index, device in enumerate(devices):
        if wanted.upper() in (str(index), device.device.type.name):
            return index
    offered = ", ".join(f"{index} ({device.device.type.name})" for index, device in enumerate(devices))
    raise NotRunnable(f"{devices[0].ep_name} has no device '{wanted}'. It has: {offered}.")

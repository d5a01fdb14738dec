"""What is particular to NVIDIA's providers. The driver is asked for the card's name, as ONNX Runtime may have none."""

import contextlib
import ctypes
import functools
import io
import sys
from collections.abc import Mapping

import onnxruntime

from app.errors import Invalid, NotRunnable

CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
PROVIDERS = (CUDA, TENSORRT)
_DRIVER, _NVML = ("nvcuda.dll", "nvml.dll") if sys.platform == "win32" else ("libcuda.so.1", "libnvidia-ml.so.1")
_TEXT_LENGTH = 256
# How TensorRT's own options start.
_TENSORRTS = "trt_"


@functools.cache
def preload() -> None:
    """pip puts CUDA and cuDNN where the system's loader does not look."""
    # It prints what it misses, which would spoil a command's JSON. A trial session reports the same.
    with contextlib.redirect_stdout(io.StringIO()):
        onnxruntime.preload_dlls()


def with_cuda_behind(options: Mapping[str, str]) -> list[tuple[str, dict[str, str]]]:
    """TensorRT, and CUDA on the same card. Without it, the nodes that TensorRT leaves would go to the CPU."""
    tensorrts = {key: value for key, value in options.items() if key.startswith(_TENSORRTS) or key == "device_id"}
    return [(TENSORRT, tensorrts), (CUDA, {"device_id": "0", **without_tensorrts(options)})]


def without_tensorrts(options: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in options.items() if not key.startswith(_TENSORRTS)}


def card_name_and_bus_id(device_id: str) -> tuple[str, str]:
    """CUDA numbers the cards as the provider does, also under CUDA_VISIBLE_DEVICES."""
    if not (device_id.isascii() and device_id.isdigit() and len(device_id) < 5):
        raise Invalid(f"The option 'device_id' is a GPU's number, such as 0, not '{device_id}'.")
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        raise NotRunnable(f"NVIDIA's driver is not installed: there is no {_DRIVER}.") from None
    card = ctypes.c_int()
    name, bus_id = ctypes.create_string_buffer(_TEXT_LENGTH), ctypes.create_string_buffer(_TEXT_LENGTH)
    if error := (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(card), int(device_id))
        or driver.cuDeviceGetName(name, _TEXT_LENGTH, card)
        or driver.cuDeviceGetPCIBusId(bus_id, _TEXT_LENGTH, card)
    ):
        raise NotRunnable(f"NVIDIA's driver finds no GPU {device_id} (CUDA error {error}). See what nvidia-smi lists.")
    return name.value.decode(errors="replace"), bus_id.value.decode()


def driver_version() -> str:
    version = ctypes.create_string_buffer(_TEXT_LENGTH)
    with contextlib.suppress(OSError):  # Containers often hide NVML.
        nvml = ctypes.CDLL(_NVML)
        if not nvml.nvmlInit_v2():
            nvml.nvmlSystemGetDriverVersion(version, _TEXT_LENGTH)
            nvml.nvmlShutdown()
    return f"driver {version.value.decode() or 'unknown'}"

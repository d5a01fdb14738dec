"""Facts about this machine's CPU and GPUs. The Vulkan loader is asked directly, as no runtime names the driver."""

import ctypes
import platform
import subprocess
import sys
from ctypes import Structure, byref, c_char, c_int32, c_uint8, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from app.backends.cpu_names import name_in

_BOARD_MODEL = Path("/proc/device-tree/model")
_CPUINFO = Path("/proc/cpuinfo")
_LOADER = "libvulkan.so.1"
_VERSION_1_1 = 1 << 22 | 1 << 12
_SUCCESS = 0
_MAX_ADAPTERS = 64
# Values of VkStructureType.
_APPLICATION_INFO = 0
_INSTANCE_CREATE_INFO = 1
_PROPERTIES_2 = 1000059001
_DRIVER_PROPERTIES = 1000196000


def cpu_name() -> str:
    """A board goes by its own name, as it does over ssh: many boards have the same cores."""
    if sys.platform == "darwin":
        asked = subprocess.run(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], capture_output=True, text=True)
        name = asked.stdout.strip()
    else:
        name = _text_of(_BOARD_MODEL) or name_in(_text_of(_CPUINFO))
    return name or platform.processor() or platform.machine()


def _text_of(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0 \n")
    except OSError:
        return ""


class AdapterType(IntEnum):
    OTHER = 0
    INTEGRATED = 1
    DISCRETE = 2
    VIRTUAL = 3
    SOFTWARE = 4


@dataclass(frozen=True)
class Adapter:
    name: str
    type: AdapterType
    driver: str


class _ApplicationInfo(Structure):
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("pApplicationName", c_void_p),
        ("applicationVersion", c_uint32),
        ("pEngineName", c_void_p),
        ("engineVersion", c_uint32),
        ("apiVersion", c_uint32),
    ]


class _InstanceCreateInfo(Structure):
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("flags", c_uint32),
        ("pApplicationInfo", c_void_p),
        ("enabledLayerCount", c_uint32),
        ("ppEnabledLayerNames", c_void_p),
        ("enabledExtensionCount", c_uint32),
        ("ppEnabledExtensionNames", c_void_p),
    ]


class _Properties(Structure):
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("apiVersion", c_uint32),
        ("driverVersion", c_uint32),
        ("vendorID", c_uint32),
        ("deviceID", c_uint32),
        ("deviceType", c_int32),
        ("deviceName", c_char * 256),
        ("roomForLimits", c_uint64 * 128),
    ]


class _DriverProperties(Structure):
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("driverID", c_int32),
        ("driverName", c_char * 256),
        ("driverInfo", c_char * 256),
        ("conformanceVersion", c_uint8 * 4),
    ]


def vulkan_adapters() -> list[Adapter]:
    """Lists the adapters in the loader's order. The list is empty without a loader or a driver."""
    try:
        loader = ctypes.CDLL(_LOADER)
    except OSError:
        return []
    application = _ApplicationInfo(sType=_APPLICATION_INFO, apiVersion=_VERSION_1_1)
    wanted = _InstanceCreateInfo(sType=_INSTANCE_CREATE_INFO, pApplicationInfo=ctypes.addressof(application))
    instance = c_void_p()
    if loader.vkCreateInstance(byref(wanted), None, byref(instance)) != _SUCCESS:
        return []
    try:
        count, handles = c_uint32(_MAX_ADAPTERS), (c_void_p * _MAX_ADAPTERS)()
        if loader.vkEnumeratePhysicalDevices(instance, byref(count), handles) != _SUCCESS:
            return []
        return [_adapter(loader, c_void_p(handle)) for handle in handles[: count.value]]
    finally:
        loader.vkDestroyInstance(instance, None)


def _adapter(loader: ctypes.CDLL, handle: c_void_p) -> Adapter:
    driver = _DriverProperties(sType=_DRIVER_PROPERTIES)
    found = _Properties(sType=_PROPERTIES_2, pNext=ctypes.addressof(driver))
    loader.vkGetPhysicalDeviceProperties2(handle, byref(found))
    # A driver from before Vulkan 1.2 may leave these empty.
    stated = (driver.driverName + b" " + driver.driverInfo).decode(errors="replace").strip()
    name = found.deviceName.decode(errors="replace")
    return Adapter(name, AdapterType(found.deviceType), stated or f"driver {found.driverVersion}")

"""Vulkan JSON: profiles from vulkaninfo and gpuinfo, the older devsim layout, and gpuinfo's own."""

from collections.abc import Iterator
from typing import Any

from app.capability.document import FloatFlag
from app.fleet.device import DeviceType
from app.importers.report import Report, ReportedDevice, device_type, is_true

_CONTROLS = {
    FloatFlag.DENORM: "DenormPreserve",
    FloatFlag.INF_NAN: "SignedZeroInfNanPreserve",
    FloatFlag.ROUND_TO_NEAREST: "RoundingModeRTE",
    FloatFlag.ROUND_TO_ZERO: "RoundingModeRTZ",
}
_TYPE_NUMBERS = {"0": DeviceType.OTHER, **dict.fromkeys("123", DeviceType.GPU), "4": DeviceType.CPU}


def read(document: Any) -> Report | None:
    if not isinstance(document, dict):
        return None
    schema, blocks = str(document.get("$schema", "")).lower(), document.get("capabilities") or {}
    properties = document.get("properties")
    ours = "VkPhysicalDeviceProperties" in document or (isinstance(properties, dict) and "deviceName" in properties)
    if not ("vulkan" in schema or ours or "core12" in document or ("profiles" in document and blocks)):
        return None
    profiles = list(document.get("profiles", {}).values() if blocks else ()) or [{}]
    report = Report("vulkan")
    for profile in profiles:
        named = [blocks[key] for key in profile.get("capabilities", ()) if isinstance(key, str) and key in blocks]
        report.devices.append(_device(named or document, str(profile.get("label", ""))))
    report.expect(None)
    return report


def _leaves(node: Any, trusted: bool = False) -> Iterator[tuple[bool, str, Any]]:
    """Where an extension's struct contradicts the core 1.2 one, the core one is right."""
    if isinstance(node, list):
        for item in node:
            yield from _leaves(item, trusted) if isinstance(item, dict) else ()
    elif "name" in node and ("value" in node or "supported" in node):
        yield trusted, str(node["name"]), node.get("value", node.get("supported"))
    else:
        for key, value in node.items():
            if isinstance(value, dict | list):
                yield from _leaves(value, trusted or "Vulkan12" in key or key == "core12") if key != "formats" else ()
            else:
                yield trusted, key, value


def _device(tree: Any, label: str) -> ReportedDevice:
    values = {key: value for _, key, value in sorted(_leaves(tree), key=lambda leaf: leaf[0])}
    product, _, rest = label.partition(" driver ")
    kind = values.get("deviceType")
    device = ReportedDevice(
        str(values.get("deviceName") or product or "Unnamed device"), _TYPE_NUMBERS.get(str(kind)) or device_type(kind)
    )
    device.state(
        values.get("driverVersionText")
        or rest.partition(" on ")[0]
        or values.get("driverInfo")
        or values.get("driverVersion")
    )
    double = is_true(values.get("shaderFloat64"))
    # A feature list that is there and lacks shaderFloat16 comes from a device without that extension.
    half = is_true(values.get("shaderFloat16", None if double is None else False))
    for precision, bits, supported in (("half", 16, half), ("single", 32, True), ("double", 64, double)):
        stated = {flag: is_true(values.get(f"shader{name}Float{bits}")) for flag, name in _CONTROLS.items()}
        device.precision(precision, supported, {flag: value for flag, value in stated.items() if value is not None})
    return device

"""NNAPI's Capabilities struct as JSON, from HAL 1.0 to 1.3, upgraded as Android does."""

from typing import Any

from app.graph.types import OperandType
from app.importers.report import Report, ReportedDevice, device_type

_RELAXED = "relaxedFloat32toFloat16Performance"
_FLOATS, _QUANTIZED = (0, 3), (1, 2, 4, 5, 10000, 10001)
_KEYS = ("operandPerformance", f"{_RELAXED}Scalar", f"{_RELAXED}Tensor", "ifPerformance", "whilePerformance")


def read(document: Any) -> Report | None:
    struct = document.get("capabilities", document) if isinstance(document, dict) else None
    if not isinstance(struct, dict):
        return None
    if "float32Performance" in struct:
        floats, version = struct["float32Performance"], "1.1" if _RELAXED in struct else "1.0"
        infos = dict.fromkeys(_FLOATS, floats) | dict.fromkeys(_QUANTIZED, struct["quantized8Performance"])
        stated = {f"{_RELAXED}{kind}": struct.get(_RELAXED, floats) for kind in ("Scalar", "Tensor")}
        stated["operandPerformance"] = [{"type": kind, "info": infos[kind]} for kind in sorted(infos)]
    elif "operandPerformance" in struct:
        version, stated = (
            "1.3" if "ifPerformance" in struct else "1.2",
            {key: struct[key] for key in _KEYS if key in struct},
        )
        # Android's own validation lets a SUBGRAPH row through, though nothing reads it.
        stated["operandPerformance"] = [
            row
            for row in struct["operandPerformance"]
            if OperandType.lookup(row.get("type")) is not OperandType.SUBGRAPH
        ]
    else:
        return None
    device = ReportedDevice(str(document.get("name", "NNAPI driver")), device_type(document.get("type")), stated=stated)
    device.state(document.get("version") or document.get("driverVersion"))
    return Report(f"nnapi-{version}", [device])

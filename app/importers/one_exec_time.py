"""ONE's exec_time.json: {back end: {operation or other back end: {quantized, "0" or "1": [[bytes, us], ...]}}}."""

from collections.abc import Mapping
from typing import Any

from app.capability.document import UNSUPPORTED_US
from app.graph.names import canonical_operator
from app.importers.report import Report, ReportedDevice, device_type, unique_names

_OPERATOR_NAMES = {
    "Conv2D": "Conv",
    "DepthwiseConv2D": "Conv",
    "FullyConnected": "Gemm",
    "TransposeConv": "ConvTranspose",
    "AvgPool2D": "AveragePool",
    "MaxPool2D": "MaxPool",
    "Logistic": "Sigmoid",
    "ResizeBilinear": "Resize",
    "Mean": "ReduceMean",
    "StridedSlice": "Slice",
    "ReLU6": "Clip",
    "ReLU1": "Clip",
}


def read(document: Any) -> Report | None:
    if not (isinstance(document, dict) and document and all(map(_is_backend_table, document.values()))):
        return None
    report = Report("one-exec-time")
    device_names = dict(zip(document, unique_names(document), strict=True))
    for backend, table in document.items():
        stated = _stated(table, device_names)
        report.devices.append(ReportedDevice(backend, device_type(backend), stated=stated))
        for key, series in table.items():
            if any(us == UNSUPPORTED_US for _, _, us in _records(series)):
                report.warnings.append(f"{backend} marks {key} as unsupported for some type.")
    return report


def _is_backend_table(table: Any) -> bool:
    if not isinstance(table, dict) or not table:
        return False
    return all(isinstance(series, dict) and series and series.keys() <= {"0", "1"} for series in table.values())


def _records(series: Mapping[str, Any]) -> list[tuple[bool, Any, Any]]:
    """Each as (quantized, bytes, microseconds)."""
    return [(quantized == "1", size, us) for quantized, pairs in series.items() for size, us in pairs]


def _stated(table: Mapping[str, Any], device_names: Mapping[str, str]) -> dict[str, Any]:
    rows: dict[str, list[dict[str, Any]]] = {"timings": [], "transfers": []}
    for key, series in table.items():
        op = canonical_operator(_OPERATOR_NAMES.get(key, key))
        # Back ends have lower-case names, which tells one that has no table of its own from an unknown operation.
        is_transfer = key in device_names or (op is None and key.islower())
        for quantized, size, us in _records(series):
            if is_transfer and us == UNSUPPORTED_US:
                continue
            if is_transfer:
                destination = device_names.get(key) or unique_names([key])[0]
                rows["transfers"].append({"to": destination, "bytes": size, "us": us})
            else:
                rows["timings"].append({**_operation_fields(key, op, quantized), "bytes": size, "us": us})
    stated = {section: listed for section, listed in rows.items() if listed}
    return {**stated, "sources": dict.fromkeys(stated, "measured")}


def _operation_fields(key: str, op: str | None, quantized: bool) -> dict[str, str]:
    fields = {"op": op or f"one.{key}", "type": "TENSOR_QUANT8_ASYMM" if quantized else "TENSOR_FLOAT32"}
    if key == "DepthwiseConv2D":
        fields["variant"] = "depthwise"
    return fields

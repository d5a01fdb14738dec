"""Times that runtimes record: ONE's exec_time.json, ONNX Runtime profiles and TFLite's benchmark output."""

import math
import re
import statistics
from collections import defaultdict
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from app.fleet.device import DeviceType
from app.graph.ir import Operand
from app.graph.names import canonical_operator
from app.importers.report import Latency, Report, ReportedDevice, device_type, unique_names

_ONE_UNSUPPORTED = 2**31 - 1
_ONE_NAMES = {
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
_ORT_DTYPES = {"float": "float32", "double": "float64", "mlfloat16": "float16"}
_ORT_TYPES = {"CPU": "CPU", **dict.fromkeys(("CUDA", "Tensorrt", "ROCM", "MIGraphX", "Dml", "WebGpu"), "GPU")}
_MEASURED = {"timings": "measured"}


def _is_series(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and value.keys() <= {"0", "1"}


def read_exec_time(document: Any) -> Report | None:
    backends = document if isinstance(document, dict) else {}
    if not backends or not all(
        isinstance(x, dict) and x and all(map(_is_series, x.values())) for x in backends.values()
    ):
        return None
    report, names = Report("one-exec-time"), dict(zip(backends, unique_names(backends), strict=True))
    for backend, table in backends.items():
        rows: dict[str, list[dict[str, Any]]] = {"timings": [], "transfers": []}
        for key, series in table.items():
            records = [(quant == "1", size, us) for quant, listed in series.items() for size, us in listed]
            op = canonical_operator(_ONE_NAMES.get(key, key))
            if any(us == _ONE_UNSUPPORTED for _, _, us in records):
                report.warnings.append(f"{backend} marks {key} as unsupported for some type. Say so in `operations`.")
            for quantized, size, us in (record for record in records if record[2] != _ONE_UNSUPPORTED):
                if key in backends or (op is None and key.islower()):
                    rows["transfers"].append({"to": names.get(key) or unique_names([key])[0], "bytes": size, "us": us})
                else:
                    kind = "TENSOR_QUANT8_ASYMM" if quantized else "TENSOR_FLOAT32"
                    variant = {"variant": "depthwise"} if key == "DepthwiseConv2D" else {}
                    rows["timings"].append({"op": op or f"one.{key}", "type": kind, "bytes": size, "us": us, **variant})
        stated: dict[str, Any] = {key: found for key, found in rows.items() if found}
        report.devices.append(
            ReportedDevice(backend, device_type(backend), None, stated | {"sources": dict.fromkeys(stated, "measured")})
        )
    return report


def _tensors(listed: Any) -> list[Operand]:
    pairs = ((kind.lower().removesuffix("_t"), shape) for entry in listed or () for kind, shape in entry.items())
    return [
        Operand("", np.dtype(_ORT_DTYPES.get(kind, kind)), tuple(shape)) for kind, shape in pairs if kind != "string"
    ]


def read_ort(document: Any) -> Report | None:
    events = document.get("traceEvents") if isinstance(document, dict) else document
    if not isinstance(events, list) or not any(
        isinstance(x, dict) and x.get("cat") in ("Node", "Session") for x in events
    ):
        return None
    runs = [event["dur"] for event in events if event.get("name") == "model_run"]
    times: dict[str, dict[tuple[str, str, int], list[float]]] = defaultdict(lambda: defaultdict(list))
    for event in events:
        about = event.get("args", {})
        inputs, outputs = (_tensors(about.get(f"{side}_type_shape")) for side in ("input", "output"))
        if str(event.get("name")).endswith("_kernel_time") and inputs and inputs[0].type is not None:
            op = canonical_operator(about["op_name"]) or canonical_operator(f"com.microsoft.{about['op_name']}") or ""
            size = sum(operand.nbytes for operand in inputs + outputs)
            times[about["provider"]][op, inputs[0].type.name, size].append(event["dur"])
    report = Report("onnxruntime-profile")
    for provider, table in times.items():
        # The first run of a session includes its warm-up.
        rows = [
            {"op": op, "type": kind, "bytes": size, "us": statistics.median(found[len(found) > 1 :])}
            for (op, kind, size), found in table.items()
        ]
        kind = DeviceType(_ORT_TYPES.get(provider.removesuffix("ExecutionProvider"), "ACCELERATOR"))
        latency = Latency(None, runs[len(runs) > 1 :]) if runs and len(times) == 1 else None
        report.devices.append(ReportedDevice(provider, kind, None, {"timings": rows, "sources": _MEASURED}, latency))
        if kind is DeviceType.GPU:
            report.warnings.append(f"{provider}: a node's time is that of launching its kernel, which may end later.")
    return report


_NUMBER = r"[\d.]+(?:e[+-]?\d+)?"
# The node type, then figures of which the average comes right before the two percentages, then [outputs]:index.
_TFLITE_ROW = re.compile(rf"([\w ]+?)[\s,]+(?:{_NUMBER}[\s,]+)*?({_NUMBER})[\s,]+{_NUMBER}%.*?\[([^\[\]]*)\]:\d+")


def read_tflite(text: str) -> Report | None:
    average = re.search(rf"Inference \(avg\): *({_NUMBER})", text)
    _, found, regular = text.partition("Profiling Info for Regular Benchmark Runs")
    if not average and not found:
        return None
    path = re.search(r"Graph: *\[(.*)\]", text)
    in_order = regular.partition("Top by Computation Time")[0]
    rows = [match.groups() for line in in_order.splitlines() if (match := _TFLITE_ROW.match(line.strip()[:1000]))]
    total = re.search(rf"Timings \(microseconds\):.*?avg=({_NUMBER})", regular)
    us = float((average or total or [0, sum(float(ms) for _, ms, _ in rows) * 1000])[1])
    own = {names.split(",")[0].strip(): float(ms) * 1000 for op, ms, names in rows if op.isupper()}
    latency = Latency(path and PurePosixPath(path[1]).stem, [us] if 0 < us < math.inf else [], own)
    delegate = re.search(r"applied (\w+) delegate", text)
    kind = DeviceType.CPU if not delegate or delegate[1] == "XNNPACK" else device_type(delegate[1])
    device = ReportedDevice(f"TFLite {delegate[1] if delegate else 'CPU'}", kind, latency=latency)
    return Report("tflite-benchmark", [device])

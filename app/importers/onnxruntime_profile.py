"""The trace that ONNX Runtime writes when profiling is on. Each execution provider becomes a device."""

import statistics
from collections import defaultdict
from typing import Any

import numpy as np

from app.fleet.device import DeviceType
from app.graph.ir import Operand
from app.graph.names import canonical_operator
from app.importers.report import ModelRun, Report, ReportedDevice
from app.schemas.measurements import Latency, MeasurementStatus, Result

_DTYPES = {"float": "float32", "double": "float64", "mlfloat16": "float16"}
_DEVICE_TYPES = {"CPU": "CPU", **dict.fromkeys(("CUDA", "Tensorrt", "ROCM", "MIGraphX", "Dml", "WebGpu"), "GPU")}

# Microseconds, by operator, operand type and bytes touched.
_KernelTimes = dict[tuple[str, str, int], list[float]]


def read(document: Any) -> Report | None:
    events = document.get("traceEvents") if isinstance(document, dict) else document
    if not isinstance(events, list) or not any(map(_is_onnxruntime_event, events)):
        return None
    runs_us = [event["dur"] for event in events if event.get("name") == "model_run"]
    by_provider = _kernel_times(events)
    report = Report("onnxruntime-profile")
    for provider, times in by_provider.items():
        device = _device(provider, times)
        # A run that several providers shared is the latency of none of them.
        if runs_us and len(by_provider) == 1:
            device.run = _model_run(runs_us)
        if device.type is DeviceType.GPU:
            report.warnings.append(f"{provider}: a node's time is that of launching its kernel, which may end later.")
        report.devices.append(device)
    return report


def _model_run(runs_us: list[float]) -> ModelRun:
    warm_us = _without_warm_up(runs_us)
    notes = ["Profiling slows a run down."]
    if len(runs_us) == 1:
        notes.append("The profile has only one run, which was cold.")
    latency = Latency.of(warm_us) if min(warm_us) > 0 else None
    return ModelRun(
        Result(status=MeasurementStatus.SUCCEEDED, latency=latency, first_us=runs_us[0], notes=notes), warm_us
    )


def _is_onnxruntime_event(event: Any) -> bool:
    return isinstance(event, dict) and event.get("cat") in ("Node", "Session")


def _kernel_times(events: list[Any]) -> dict[str, _KernelTimes]:
    by_provider: dict[str, _KernelTimes] = defaultdict(lambda: defaultdict(list))
    for event in events:
        node = event.get("args", {})
        inputs = _tensors(node.get("input_type_shape"))
        outputs = _tensors(node.get("output_type_shape"))
        if str(event.get("name")).endswith("_kernel_time") and inputs and inputs[0].type is not None:
            op = canonical_operator(node["op_name"]) or canonical_operator(f"com.microsoft.{node['op_name']}") or ""
            size = sum(operand.nbytes for operand in inputs + outputs)
            by_provider[node["provider"]][op, inputs[0].type.name, size].append(event["dur"])
    return by_provider


def _tensors(listed: Any) -> list[Operand]:
    """From [{"float": [1, 3]}, ...]."""
    pairs = ((kind.lower().removesuffix("_t"), shape) for entry in listed or () for kind, shape in entry.items())
    return [Operand("", np.dtype(_DTYPES.get(kind, kind)), tuple(shape)) for kind, shape in pairs if kind != "string"]


def _device(provider: str, times: _KernelTimes) -> ReportedDevice:
    timings = [
        {"op": op, "type": operand_type, "bytes": size, "us": statistics.median(_without_warm_up(samples_us))}
        for (op, operand_type, size), samples_us in times.items()
    ]
    kind = DeviceType(_DEVICE_TYPES.get(provider.removesuffix("ExecutionProvider"), "ACCELERATOR"))
    return ReportedDevice(provider, kind, stated={"timings": timings, "sources": {"timings": "measured"}})


def _without_warm_up(samples_us: list[float]) -> list[float]:
    """The first run includes warming up, so it is kept only if there is no other."""
    return samples_us[1:] or samples_us

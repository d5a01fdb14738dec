"""The logs of ONNX Runtime's and OpenVINO's tools that time whole models. Other tools have their own modules."""

import re
from itertools import pairwise

from app.fleet.device import DeviceType
from app.importers.figures import (
    MEAN_NOTE,
    count,
    duration_us,
    logs_starting_at,
    sizes,
    stood_in,
    timed_run,
    words,
)
from app.importers.onnxruntime_profile import PROVIDER_TYPES
from app.importers.report import ReportedDevice, ToolReport, device_type
from app.schemas.measurements import Acceleration, Latency

# Later versions add "total", and still mean the time of one inference.
_PERF_TEST_MEAN = "Average inference time cost(?: total)?:"
_PERF_TEST_PLACED = re.compile(r"placed on \[(\w+?)ExecutionProvider\]\. Number of nodes: (\d{1,9})")
# As in "x (node: x) : f32 / [N,C] / [1,3]". An open size does not match.
_OPENVINO_SHAPE = re.compile(r" / \[([\d,]*)\][ \t]*$", re.MULTILINE)


def read_perf_test(text: str) -> ToolReport | None:
    """Reads the output of `onnxruntime_perf_test`. It names no model, and the provider only with -v."""
    # A run's settings come before this line, and its figures after.
    parts = logs_starting_at("Session creation time cost:", text)
    devices = [
        _perf_test_device(before, log, mean_us)
        for before, log in pairwise(["", *parts])
        if (mean_us := duration_us(_PERF_TEST_MEAN, log))
    ]
    return ToolReport("onnxruntime-perf-test", devices) if devices else None


def _perf_test_device(before: str, log: str, mean_us: float) -> ReportedDevice:
    nodes = {provider: int(number) for provider, number in _PERF_TEST_PLACED.findall(before)}
    provider = max(nodes, key=lambda name: (name != "CPU", nodes[name]), default=None)
    median_us = duration_us("P50 Latency(?::| is)", log)
    latency = Latency(
        median_us=median_us or mean_us,
        min_us=duration_us("Min Latency(?::| is)", log),
        p90_us=duration_us("P90 Latency(?::| is)", log),
        max_us=duration_us("Max Latency(?::| is)", log),
        runs=count("Total inference requests:", log),
    )
    notes = ["The peak is of the tool's whole process."]
    run = timed_run(
        latency=latency,
        load_us=duration_us("Session creation time cost:", log),
        first_us=duration_us("First inference time cost:", log),
        peak_bytes=count("Peak working set size:", log),
        notes=notes if median_us else [MEAN_NOTE, *notes],
    )
    asked = re.findall(r"perf_test\S* (?:.{0,1000} )?-e +(\w+)", before)[-1:]
    if provider is None:
        run.missing_evidence = "Run onnxruntime_perf_test with -v, and keep both of its output streams."
    elif provider != "CPU":
        taken, total = nodes[provider], sum(nodes.values())
        share = Acceleration(whole=taken == total, taken=taken, total=total)
        run.result = run.result.model_copy(update={"acceleration": share})
    elif asked and asked != ["cpu"]:
        run = stood_in(run, f"provider {asked[0]}")
    kind = PROVIDER_TYPES.get(provider or "")
    device = ReportedDevice(f"ONNX Runtime {provider or ''}".strip(), kind, run=run, is_vague=kind is None)
    device.set_settings(
        threads=count("Setting intra_op_num_threads to", before), asked=None if provider else "".join(asked)
    )
    return device


def read_openvino(text: str) -> ToolReport | None:
    """Reads the output of OpenVINO's `benchmark_app`, in Python or C++."""
    devices = [device for log in logs_starting_at("[Step 1/11]", text) if (device := _openvino_device(log))]
    return ToolReport("openvino-benchmark", devices) if devices else None


def _openvino_device(log: str) -> ReportedDevice | None:
    start = re.search(r"Count:[ \t]*+\d+ iterations", log)
    # Figures for each group of shapes may follow the overall ones.
    summary = log[start.start() :].partition("for each data shape group")[0] if start else ""
    # Before 2022, "Latency:" was followed by the median alone.
    median_us = duration_us("(?:Median|Latency):", summary)
    typical_us = median_us or duration_us("(?:Average|AVG):", summary)
    if typical_us is None:
        return None
    notes = [] if median_us else [MEAN_NOTE]
    requests = count(r"asynchronously,(?=[ \t]*\d+ inference requests)", log) or 1
    if requests > 1:
        notes.append(f"{requests} requests ran at once, which slows each. For one at a time, pass -hint latency.")
    steps_us = [duration_us(f"{step} (?:model|network) took", log) for step in ("Read", "(?:Compile|Load|Import)")]
    latency = Latency(
        median_us=typical_us,
        min_us=duration_us("Min:", summary),
        max_us=duration_us("Max:", summary),
        runs=count("Count:", summary),
    )
    run = timed_run(
        shapes=_openvino_input_shapes(log),
        latency=latency,
        load_us=sum(filter(None, steps_us)) or None,
        first_us=duration_us("First inference took", log),
        notes=notes,
    )
    reshaped = re.findall(r"'([^']+)': *[\[{]([\d, ]*)[\]}]", words("Reshaping (?:model|network):", log) or "")
    run.named_shapes = {name: sizes(shape) for name, shape in reshaped}
    run.batch = count("(?:Model|Network) batch size:", log)
    # AUTO starts on the CPU while it compiles for another device, so only the last listing counts.
    listed = re.findall("Execution[ _]Devices:(.*)", log, re.IGNORECASE)[-1:]
    used = re.findall(r"[A-Z]{3,}(?:\.\d+)?", "".join(listed))
    hardware = "+".join(used)
    if not used:
        run.missing_evidence = "Keep the line 'Execution Devices', which benchmark_app prints from 2022.3 on."
    elif "CPU" in used and len(used) > 1:
        run.result = run.result.model_copy(update={"acceleration": Acceleration(whole=False)})
    kind = DeviceType.ACCELERATOR if "NPU" in hardware else device_type(hardware)
    device = ReportedDevice(f"OpenVINO {hardware}".strip(), kind, run=run)
    if build := words(r"Build \.{3,80}", log):
        device.set_driver_and_memory(f"openvino {build}")
    precision = re.search(r"INFERENCE_PRECISION_HINT: *(?:<Type: ')?(\w+)", log)
    device.set_settings(
        threads=count("INFERENCE_NUM_THREADS:", log),
        requests=requests,
        inference_precision=precision and precision[1].replace("float", "f"),
    )
    return device


def _openvino_input_shapes(log: str) -> list[list[int]] | None:
    """Reads the shapes from the last listing, which comes after any reshaping."""
    _, heading, rest = log.rpartition("Model inputs:")
    listing = rest.partition("Model outputs:")[0]
    shapes = [sizes(shape) for shape in _OPENVINO_SHAPE.findall(listing)]
    return shapes if heading and shapes and len(shapes) == listing.count("(node:") else None

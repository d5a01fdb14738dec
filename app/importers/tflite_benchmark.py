"""The output of TFLite's benchmark_model, as a log or as CSV, with its table of operators."""

import math
import re
from pathlib import PureWindowsPath
from typing import NamedTuple

from app.fleet.device import DeviceType
from app.importers.delegates import APPLIED, Delegate, delegates_in, ignored_flags
from app.importers.figures import MEAN_NOTE, NUMBER, count, model_name, number, parameter, sizes, stood_in, timed_run
from app.importers.report import ModelRun, ProfiledKernel, ReportedDevice, ToolReport
from app.schemas.measurements import ErrorCode, Latency, Result

_PROFILE_HEADING = "Profiling Info for Regular Benchmark Runs"
_FAILURE = re.compile(r"(?:Failed to (?:apply|allocate|construct|initialize|invoke)|Benchmarking failed).*")
_SUMMARY = re.compile("inference timings in us", re.IGNORECASE)
# The older summary calls the timed runs "no stats", and a later one just "Inference".
_MEAN = r"(?:Inference \(avg\):|no stats:|, Inference:)"
# Lines that come before a run's figures, and that show up a new run where its first line was not pasted.
_OPENING = re.compile(rf"Graph: *\[|Loaded model |Initialized session|Running benchmark for|{APPLIED.pattern}")
# Those that change a time, each with its label and its default.
_SETTINGS = {
    "fp16": ("Allow fp16", "0"),
    "xnnpack_fp16": ("xnnpack_force_fp16", "0"),
    "gpu_fp16": ("Allow lower precision in gpu", "1"),
    "gpu_quantized": ("Enable running quant models in gpu", "1"),
    "gpu_sustained": ("Prefer maximizing the throughput in gpu", "0"),
    "nnapi_fp16": ("Allow fp16 in NNAPI", "0"),
    "nnapi_preference": ("NNAPI execution preference", None),
    "nnapi_burst": ("Use burst mode in NNAPI", "0"),
    "partitions": ("Max number of delegated partitions", "0"),
    "pause": (r"Inter-run delay \(seconds\)", "-1"),
}
_MAX_ROW_LENGTH = 1000
# The figures from the average to the count of calls. The node type comes before them, and the node's name after.
_FIGURES = re.compile(
    rf"(?<![\d.])({NUMBER})[\s,]+{NUMBER}%[\s,]+{NUMBER}%[\s,]+-?{NUMBER}[\s,]+(\d{{1,9}})[\s,]+(.*)",
)
_OUTPUTS = re.compile(r"\[(.*)\](?::\d+)?")
# XNNPACK's kernels, by how their names start, and the operators that each can stand for.
_XNNPACK_OPERATORS = {
    "Convolution": ("Conv",),
    "Deconvolution": ("ConvTranspose",),
    # It also runs a pointwise convolution.
    "Fully Connected": ("Gemm", "MatMul", "Conv"),
    "Batch Matrix Multiply": ("MatMul",),
    "Max Pooling": ("MaxPool",),
    "Average Pooling": ("AveragePool",),
    "Global Average Pooling": ("ReduceMean", "AveragePool", "GlobalAveragePool"),
    "Mean": ("ReduceMean", "AveragePool", "GlobalAveragePool"),
    "Add": ("Add",),
    "Subtract": ("Sub",),
    "Multiply": ("Mul",),
    "Divide": ("Div",),
    "Binary Elementwise": ("Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu"),
    "Constant Pad": ("Pad",),
    "Resize Bilinear": ("Resize",),
    "Softmax": ("Softmax",),
    "Sigmoid": ("Sigmoid",),
    "Tanh": ("Tanh",),
    "HardSwish": ("HardSwish",),
    "PReLU": ("PRelu",),
    "Leaky ReLU": ("LeakyRelu",),
    "Transpose": ("Transpose",),
}
_XNNPACK_KERNEL = re.compile(rf"\b({'|'.join(_XNNPACK_OPERATORS)})[\w ]{{0,30}} \(N")


def read(text: str) -> ToolReport | None:
    """Several runs in one file are several devices."""
    if not any(sign in text for sign in ("Graph:", "Inference (avg)", "timings in us", _PROFILE_HEADING)):
        return None
    devices = [device for log in _logs(text) if (device := _device(log))]
    return ToolReport("tflite-benchmark", devices) if devices else None


def _logs(text: str) -> list[str]:
    logs: list[list[str]] = [[]]
    has_ended = False
    for line in text.splitlines():
        is_summary = bool(_SUMMARY.search(line))
        if "STARTING!" in line or (has_ended and (is_summary or _OPENING.search(line))):
            logs.append([])
            has_ended = False
        logs[-1].append(line)
        has_ended |= is_summary or "Benchmarking failed" in line
    return ["\n".join(lines) for lines in logs]


def _device(log: str) -> ReportedDevice | None:
    head, heading, profiling = log.partition(_PROFILE_HEADING)
    path = parameter("Graph", head)
    has_times = bool(heading or re.search(_MEAN, head))
    failure = _FAILURE.search(log)
    if not has_times and not (path and failure):
        return None
    delegate, *others = delegates_in(head)
    if failure and not has_times:
        run = ModelRun(Result.failure(ErrorCode.REFUSED, failure[0]), [])
    else:
        run = _run_with_profile(head, profiling, delegate)
    megabytes = number(r"model file size \(MB\):", head)
    run.model = model_name(path)
    run.file_bytes = megabytes and megabytes * 1e6
    run.shapes = _shapes(head)
    run.keeps_file_shapes = True
    run.signature = parameter("Signature to run", head)
    run.ignored_flags = ignored_flags(head)
    if has_times and not delegate.ran and delegate.type is not DeviceType.CPU:
        run = stood_in(run, f"{delegate.name} delegate")
    elif shared := [x.describe() for x in others if x.share]:
        run.result = run.result.with_note(f"Of other delegates, {', and '.join(shared)}.")
    device = ReportedDevice(f"TFLite {delegate.name}", delegate.type, run=run, is_vague=delegate.type is None)
    _set_settings(device, head, [x.name for x in others if x.name not in ("Flex", "XNNPACK")])
    return device


def _set_settings(device: ReportedDevice, log: str, other_accelerators: list[str]) -> None:
    library = parameter("External delegate path", log)
    changed = {key: value for key, (label, usual) in _SETTINGS.items() if (value := parameter(label, log)) != usual}
    # A verbose log lists 0 for a flag that was not given, and then applies XNNPACK all the same.
    is_xnnpack_off = parameter("Use xnnpack", log) == "0" and "XNNPACK delegate" not in log
    device.set_settings(
        threads=max(int(number(r"(?:Num threads|#threads used for CPU inference) *: *\[", log) or 1), 1),
        library=library and PureWindowsPath(library).name,
        accelerator=parameter("NNAPI accelerator name", log),
        backend=parameter("GPU backend", log),
        options=parameter("External delegate options", log),
        # VeriSilicon's one library drives both an NPU and a GPU. This warning shows a core without vision instructions.
        evis="none" if "Unsupported evis version" in log else None,
        xnnpack="off" if is_xnnpack_off else None,
        beside="+".join(other_accelerators),
        **changed,
    )


def _shapes(log: str) -> list[list[int]] | None:
    match = re.search(r"Input shapes *: *\[([\d,: ]+)\]", log)
    return [sizes(shape) for shape in match[1].split(":")] if match else None


def _run_with_profile(head: str, profiling: str, delegate: Delegate) -> ModelRun:
    rows = _rows_in(profiling)
    # The last such line before the summary is of the timed runs. Without a summary, the profile has one.
    timed_runs, *summary = _SUMMARY.split(head)
    statistics = re.findall(r"count=\d+ .*", timed_runs if summary else profiling.partition("Memory (bytes)")[0])
    line = statistics[-1] if statistics else ""
    mean_us = number(_MEAN, head) or number(r"\bavg=", line) or sum(row.total_us for row in rows)
    latency = _latency(line, mean_us) if 0 < mean_us < math.inf else None
    peak_mebibytes = number(r"memory footprint.{0,200}\boverall=", head)
    run = timed_run(
        latency=latency,
        load_us=number(r"\bInit:", head),
        first_us=number("First inference:", head),
        peak_bytes=None if peak_mebibytes is None else round(peak_mebibytes * 2**20),
        acceleration=delegate.share if delegate.ran else None,
        notes=[] if "median=" in line else [MEAN_NOTE],
    )
    run.samples_us = [mean_us] if latency else []
    run.operation_us = _times_by_output(rows)
    run.kernels = _xnnpack_kernels(rows)
    return run


def _latency(statistics: str, mean_us: float) -> Latency:
    # Where every run took the same time, as a single one does, the tool gives only that.
    only_us = None if "min=" in statistics else number(r"count=\d+ curr=", statistics)
    return Latency(
        median_us=number("median=", statistics) or mean_us,
        min_us=number(r"\bmin=", statistics) or only_us,
        max_us=number(r"\bmax=", statistics) or only_us,
        std_us=number(r"\bstd=", statistics),
        runs=count("count=", statistics),
    )


class ProfileRow(NamedTuple):
    node_type: str
    average_us: float
    # In one inference. Some versions put the nodes that share a kernel into one row.
    calls: int
    name: str

    @property
    def total_us(self) -> float:
        return self.average_us * max(self.calls, 1)


def _rows_in(profiling: str) -> list[ProfileRow]:
    """Reads the table that is in run order. The tables after it repeat its rows."""
    rows = []
    for line in profiling.partition("Top by Computation Time")[0].splitlines():
        if figures := _FIGURES.search(line[:_MAX_ROW_LENGTH]):
            node_type = line[: figures.start()].rstrip('0123456789.,+-" \t')
            rows.append(ProfileRow(node_type, float(figures[1]) * 1000, int(figures[2]), figures[3].strip(' \t"')))
    return rows


def _times_by_output(rows: list[ProfileRow]) -> dict[str, float]:
    """Maps the name of each operator's first output to its time."""
    own = ((row, _OUTPUTS.match(row.name)) for row in rows if _is_tflites_own(row))
    return {re.split("[,\t]", outputs[1])[0].strip(): row.average_us for row, outputs in own if outputs}


def _is_tflites_own(row: ProfileRow) -> bool:
    """Tells TFLite's operators, which are in capitals, from a delegate's rows. A log prefix may come first."""
    return "".join(row.node_type.split()[-1:]).isupper() and "delegate" not in row.node_type.lower()


def _xnnpack_kernels(rows: list[ProfileRow]) -> list[ProfiledKernel]:
    """Returns XNNPACK's rows. They name no tensor, so only their order tells which operation each ran."""
    named = ((row, _XNNPACK_KERNEL.search(row.node_type)) for row in rows)
    return [ProfiledKernel(_XNNPACK_OPERATORS[name[1]], row.average_us, row.calls) for row, name in named if name]

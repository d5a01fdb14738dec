"""The output of TFLite's benchmark_model, as a log or as CSV."""

import math
import re
from pathlib import PurePosixPath
from typing import NamedTuple

from app.fleet.device import DeviceType
from app.importers.report import ModelRun, Report, ReportedDevice, device_type
from app.schemas.measurements import Acceleration, ErrorCode, Latency, MeasurementStatus, Result

_NUMBER = r"\d[\d.]*(?:e[+-]?\d+)?"
_PROFILE_HEADING = "Profiling Info for Regular Benchmark Runs"
# The node type, then figures of which the average comes right before the two percentages, then [outputs]:index.
_ROW = re.compile(rf"([\w ]+?)[\s,]+(?:{_NUMBER}[\s,]+)*?({_NUMBER})[\s,]+{_NUMBER}%.*?\[([^\[\]]*)\]:\d+")
_MAX_ROW_LENGTH = 1000
_DELEGATE = re.compile(r"(?:[Aa]pplied|Though|Failed to apply) (\w+) delegate(.*)")
_FAILURE = re.compile(r"(?:Failed to (?:apply|allocate|construct|initialize|invoke)|Benchmarking failed).*")


class _Row(NamedTuple):
    node_type: str
    average_ms: str
    outputs: str


class _Delegate(NamedTuple):
    name: str
    # The rest of its line, which says how much of the graph it took.
    outcome: str

    @property
    def took_nothing(self) -> bool:
        return "will not be executed" in self.outcome


def read(text: str) -> Report | None:
    """Several runs in one file are several devices."""
    devices = [device for log in re.split(r"STARTING!", text) if (device := _device(log))]
    return Report("tflite-benchmark", devices) if devices else None


def _device(log: str) -> ReportedDevice | None:
    head, heading, profiling = log.partition(_PROFILE_HEADING)
    path = re.search(r"Graph: *\[(.*)\]", head)
    has_times = bool(heading) or "Inference (avg)" in head
    failure = _FAILURE.search(log)
    if not has_times and not (path and failure):
        return None
    delegate = _delegate(head)
    if failure and not has_times:
        run = ModelRun(Result.failure(ErrorCode.REFUSED, failure[0]), [])
    elif delegate.took_nothing and delegate.name != "XNNPACK":
        detail = f"The {delegate.name} delegate took none of the model, so the log's time is the CPU's."
        run = ModelRun(Result.failure(ErrorCode.REFUSED, detail), [])
    else:
        run = _timed_run(head, profiling, delegate)
    megabytes = _number(r"model file size \(MB\): *", head)
    run.model = PurePosixPath(path[1]).stem if path else None
    run.file_bytes = megabytes and megabytes * 1e6
    run.shapes = _shapes(head)
    kind = DeviceType.CPU if delegate.name == "XNNPACK" else device_type(delegate.name)
    return ReportedDevice(f"TFLite {delegate.name}", kind, run=run)


def _delegate(log: str) -> _Delegate:
    """The first that took something. XNNPACK only counts alone, since it takes whatever another leaves."""
    applied = [_Delegate(*groups) for groups in _DELEGATE.findall(log)]
    candidates = [delegate for delegate in applied if delegate.name != "XNNPACK"] or applied
    return min(candidates, key=lambda delegate: delegate.took_nothing, default=_Delegate("CPU", ""))


def _number(label: str, text: str) -> float | None:
    match = re.search(f"{label}({_NUMBER})", text)
    return float(match[1]) if match else None


def _shapes(log: str) -> list[list[int]] | None:
    match = re.search(r"Input shapes: *\[([\d,: ]+)\]", log)
    return [[int(size) for size in re.findall(r"\d+", shape)] for shape in match[1].split(":")] if match else None


def _timed_run(head: str, profiling: str, delegate: _Delegate) -> ModelRun:
    rows = _rows(profiling)
    # The last such line before the summary is of the timed runs. Without a summary, the profile has one.
    timed_runs, summary, _ = head.partition("Inference timings in us")
    statistics = re.findall(r"count=\d+ .*", timed_runs if summary else profiling.partition("Memory (bytes)")[0])
    line = statistics[-1] if statistics else ""
    mean_us = _number(r"Inference \(avg\): *", head) or _number(r"\bavg=", line)
    mean_us = mean_us or sum(float(row.average_ms) for row in rows) * 1000
    latency = _latency(line, mean_us) if 0 < mean_us < math.inf else None
    peak_mebibytes = _number(r"[Mm]emory footprint.*\boverall=", head)
    result = Result(
        status=MeasurementStatus.SUCCEEDED,
        latency=latency,
        load_us=_number(r"\bInit: *", head),
        first_us=_number(r"First inference: *", head),
        peak_bytes=None if peak_mebibytes is None else round(peak_mebibytes * 2**20),
        acceleration=_acceleration(head, delegate),
        notes=[] if "median=" in line else ["The log gives a mean, which stands in for the median."],
    )
    return ModelRun(result, [mean_us] if latency else [], operation_us=_operation_us(rows))


def _latency(statistics: str, mean_us: float) -> Latency:
    runs = _number("count=", statistics)
    return Latency(
        median_us=_number("median=", statistics) or mean_us,
        min_us=_number(r"\bmin=", statistics),
        std_us=_number(r"\bstd=", statistics),
        runs=int(runs) if runs else None,
    )


def _acceleration(log: str, delegate: _Delegate) -> Acceleration | None:
    if "completely executed" in delegate.outcome:
        return Acceleration(whole=True)
    if counts := re.search(r"Replacing (\d{1,9}) out of (\d{1,9}) node", log):
        taken, total = map(int, counts.groups())
        return Acceleration(whole=taken == total, taken=taken, total=total)
    return Acceleration(whole=False) if "executed by the delegate" in delegate.outcome else None


def _rows(profiling: str) -> list[_Row]:
    """From the table in run order. The tables after it repeat its rows."""
    lines = profiling.partition("Top by Computation Time")[0].splitlines()
    return [_Row(*match.groups()) for line in lines if (match := _ROW.match(line.strip()[:_MAX_ROW_LENGTH]))]


def _operation_us(rows: list[_Row]) -> dict[str, float]:
    """By first output. TFLite's own operators are in capitals; any other row is a delegate's."""
    return {row.outputs.split(",")[0].strip(): float(row.average_ms) * 1000 for row in rows if row.node_type.isupper()}

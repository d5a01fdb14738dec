"""The output of TFLite's benchmark_model, as a log or as CSV."""

import math
import re
from pathlib import PurePosixPath
from typing import NamedTuple

from app.fleet.device import DeviceType
from app.importers.report import Latency, Report, ReportedDevice, device_type

_NUMBER = r"[\d.]+(?:e[+-]?\d+)?"
# The node type, then figures of which the average comes right before the two percentages, then [outputs]:index.
_ROW = re.compile(rf"([\w ]+?)[\s,]+(?:{_NUMBER}[\s,]+)*?({_NUMBER})[\s,]+{_NUMBER}%.*?\[([^\[\]]*)\]:\d+")
_MAX_ROW_LENGTH = 1000


class _Row(NamedTuple):
    node_type: str
    average_ms: str
    outputs: str


def read(text: str) -> Report | None:
    average = re.search(rf"Inference \(avg\): *({_NUMBER})", text)
    _, heading, profiling = text.partition("Profiling Info for Regular Benchmark Runs")
    if not average and not heading:
        return None
    rows = _rows(profiling)
    total = average or re.search(rf"Timings \(microseconds\):.*?avg=({_NUMBER})", profiling)
    total_us = float(total[1]) if total else sum(float(row.average_ms) for row in rows) * 1000
    path = re.search(r"Graph: *\[(.*)\]", text)
    latency = Latency(
        model=PurePosixPath(path[1]).stem if path else None,
        samples_us=[total_us] if 0 < total_us < math.inf else [],
        operation_us=_operation_us(rows),
    )
    return Report("tflite-benchmark", [_device(text, latency)])


def _rows(profiling: str) -> list[_Row]:
    """From the table in run order. The tables after it repeat its rows."""
    lines = profiling.partition("Top by Computation Time")[0].splitlines()
    return [_Row(*match.groups()) for line in lines if (match := _ROW.match(line.strip()[:_MAX_ROW_LENGTH]))]


def _operation_us(rows: list[_Row]) -> dict[str, float]:
    """By first output. TFLite's own operators are in capitals; any other row is a delegate's."""
    return {row.outputs.split(",")[0].strip(): float(row.average_ms) * 1000 for row in rows if row.node_type.isupper()}


def _device(text: str, latency: Latency) -> ReportedDevice:
    applied = re.search(r"applied (\w+) delegate", text)
    delegate = applied[1] if applied else "CPU"
    kind = DeviceType.CPU if delegate == "XNNPACK" else device_type(delegate)
    return ReportedDevice(f"TFLite {delegate}", kind, latency=latency)

"""Reads a report, telling its format from its content. A new format needs a function that reads it and a row here."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from app.base.text import check_parsing_cost, decode
from app.errors import Invalid, TooLarge, UnknownFormat
from app.importers import (
    benchmark_logs,
    clinfo,
    documents,
    litert_benchmark,
    llama_bench,
    masks,
    mlperf_tiny,
    offload,
    one_exec_time,
    onnxruntime_profile,
    tflite_benchmark,
    trtexec,
    vulkan,
)
from app.importers.cleanup import find_json, readings, without_known_prefixes
from app.importers.report import ToolReport

MAX_REPORT_BYTES = 32 * 2**20
MAX_DEVICES = 1000
# A terminal's colour codes, and characters that SQL cannot store.
_NOISE = re.compile("\x1b\\[[0-9;]*[A-Za-z]|[\0\ud800-\udfff]")


@dataclass(frozen=True)
class ReportFormat:
    # How an error message lists the format.
    title: str
    # What `read` is given: the JSON document in the file, or the file's whole text.
    takes: Literal["json", "text"]
    # Returns None for a file of another format.
    read: Callable[[Any], ToolReport | None]


# Tried in this order, so a format that is recognised only loosely belongs near the end.
FORMATS = (
    ReportFormat("llama-bench", "text", llama_bench.read),
    ReportFormat("data sheets", "text", documents.read_text),
    ReportFormat("capability documents", "json", documents.read_json),
    ReportFormat("clinfo", "json", clinfo.read_json),
    ReportFormat("Vulkan JSON", "json", vulkan.read),
    ReportFormat("NNAPI capabilities", "json", documents.read_nnapi),
    ReportFormat("bit masks", "json", masks.read),
    ReportFormat("ONNX Runtime profiles", "json", onnxruntime_profile.read),
    ReportFormat("exec_time.json", "json", one_exec_time.read),
    ReportFormat("llvm-offload-device-info", "text", offload.read),
    ReportFormat("llvm-offload-device-info", "text", offload.read_older),
    ReportFormat("clinfo", "text", clinfo.read_raw),
    ReportFormat("vulkaninfo", "text", vulkan.read_text),
    ReportFormat("litert-benchmark", "text", litert_benchmark.read),
    ReportFormat("TFLite benchmark output", "text", tflite_benchmark.read),
    ReportFormat("onnxruntime_perf_test", "text", benchmark_logs.read_perf_test),
    ReportFormat("benchmark_app", "text", benchmark_logs.read_openvino),
    ReportFormat("trtexec", "text", trtexec.read),
    ReportFormat("MLPerf Tiny results", "text", mlperf_tiny.read),
    ReportFormat("clinfo", "text", clinfo.read),
)


def read_report(content: bytes) -> ToolReport:
    if len(content) > MAX_REPORT_BYTES:
        raise TooLarge(f"A report has at most {MAX_REPORT_BYTES} bytes. For a profile, record fewer runs.")
    text = without_known_prefixes(_NOISE.sub("", decode(content)))
    check_parsing_cost(text)
    try:
        report = next(filter(None, map(_read_first_match, readings(text))), None)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        # JSON of a known layout can still hold anything at any key.
        detail = (
            "The report has a known format, but a part of it is not as its tool writes it. Save it again, unedited."
        )
        raise Invalid.at("", detail) from None
    if report is None:
        first = text.strip().partition("\n")[0][:80]
        *titles, last_title = dict.fromkeys(candidate.title for candidate in FORMATS)
        raise UnknownFormat(
            f"This is not a report that Muster knows; it starts with {first!r}. "
            f"It reads {', '.join(titles)} and {last_title}."
        )
    if len(report.devices) > MAX_DEVICES:
        raise TooLarge(f"A report has at most {MAX_DEVICES} devices.")
    if not report.devices:
        report.warnings.append("The report lists no devices.")
    return report


def _read_first_match(text: str) -> ToolReport | None:
    embedded = find_json(text)
    # A log that was copied from a web page may have these for its spaces.
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    for candidate in FORMATS:
        if candidate.takes == "text":
            if report := candidate.read(text):
                return report
        elif embedded and (report := candidate.read(embedded.document)):
            if embedded.cut_off:
                report.warnings.insert(0, "The JSON is cut off. What came before the cut was read.")
            return report
    return None

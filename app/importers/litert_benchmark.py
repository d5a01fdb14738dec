"""The output of `litert-benchmark`, and of LiteRT's own `benchmark_model`, which it mirrors. Both round to 10 µs."""

import re
from itertools import pairwise

from app.fleet.device import DeviceType
from app.importers.delegates import Delegate, delegates_in, ignored_flags
from app.importers.figures import (
    MEAN_NOTE,
    count,
    duration_us,
    logs_starting_at,
    model_name,
    number,
    parameter,
    sizes,
    stood_in,
    timed_run,
    words,
)
from app.importers.report import ReportedDevice, ToolReport
from app.schemas.measurements import Acceleration, Latency

_COARSE_US = 200
_FIX = "Ask for one accelerator, with --require_full_delegation, or keep the lines that say 'Replacing N out of M'."


def read(text: str) -> ToolReport | None:
    devices = []
    # A run's settings come before its heading, and its figures after.
    for before, figures in pairwise(logs_starting_at("BENCHMARK RESULTS", text)):
        if words(r"Inference \(avg\):", figures):
            devices.append(_device(before, figures))
    return ToolReport("litert-benchmark", devices) if devices else None


def _device(settings: str, figures: str) -> ReportedDevice:
    median_us = duration_us(r"Inference \(median\):", figures)
    typical_us = median_us or duration_us(r"Inference \(avg\):", figures)
    notes = [] if median_us else [MEAN_NOTE]
    if (typical_us or 0) < _COARSE_US:
        notes.append("The tool rounds times to 10 µs, which is coarse for this model.")
    delegate, is_settled = _accelerator(settings, figures)
    run = timed_run(
        model=model_name(words(r"(?:(?<!\w)Model|Loading model from):", settings) or parameter("Graph", settings)),
        latency=typical_us and _latency(typical_us, figures),
        load_us=duration_us("Model initialization:", figures),
        first_us=duration_us(r"Warmup \(first\):", figures),
        acceleration=delegate.share,
        notes=notes,
    )
    megabytes = number(r"model file size \(MB\):", settings)
    run.file_bytes = megabytes and megabytes * 1e6
    run.signature = words("Signature name:", figures) or words("Using signature:", settings)
    run.ignored_flags = ignored_flags(settings)
    shapes = parameter("Input shapes", settings)
    run.shapes = [sizes(shape) for shape in shapes.split(":")] if shapes else None
    run.keeps_file_shapes = True
    if not is_settled:
        run.missing_evidence = _FIX
    elif not delegate.ran:
        run = stood_in(run, delegate.name)
    device = ReportedDevice(f"LiteRT {delegate.name}".strip(), delegate.type, run=run)
    device.set_settings(threads=count(r"Num threads: *\[?", settings) or 1)
    return device


def _accelerator(settings: str, figures: str) -> tuple[Delegate, bool]:
    """Returns what ran the model or was meant to, and whether the log tells which of the two it is."""
    allowed = re.findall("[NGC]PU", (words("Accelerators:", settings) or "").upper())
    asked = [name for name in allowed if name != "CPU"]
    first, *others = delegates_in(settings)
    if first.type is not DeviceType.CPU:
        if first.ran:
            return first, True
        asked = asked or [first.name]
    shares_are_listed = any(x.share for x in (first, *others))
    if not asked:
        # LiteRT's benchmark_model does not list its flags.
        return (Delegate("CPU", True), True) if allowed or shares_are_listed else (Delegate("", True), False)
    if shares_are_listed or any(x.startswith(("--use_", "--external")) for x in ignored_flags(settings)):
        return Delegate(asked[0]), True
    # With the CPU allowed, it also says True where XNNPACK took everything.
    is_whole = (words("Fully accelerated:", figures) or "").lower().startswith("true")
    return Delegate(asked[0], is_whole, Acceleration(whole=is_whole)), is_whole and len(allowed) == 1


def _latency(typical_us: float, figures: str) -> Latency:
    return Latency(
        median_us=typical_us,
        min_us=duration_us(r"Inference \(min\):", figures),
        max_us=duration_us(r"Inference \(max\):", figures),
        std_us=duration_us(r"Inference \(std\):", figures),
        runs=count(r"Inference \(avg\):[^(\n]{0,40}\(", figures),
    )

"""The tables of llama.cpp's `llama-bench`, as Markdown, JSON, JSON lines or CSV.

A row times either a prompt or an answer. Two rows with the same settings make one run, in which an inference is one
token of the answer.
"""

import csv
import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from app.base.units import counted
from app.errors import Invalid
from app.fleet.device import DeviceType
from app.importers.figures import MEAN_NOTE, model_name, timed_run
from app.importers.report import ModelRun, ReportedDevice, ToolReport
from app.schemas.measurements import PER_TOKEN, Acceleration, Latency, Lengths

# Under the keys that its JSON has.
Row = Mapping[str, Any]

# With no backslash outside a string, at most two attempts pass over any character.
_FLAT_OBJECT = re.compile(r'\{\s*+(?=")(?:[^{}"\\]++|"(?:[^"\\\n]|\\.)*+")++\}')
_CSV_HEADER = re.compile(r'([,;\t])[ "]*avg_ts\b')
_MARKDOWN_KEYS = {"model": "model_type", "backend": "backends", "threads": "n_threads", "ngl": "n_gpu_layers"}
_MARKDOWN_KEYS |= {"dev": "devices", "fa": "flash_attn"}
_MARKDOWN_TEST = re.compile(r"(?:pp ?(\d+))?\+?(?:tg ?(\d+))?(?: @ d(\d+))?")
# Windows' consoles spoil the sign between the two.
_MARKDOWN_RATE = re.compile(r"(\d+(?:\.\d+)?)(?: +[^\d\s]{1,6} +(\d+(?:\.\d+)?))?")
_MARKDOWN_SIZE = re.compile(r"(\d+\.\d+) ([MG])iB")
_BYTES = {"M": 2**20, "G": 2**30}
# They differ between the rows of one run.
_OF_THE_TEST = {"n_prompt", "n_gen", "n_depth", "test_time", "samples_ns", "samples_ts"}
_OF_THE_TEST |= {"avg_ns", "stddev_ns", "avg_ts", "stddev_ts"}
# The settings that tell devices apart, with the values that need no mention. Markdown leaves those out.
_USUAL_SETTINGS = {"n_batch": "2048", "n_ubatch": "512", "type_k": "f16", "type_v": "f16", "flash_attn": "0"}
_CPU_BACKENDS = {"CPU", "BLAS", "RPC", "ZenDNN"}
_BUFFER = re.compile(r" (model|KV|RS|output|compute) buffer size = +(\d+\.\d+) MiB")


def read(text: str) -> ToolReport | None:
    rows = [*_json_rows(text), *_csv_rows(text)] if "avg_ts" in text else []
    rows += _markdown_rows(text) if "t/s" in text else []
    if not rows:
        return None
    plain = [row for row in rows if not _count(row, "n_depth") and (_count(row, "n_prompt") > 0) != _has_answer(row)]
    if not plain:
        raise Invalid("Muster reads llama-bench's tests of -p and of -n. This table has only those of -pg or -d.")
    cases = list(_cases(plain))
    # Nothing says which of several runs a line of the log is about.
    report = ToolReport("llama-bench", [_device(case, text, is_only=len(cases) == 1) for case in cases])
    if left_out := len(rows) - len(plain):
        report.warnings.append(f"{counted(left_out, 'row')} of -pg or -d, which Muster does not read, had no effect.")
    return report


def accelerator_type(description: str) -> DeviceType:
    """llama.cpp calls whatever takes layers a GPU."""
    return DeviceType.ACCELERATOR if re.search("Hexagon|Ascend", description) else DeviceType.GPU


def _json_rows(text: str) -> Iterator[Row]:
    """One at a time, as the program's log may come between them."""
    for found in _FLAT_OBJECT.finditer(text):
        if '"avg_ts"' in found[0] and '"n_gen"' in found[0]:
            yield json.loads(found[0], strict=False, parse_float=_whole_if_possible)


def _whole_if_possible(text: str) -> float:
    """A data frame may have saved 4 threads as 4.0, which is no other setting."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _csv_rows(text: str) -> Iterator[Row]:
    keys: list[str] = []
    delimiter = ","
    for line in text.splitlines():
        header = _CSV_HEADER.search(line) if "n_gen" in line and "{" not in line else None
        delimiter = header[1] if header else delimiter
        if not (header or keys) or len(line) > csv.field_size_limit():
            continue
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        if header:
            keys = cells
        elif len(cells) >= len(keys) and (row := dict(zip(keys, cells, strict=False))).get("n_gen", "").isdigit():
            yield row
        elif sum(map(bool, cells)) > len(keys) / 2:
            raise Invalid(f"A row of the table is cut off or edited: {line[:60]!r}. Save it again.")


def _markdown_rows(text: str) -> Iterator[Row]:
    keys: list[str] = []
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.partition("|")[2].split("|")[:-1]]
        if {"model", "test", "t/s"} <= set(cells):
            keys = [_MARKDOWN_KEYS.get(cell, cell) for cell in cells]
        elif keys and len(cells) == len(keys) and any(cell.strip(":-") for cell in cells):
            yield _markdown_row(dict(zip(keys, cells, strict=True)))


def _markdown_row(cells: dict[str, str]) -> Row:
    test_text, rate_text = cells.pop("test"), " ".join(cells.pop("t/s").split())
    test, rate = _MARKDOWN_TEST.fullmatch(test_text), _MARKDOWN_RATE.fullmatch(rate_text)
    if not (test and rate):
        raise Invalid(f"llama-bench writes no test {test_text[:40]!r} at {rate_text[:40]!r}. Save its table unedited.")
    size = _MARKDOWN_SIZE.fullmatch(cells.get("size", ""))
    lengths = dict(zip(("n_prompt", "n_gen", "n_depth"), test.groups(), strict=True))
    model_size = round(float(size[1]) * _BYTES[size[2]]) if size else None
    return {**cells, **lengths, "avg_ts": rate[1], "stddev_ts": rate[2], "model_size": model_size}


def _number(row: Row, key: str) -> float:
    try:
        number = float(row.get(key) or 0)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise Invalid(f"llama-bench writes no {key} of {str(row[key])[:40]!r}. Save its table again, unedited.")
    return number


def _count(row: Row, key: str) -> int:
    return int(_number(row, key))


def _has_answer(row: Row) -> bool:
    return _count(row, "n_gen") > 0


@dataclass(frozen=True)
class _Case:
    # Either of the two, for what they share.
    settings: Row
    prompt: Row | None
    answer: Row | None


def _cases(rows: Sequence[Row]) -> Iterator[_Case]:
    """Prompts and answers pair in order, and the last of the fewer goes with the rest."""
    by_settings = defaultdict(list)
    for row in rows:
        by_settings[repr([item for item in row.items() if item[0] not in _OF_THE_TEST])].append(row)
    for alike in by_settings.values():
        prompts: Sequence[Row | None] = [row for row in alike if not _has_answer(row)] or [None]
        answers: Sequence[Row | None] = [row for row in alike if _has_answer(row)] or [None]
        for at in range(max(len(prompts), len(answers))):
            yield _Case(alike[0], prompts[min(at, len(prompts) - 1)], answers[min(at, len(answers) - 1)])


def _device(case: _Case, text: str, is_only: bool) -> ReportedDevice:
    row, own_log = case.settings, text if is_only else ""
    offloaded = re.search(r"offloaded (\d{1,6})/(\d{1,6}) layers", own_log)
    kind = _device_type(row, text, offloaded and int(offloaded[1]))
    layers = None
    if offloaded and kind is not DeviceType.CPU:
        taken, total = map(int, offloaded.groups())
        layers = Acceleration(whole=taken == total, taken=taken, total=total)
    taken_layers = layers.taken if layers else 0 if kind is DeviceType.CPU else None
    run = _run(case, taken_layers, layers, _buffer_bytes(own_log))
    if kind is None:
        run.missing_evidence = "Its column 'backend' only says what was built in. Run llama-bench with -o json."
    device = ReportedDevice(f"llama.cpp {kind or ''}".strip(), kind, run=run, is_vague=True)
    footer = re.search(r"\bbuild: ([0-9a-f]{7,40}) \(", text)
    if commit := row.get("build_commit") or (footer and footer[1]):
        device.set_driver_and_memory(f"llama.cpp {commit}")
    stated = {
        key: str(int(row[key]) if isinstance(row[key], bool) else row[key]) for key in _USUAL_SETTINGS if key in row
    }
    unusual = {key: value for key, value in stated.items() if value != _USUAL_SETTINGS[key]}
    asked_layers = None if kind is DeviceType.CPU else str(row.get("n_gpu_layers", ""))
    device.set_settings(threads=row.get("n_threads"), ngl=asked_layers, **unusual)
    return device


def _device_type(row: Row, text: str, offloaded_layers: int | None) -> DeviceType | None:
    """`backends` names what was built in, even where no such hardware was found."""
    is_kept_off = offloaded_layers == 0 or str(row.get("n_gpu_layers")) == "0" or row.get("devices") == "none"
    if is_kept_off or set(str(row.get("backends")).split(",")) <= _CPU_BACKENDS:
        return DeviceType.CPU
    if "gpu_info" in row:
        return accelerator_type(row["gpu_info"]) if row["gpu_info"] else DeviceType.CPU
    if offloaded_layers or re.search(r"ggml_\w{1,30}: [Ff]ound [1-9]\d? \w{1,30} devices", text):
        return DeviceType.GPU
    return DeviceType.CPU if "ggml_vulkan: No devices found" in text else None


def _run(case: _Case, offloaded: int | None, layers: Acceleration | None, peak_bytes: int | None) -> ModelRun:
    prompt_tokens, answer_tokens = _count(case.prompt or {}, "n_prompt"), _count(case.answer or {}, "n_gen")
    prompt = _latency(case.prompt, prompt_tokens, prompt_tokens) if case.prompt else None
    token = _latency(case.answer, answer_tokens, 1) if case.answer else None
    metrics = {
        "promptTokensPerSecond": prompt and prompt_tokens * 1e6 / prompt.median_us,
        "firstTokenUs": prompt and prompt.median_us,
        "tokensPerSecond": token and 1e6 / token.median_us,
        "offloadedLayers": offloaded,
    }
    run = timed_run(
        model=re.sub(r"-00001-of-\d{5}$", "", model_name(case.settings.get("model_filename")) or "") or None,
        latency=token,
        prompt_latency=prompt,
        metrics={name: value for name, value in metrics.items() if value is not None},
        peak_bytes=peak_bytes,
        acceleration=layers,
        details=PER_TOKEN,
        notes=[] if case.settings.get("samples_ns") else [MEAN_NOTE],
    )
    run.lengths = Lengths(prompt=prompt_tokens, answer=answer_tokens)
    run.weight_bytes = _count(case.settings, "model_size") or None
    return run


def _latency(row: Row, tokens: int, tokens_timed: int) -> Latency:
    """The time of `tokens_timed`, from a test whose runs each had `tokens`."""
    if samples_us := [ns / 1e3 * tokens_timed / tokens for ns in row.get("samples_ns", ())]:
        return Latency(
            median_us=statistics.median(samples_us),
            std_us=statistics.stdev(samples_us) if len(samples_us) > 1 else None,
            runs=len(samples_us),
        )
    rate = _number(row, "avg_ts")
    mean_us = tokens_timed * 1e6 / rate
    return Latency(median_us=mean_us, std_us=mean_us * _number(row, "stddev_ts") / rate or None)


def _buffer_bytes(log: str) -> int | None:
    """With -v it lists what it allocates: the weights once, and the rest anew for each test's context."""
    weights, *contexts = (
        sum(float(mebibytes) for _, mebibytes in _BUFFER.findall(part))
        for part in log.split("constructing llama_context")
    )
    return round((weights + max(contexts)) * 2**20) if weights and contexts else None

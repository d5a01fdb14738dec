"""Finds a report's format from its content."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from app.base.text import decode
from app.errors import Invalid, TooLarge, UnknownFormat
from app.importers import clinfo, clinfo_keys, masks, nnapi, offload, profiles, vulkan
from app.importers.report import Report

MAX_REPORT_BYTES = 32 * 2**20
MAX_DEVICES = 1000
_JSON_READERS = (clinfo_keys.read_json, vulkan.read, nnapi.read, masks.read, profiles.read_ort, profiles.read_exec_time)
_TEXT_READERS = (offload.read, clinfo_keys.read_raw, profiles.read_tflite, clinfo.read)
_NOISE = re.compile("\x1b\\[[0-9;]*[A-Za-z]|[\0\ud800-\udfff]")
_JSON_START = re.compile(r'^[ \t]*(\{\s*"|\[\s*\{)', re.MULTILINE)
_JSON_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"|[{}\[\],]')


def read_report(content: bytes) -> Report:
    if len(content) > MAX_REPORT_BYTES:
        raise TooLarge(f"A report has at most {MAX_REPORT_BYTES} bytes. For a profile, record fewer runs.")
    text = _NOISE.sub("", decode(content))
    try:
        report = next(filter(None, _attempts(text)), None)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        # JSON of a known layout can still hold anything at any key.
        raise Invalid.at("", f"The report has a known format, but a part of it cannot be read: {error!r}") from None
    if report is None:
        first = text.strip().partition("\n")[0][:80]
        raise UnknownFormat(
            f"This is not a report that Muster knows; it starts with {first!r}. It reads clinfo, "
            "llvm-offload-device-info, Vulkan JSON, bit masks, NNAPI capabilities, exec_time.json, "
            "ONNX Runtime profiles and TFLite benchmark output."
        )
    if len(report.devices) > MAX_DEVICES:
        raise TooLarge(f"A report has at most {MAX_DEVICES} devices.")
    if not report.devices:
        report.warnings.append("The report lists no devices.")
    return report


def _attempts(text: str) -> Iterator[Report | None]:
    document, whole = _json_in(text)
    for read_json in _JSON_READERS if document is not None else ():
        if (report := read_json(document)) and not whole:
            report.warnings.insert(0, "The JSON is cut off. What came before the cut was read.")
        yield report
    yield from (read_text(text) for read_text in _TEXT_READERS)


def _json_in(text: str) -> tuple[Any, bool]:
    """The first JSON document, whatever stands around it, and whether it was whole."""
    start = _JSON_START.search(text)
    if start is None:
        return None, True
    body = re.sub(r"\\u(0000|[dD][89a-fA-F]\w\w)", "", text[start.start(1) :])
    try:
        return json.JSONDecoder(strict=False).raw_decode(body)[0], True
    except json.JSONDecodeError as error:
        with contextlib.suppress(json.JSONDecodeError):
            return json.loads(_closed(body[: error.pos]), strict=False), False
    return None, True


def _closed(prefix: str) -> str:
    """Cuts back to the last complete value, and closes what is open there."""
    closers, cut, at_cut = "", 0, ""
    for token in _JSON_TOKEN.finditer(prefix):
        mark = token[0]
        if mark in ("{", "["):
            closers = ("}" if mark == "{" else "]") + closers[:200]
        elif mark in ("}", "]", ","):
            closers = closers if mark == "," else closers[1:]
            cut, at_cut = token.start() if mark == "," else token.end(), closers
    return prefix[:cut] + at_cut

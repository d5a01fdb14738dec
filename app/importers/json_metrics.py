"""Reads the metrics that a user's own command prints as a JSON object. It is the way in for any other vendor."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from app.base.documents import in_words
from app.errors import Invalid, suggestion
from app.results.metrics import METRICS, SHARE
from app.schemas.measurements import ErrorCode, MeasurementStatus, Result

_OF_LATENCY = ("medianUs", "minUs", "p90Us", "p99Us", "maxUs", "stdUs", "runs")
_OF_RESULT = ("loadUs", "firstUs", "peakBytes")
_MEMORIES = {"sramBytes": "sram", "flashBytes": "flash", "dramBytes": "dram"}
# Muster works the file's size and a scenario's figures out for itself.
_AS_THEY_ARE = [x.name for x in METRICS.values() if not (x.read or x.scenario or x.name == "fileBytes")]
_NUMBERS = (*_OF_LATENCY, *_OF_RESULT, *_MEMORIES, *_AS_THEY_ARE, "fallbacks", "operations")
_KEYS = {key.lower(): key for key in (*_NUMBERS, "details", "refused")}
_OBJECT_START = re.compile(r"^[ \t]*(\{)", re.MULTILINE)
_OBJECTS_TRIED = 1000


def printed_metrics(output: str) -> dict[str, Any] | None:
    """The last object that starts a line and has one of our keys. Other lines may come before and after it."""
    found, end = None, 0
    for start in list(_OBJECT_START.finditer(output))[-_OBJECTS_TRIED:]:
        if start.start(1) < end:
            continue  # It lies inside the one before.
        try:
            printed, end = json.JSONDecoder().raw_decode(output, start.start(1))
        except (ValueError, RecursionError):
            continue
        inner = printed.pop("metrics") if isinstance(printed.get("metrics"), dict) else {}
        keyed = {_KEYS.get(to_camel(key).lower(), key): value for key, value in (printed | inner).items()}
        if any(key in _KEYS.values() or suggestion(key, ["medianUs"]) for key in keyed):
            found = {key: value for key, value in keyed.items() if value is not None}
    return found


def result_of_metrics(printed: Mapping[str, Any]) -> Result:
    """Raises Invalid for a figure that cannot be one."""
    if "refused" in printed:
        return Result.failure(ErrorCode.REFUSED, str(printed["refused"]))
    unknown = [f"'{key[:50]}'.{suggestion(key, _NUMBERS)}" for key in printed if key not in _KEYS.values()][:5]
    if "medianUs" not in printed:
        raise Invalid(" ".join(["Its JSON has no 'medianUs'.", *(f"It has {text}" for text in unknown)]))
    numbers = {key: _number(key, printed[key]) for key in _NUMBERS if key in printed}
    details = printed.get("details", {})
    has_energy = "energyUj" in numbers or "powerW" in numbers
    fields = {
        "status": MeasurementStatus.SUCCEEDED,
        "latency": {key: numbers[key] for key in _OF_LATENCY if key in numbers},
        **{key: numbers[key] for key in _OF_RESULT if key in numbers},
        "memory": _memory(numbers) or None,
        "acceleration": _acceleration(numbers),
        "metrics": {key: numbers[key] for key in _AS_THEY_ARE if key in numbers},
        "meter": {"name": "the command", "covers": "what it does not say"} if has_energy else None,
        "details": {key: str(value) for key, value in details.items()} if isinstance(details, dict) else details,
        "notes": [f"The command printed an unknown key, {text}" for text in unknown],
    }
    try:
        return Result.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        raise Invalid(f"In its JSON, '{fault['loc'][-1]}': {in_words(fault['msg'])}.") from None


def _number(key: str, value: object) -> float:
    is_share = key in METRICS and METRICS[key].unit is SHARE
    least = -273 if key.endswith("C") else 0
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= (1 if is_share else 1e18):
        wanted = "a share from 0 to 1" if is_share else "a number, without quotes or a unit"
        raise Invalid(f"In its JSON, '{key}' must be {wanted}.")
    return value


def _memory(numbers: Mapping[str, float]) -> dict[str, object]:
    return {kind: {"neededBytes": numbers[x], "availableBytes": None} for x, kind in _MEMORIES.items() if x in numbers}


def _acceleration(numbers: Mapping[str, float]) -> dict[str, object] | None:
    if "fallbacks" not in numbers:
        return None
    if "operations" not in numbers:
        raise Invalid("In its JSON, 'fallbacks' needs 'operations', the number of all of them.")
    taken = numbers["operations"] - numbers["fallbacks"]
    return {"whole": not numbers["fallbacks"], "taken": taken, "total": numbers["operations"]}

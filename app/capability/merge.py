"""Adds what an imported report states to a device's document, and leaves the rest as it was."""

from collections.abc import Mapping
from typing import Any

from app.capability.document import Capabilities, FloatFlag, FloatingPoint, PrecisionSupport, Source
from app.graph.types import Precision

# The lists whose rows form series, and the keys that name a row's series.
_SERIES = {"timings": ("op", "type"), "transfers": ("to",)}


def merged(current: Capabilities | None, stated: Mapping[str, Any]) -> Capabilities:
    incoming = Capabilities.parse({"operandPerformance": [], **stated})
    if current is None:
        return incoming
    old = current.to_json()
    new = incoming.to_json()
    if "operandPerformance" not in stated or old.get("sources", {}).get("performance") == Source.MEASURED:
        new = {key: value for key, value in new.items() if "Performance" not in key}
    for key in _SERIES:
        if key in new:
            _keep_other_series(old, new, key)
    for key in ("memory", "details", "sources"):
        if key in new:
            new[key] = old.get(key, {}) | new[key]
    if incoming.floating_point:
        new["floatingPoint"] = _merged_precisions(current.floating_point or FloatingPoint(), incoming.floating_point)
    return Capabilities.parse(old | new)


def _keep_other_series(old: dict[str, Any], new: dict[str, Any], key: str) -> None:
    """Adds to `new` the old series that it lacks. A series is replaced whole: its points were measured together."""

    def series_of(row: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(map(row.get, _SERIES[key]))

    replaced = set(map(series_of, new[key]))
    kept = [row for row in old.get(key, ()) if series_of(row) not in replaced]
    new[key] = kept + new[key]
    # Rows that were not measured must not take the report's source.
    if kept and old.get("sources", {}).get(key) != Source.MEASURED:
        new.get("sources", {}).pop(key, None)


def _merged_precisions(old: FloatingPoint, new: FloatingPoint) -> dict[str, Any]:
    entries = {each.value: _merged_precision(old.of(each), new.of(each)).to_json() for each in Precision}
    return {name: entry for name, entry in entries.items() if entry}


def _merged_precision(old: PrecisionSupport, new: PrecisionSupport) -> PrecisionSupport:
    """What a report declares never overrides what was measured."""
    if new.supported is None or (old.measured and not new.supported):
        return old
    if not (new.supported and old.supported):
        return new
    return _merged_flags(old, new)


def _merged_flags(old: PrecisionSupport, new: PrecisionSupport) -> PrecisionSupport:
    present = []
    unknown = []
    for flag in FloatFlag:
        keep_old = flag in (old.measured or ()) or new.has(flag) is None
        has = old.has(flag) if keep_old else new.has(flag)
        if has is None:
            unknown.append(flag)
        elif has:
            present.append(flag)
    if len(unknown) == len(FloatFlag):
        return old
    return old.model_copy(update={"flags": present, "unknown": unknown or None})

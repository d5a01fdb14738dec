"""Adds what an imported report states to a device's document, and leaves the rest as it was."""

from collections.abc import Mapping
from typing import Any

from app.capability.document import Capabilities, FloatFlag, FloatingPoint, PrecisionSupport, Source
from app.graph.types import Precision

_SERIES = {"timings": ("op", "type"), "transfers": ("to",)}


def merged(current: Capabilities | None, stated: Mapping[str, Any]) -> Capabilities:
    incoming = Capabilities.parse({"operandPerformance": [], **stated})
    if current is None:
        return incoming
    old, new = current.to_json(), incoming.to_json()
    sources = old.get("sources", {})
    if "operandPerformance" not in stated or sources.get("performance") == Source.MEASURED:
        new = {key: value for key, value in new.items() if "Performance" not in key}
    for key, names in _SERIES.items():
        if key in new:  # A series is replaced whole: its points were measured together.
            replaced = {tuple(map(row.get, names)) for row in new[key]}
            kept = [row for row in old.get(key, ()) if tuple(map(row.get, names)) not in replaced]
            new[key] = kept + new[key]
            if kept and sources.get(key) != Source.MEASURED:
                new.get("sources", {}).pop(key, None)
    for key in ("memory", "details", "sources"):
        if key in new:
            new[key] = old.get(key, {}) | new[key]
    if incoming.floating_point:
        before = current.floating_point or FloatingPoint()
        joined = {x.value: _precision(before.of(x), incoming.floating_point.of(x)).to_json() for x in Precision}
        new["floatingPoint"] = {name: entry for name, entry in joined.items() if entry}
    return Capabilities.parse(old | new)


def _precision(old: PrecisionSupport, new: PrecisionSupport) -> PrecisionSupport:
    """A declaration never overrides an experiment."""
    if new.supported is None or (old.measured and not new.supported):
        return old
    if not (new.supported and old.supported):
        return new
    states = {x: old.has(x) if x in (old.measured or ()) or new.has(x) is None else new.has(x) for x in FloatFlag}
    unknown = [flag for flag, state in states.items() if state is None]
    if len(unknown) == len(states):
        return old
    return old.model_copy(update={"flags": [flag for flag in states if states[flag]], "unknown": unknown or None})

"""Makes a device's next document from its current one and something that states only a part of it."""

from collections.abc import Mapping
from typing import Any

from app.capability import averaging
from app.capability.document import UNSUPPORTED_US, Capabilities, FloatFlag, FloatingPoint, PrecisionSupport, Source
from app.graph.types import Precision

# The lists that hold series of points, and the keys that tell one series from another.
_SERIES_KEYS = {"timings": ("op", "type"), "transfers": ("to",)}
# A key of `details`: the flags that a Vulkan shader can ask for, as in "half DENORM,single DENORM".
REQUESTABLE_FLAGS = "requestableFlags"
Json = dict[str, Any]


def merged(current: Capabilities | None, stated: Mapping[str, Any]) -> Capabilities:
    """Adds what an imported report states. A declaration never overrides a measurement."""
    incoming = Capabilities.parse({"operandPerformance": [], **stated})
    if current is None:
        return incoming
    old = current.to_json()
    new = incoming.to_json()
    old_sources = old.get("sources", {})
    if "operandPerformance" not in stated or old_sources.get("performance") == Source.MEASURED:
        new = _without_performance(new)
    for key in _SERIES_KEYS.keys() & new.keys():
        _add_series(old, new, key)
    for key in {"memory", "details", "sources"} & new.keys():
        new[key] = old.get(key, {}) | new[key]
    if incoming.floating_point:
        new["floatingPoint"] = _floating_point(current.floating_point or FloatingPoint(), incoming.floating_point)
        _forget_withdrawn_flags(new["floatingPoint"], current, incoming)
    return Capabilities.parse(old | new)


def _add_series(old: Json, new: Json, key: str) -> None:
    """Puts the old timings or transfers into `new`. Only measurements under one driver are averaged."""
    old_rows = old.get(key, [])
    was_measured = old.get("sources", {}).get(key) == Source.MEASURED or any("averaged" in row for row in old_rows)
    is_measured = new.get("sources", {}).get(key) == Source.MEASURED
    same_driver = new.get("driverVersion") in (None, old.get("driverVersion"))
    if not (was_measured and is_measured and same_driver):
        markers = [row for row in old_rows if same_driver and row["us"] == UNSUPPORTED_US]
        kept = _other_series(old, new, key)
        old_rows = kept + [row for row in markers if row not in kept]
        if kept and not was_measured:
            new.get("sources", {}).pop(key, None)
    new[key] = averaging.updated(old_rows, new[key])
    if any("averaged" in row for row in new[key]):
        new.setdefault("sources", {})[key] = Source.ESTIMATED


def _forget_withdrawn_flags(floating_point: Json, current: Capabilities, incoming: Capabilities) -> None:
    """A flag that could be asked for, and no longer can, is unknown again unless it was measured."""
    before, after = ((document.details or {}).get(REQUESTABLE_FLAGS) for document in (current, incoming))
    if before is None or after is None:
        return
    for withdrawn in set(before.split(",")) - set(after.split(",")):
        precision, _, flag = withdrawn.partition(" ")
        entry = floating_point.get(precision, {})
        if flag in entry.get("flags", ()) and flag not in entry.get("measured", ()):
            entry["flags"].remove(flag)
            entry["unknown"] = sorted([*entry.get("unknown", ()), flag])


def remeasured(current: Capabilities | None, fresh: Capabilities) -> Capabilities:
    """Puts in what a worker has just measured of itself, and keeps all that it did not measure."""
    if current is None:
        return fresh
    old = current.to_json()
    new = fresh.to_json()
    sources = new.setdefault("sources", {})

    def source_of_kept(key: str) -> Source:
        source = Source(old.get("sources", {}).get(key, Source.DECLARED))
        # What was measured under another driver is only an estimate for this one.
        is_outdated = source is Source.MEASURED and current.driver_version != fresh.driver_version
        return Source.ESTIMATED if is_outdated else source

    if fresh.operand_performance or not current.operand_performance:
        old = _without_performance(old)
    else:
        new = _without_performance(new)
        sources |= {key: source_of_kept(key) for key in ("performance", "energy")}
    for key in _SERIES_KEYS:
        if kept := _other_series(old, new, key):
            new[key] = kept + new.get(key, [])
            sources[key] = source_of_kept(key)
    if not is_full_probe(fresh) and current.operations is not None:
        # A quick measurement tries no operator, so the conditions that were known stay, but nothing stays verified.
        conditions = {op: rule.conditions() for op, rule in current.operations.items()}
        offered = new.get("operations", conditions)
        new["operations"] = {op: conditions.get(op, {}) | rule for op, rule in offered.items()}
    new["details"] = old.get("details", {}) | new.get("details", {})
    return Capabilities.model_validate(old | new)


def is_full_probe(document: Capabilities) -> bool:
    """Returns whether `muster probe` made the document. Only that tries each operator."""
    return document.sources is not None and document.sources.operations is Source.MEASURED


def leaves_nothing_to_probe(document: Capabilities) -> bool:
    """No probe tries operators on a runtime that takes only whole files. Its performance is all there is to measure."""
    if document.runtime and document.runtime.whole_models_only:
        return document.sources is not None and document.sources.performance is Source.MEASURED
    return is_full_probe(document)


def _without_performance(document: Json) -> Json:
    return {key: value for key, value in document.items() if "Performance" not in key}


def _other_series(old: Json, new: Json, key: str) -> list[Json]:
    """The old rows of each series that `new` lacks. A series is replaced whole: its points were measured together."""

    def series_of(row: Json) -> tuple[Any, ...]:
        return tuple(row.get(name) for name in _SERIES_KEYS[key])

    replaced = {series_of(row) for row in new.get(key, ())}
    return [row for row in old.get(key, ()) if series_of(row) not in replaced]


def _floating_point(old: FloatingPoint, new: FloatingPoint) -> Json:
    joined = {precision.value: _precision(old.of(precision), new.of(precision)).to_json() for precision in Precision}
    return {name: entry for name, entry in joined.items() if entry}


def _precision(old: PrecisionSupport, new: PrecisionSupport) -> PrecisionSupport:
    if new.supported is None or (old.measured and not new.supported):
        return old
    if not (new.supported and old.supported):
        return new
    states = {flag: _flag(old, new, flag) for flag in FloatFlag}
    unknown = [flag for flag, state in states.items() if state is None]
    if len(unknown) == len(states):
        return old
    return old.model_copy(update={"flags": [flag for flag in states if states[flag]], "unknown": unknown or None})


def _flag(old: PrecisionSupport, new: PrecisionSupport, flag: FloatFlag) -> bool | None:
    was_measured = flag in (old.measured or ())
    return old.has(flag) if was_measured or new.has(flag) is None else new.has(flag)

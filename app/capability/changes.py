"""What differs between two capability documents, and which of it is a regression."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from app.base.documents import ResponseModel
from app.capability.averaging import as_last_measured
from app.capability.curves import Curve
from app.capability.document import (
    FLT_MAX,
    UNSUPPORTED_US,
    Capabilities,
    FloatFlag,
    FloatingPoint,
    PerformanceInfo,
    PrecisionSupport,
    as_float32,
)
from app.graph.types import OperandType, Precision

# Below this, a timer's own noise is as large as the figure.
_LEAST_COMPARED_US = 5.0
# A time is compared with earlier ones of up to this many times its size, with some more allowance.
_NEAR_FACTOR = 2
_INTERPOLATION_SPREAD = 0.5
# A memory limit that falls below this share of what it was is a regression.
_MEMORY_KEPT = 0.9


class Change(ResponseModel):
    # driver, performance, energy, timing, transfer, launch, precision, flag, operator or setting.
    # The gate adds one of the kind "model" for each model that it could not judge.
    kind: str
    subject: str
    detail: str
    regression: bool = False
    # For a figure that moved: the new one over the old.
    ratio: float | None = None

    @property
    def key(self) -> str:
        return f"{self.kind} {self.subject}"


def changes(old: Capabilities, new: Capabilities, threshold: float) -> list[Change]:
    """Regressions first. A figure has changed if it moved by more than the threshold plus both spreads."""
    found = [*_driver(old, new), *_settings(old, new), *_operators(old, new), *_precisions(old, new)]
    found += [*_performance_rows_changed(old, new), *_markers(old, new), *figure_changes(old, new, threshold)]
    return sorted(found, key=lambda change: not change.regression)


def figure_changes(old: Capabilities, new: Capabilities, threshold: float) -> list[Change]:
    return [*_performance(old, new, threshold), *_times(as_last_measured(old), as_last_measured(new), threshold)]


def figure_keys(document: Capabilities) -> set[str]:
    """The key that a change of each of its figures would have."""
    ratios = {f"{kind} {name}" for name in _performance_rows(document) for kind in ("performance", "energy")}
    times = {f"{kind} {subject}" for (kind, subject), points in _series(document).items() if any(x.us for x in points)}
    return ratios | times


def plans_may_differ(old: Capabilities, new: Capabilities) -> bool:
    """True for any change in what a device takes or what that costs, however small each figure's change is."""
    descriptive = {"driver_version", "details", "sources"}
    return old.model_dump(exclude=descriptive) != new.model_dump(exclude=descriptive)


def _lost(kind: str, subject: str, detail: str) -> Change:
    return Change(kind=kind, subject=subject, detail=detail, regression=True)


def _if_moved(kind: str, subject: str, ratio: float, allowance: float, figures: str = "") -> Iterator[Change]:
    what = "energy" if kind == "energy" else "time"
    if max(ratio, 1 / ratio) > 1 + allowance:
        detail = f"{subject} takes {ratio:.3g}x the {what}{figures}."
        yield Change(kind=kind, subject=subject, detail=detail, regression=ratio > 1, ratio=ratio)


def _performance_rows(document: Capabilities) -> dict[str, PerformanceInfo]:
    """FLT_MAX means the same as no row."""
    rows = document.performance_rows()
    named = ((key.name if isinstance(key, OperandType) else key, info) for key, info in rows.items())
    return {str(name): info for name, info in named if info and as_float32(info.exec_time) < FLT_MAX}


def _performance_rows_changed(old: Capabilities, new: Capabilities) -> Iterator[Change]:
    before = _performance_rows(old)
    after = _performance_rows(new)
    for name in before | after:
        if name not in after:
            yield _lost("performance", name, f"{name} no longer has a performance figure.")
        elif name not in before:
            yield Change(kind="performance", subject=name, detail=f"{name} now has a performance figure.")


def _performance(old: Capabilities, new: Capabilities, threshold: float) -> Iterator[Change]:
    after = _performance_rows(new)
    for name, was in _performance_rows(old).items():
        if now := after.get(name):
            allowance = threshold + (was.spread or 0) + (now.spread or 0)
            figures = f" ({was.exec_time:g} to {now.exec_time:g})"
            yield from _if_moved("performance", name, now.exec_time / was.exec_time, allowance, figures)
            # Energy figures that only repeat the times would report the same change twice.
            if (was.power_usage, now.power_usage) != (was.exec_time, now.exec_time):
                yield from _if_moved("energy", name, now.power_usage / was.power_usage, allowance)


class _Point(NamedTuple):
    variant: str | None
    bytes: int
    flops: int | None
    us: float
    spread: float
    is_carried_over: bool | None = None


def _series(document: Capabilities) -> dict[tuple[str, str], list[_Point]]:
    """Every time in the document, by kind of change and subject."""
    series: dict[tuple[str, str], list[_Point]] = defaultdict(list)
    for row in document.timings or ():
        if row.us != UNSUPPORTED_US:
            point = _Point(row.variant, row.bytes, row.flops, row.us, row.spread or 0, row.carried_over)
            series["timing", f"{row.op} on {row.type.name}"].append(point)
    for link in document.transfers or ():
        point = _Point(None, link.bytes, None, link.us, link.spread or 0, link.carried_over)
        series["transfer", f"A transfer to {link.to or 'host memory'}"].append(point)
    series["launch", "A launch"].append(_Point(None, 0, None, document.launch_us or 0, document.launch_spread or 0))
    return series


def _times(old: Capabilities, new: Capabilities, threshold: float) -> Iterator[Change]:
    """At most one change per series, from all its sizes, since a single point is too noisy."""
    before = _series(old)
    for (kind, subject), points in _series(new).items():
        # Sizes that were not measured again must not water down those that were.
        unchanged = {point._replace(is_carried_over=True) for point in before[kind, subject]}
        fresh = [point for point in points if point not in unchanged]
        by_size = {(x.variant, x.bytes, x.flops): x for x in before[kind, subject]}
        earlier = (by_size.get((x.variant, x.bytes, x.flops)) or _interpolated(x, before[kind, subject]) for x in fresh)
        pairs = [
            (was, now)
            for was, now in zip(earlier, fresh, strict=True)
            if was and max(was.us, now.us) >= _LEAST_COMPARED_US
        ]
        if pairs:
            ratio = statistics.geometric_mean(max(now.us, 1) / max(was.us, 1) for was, now in pairs)
            spread = statistics.mean(was.spread + now.spread for was, now in pairs)
            yield from _if_moved(kind, subject, ratio, threshold + spread)


def _markers(old: Capabilities, new: Capabilities) -> Iterator[Change]:
    def marked(document: Capabilities) -> set[str]:
        rows = (row for row in document.timings or () if row.us == UNSUPPORTED_US)
        return {f"{row.variant or ''} {row.op} on {row.type.name}".strip() for row in rows}

    for subject in sorted(marked(new) - marked(old)):
        yield _lost("operator", subject, f"{subject} is now marked as unsupported.")
    for subject in sorted(marked(old) - marked(new)):
        yield Change(kind="operator", subject=subject, detail=f"{subject} is no longer marked as unsupported.")


def _interpolated(point: _Point, earlier: Sequence[_Point]) -> _Point | None:
    """What the earlier points say of this one's size. None if they are all too far from it to say anything."""
    near = [other for other in earlier if other.variant == point.variant and _is_near(other, point)]
    if not near:
        return None
    us = Curve((other.bytes, other.us) for other in near).at(point.bytes)
    return point._replace(us=us, spread=max(other.spread for other in near) + _INTERPOLATION_SPREAD)


def _is_near(one: _Point, other: _Point) -> bool:
    sizes = [(one.bytes, other.bytes)]
    if one.flops and other.flops:
        sizes.append((one.flops, other.flops))
    return all(max(pair) <= _NEAR_FACTOR * min(pair) for pair in sizes)


def _precisions(old: Capabilities, new: Capabilities) -> Iterator[Change]:
    for precision in Precision:
        was = (old.floating_point or FloatingPoint()).of(precision)
        now = (new.floating_point or FloatingPoint()).of(precision)
        if was.supported != now.supported:
            word = {True: "supported", False: "unsupported", None: "unknown"}[now.supported]
            worse = bool(was.supported) or now.supported is False
            detail = f"{precision.title()} precision is now {word}."
            yield Change(kind="precision", subject=precision, detail=detail, regression=worse)
        if was.supported and now.supported:
            yield from _flags(precision, was, now)
        yield from _bits(precision, "mantissa", was.mantissa_bits, now.mantissa_bits)
        yield from _bits(precision, "accumulator", was.accumulator_bits, now.accumulator_bits)


def _flags(precision: Precision, was: PrecisionSupport, now: PrecisionSupport) -> Iterator[Change]:
    for flag in FloatFlag:
        had = bool(was.has(flag))
        if had != bool(now.has(flag)):
            # SOFT_FLOAT is the one flag that a device is better without.
            worse = not had if flag is FloatFlag.SOFT_FLOAT else had
            detail = f"{precision.title()} precision {'lost' if had else 'gained'} {flag}."
            yield Change(kind="flag", subject=f"{precision} {flag}", detail=detail, regression=worse)


def _bits(precision: Precision, part: str, was: int | None, now: int | None) -> Iterator[Change]:
    if was and now and was != now:
        detail = f"{precision.title()} precision keeps {now} {part} bits, not {was}."
        yield Change(kind="precision", subject=f"{precision} {part}", detail=detail, regression=now < was)


def _operators(old: Capabilities, new: Capabilities) -> Iterator[Change]:
    if old.operations is None or new.operations is None:
        if new.operations is not None:
            yield _lost("operator", "operations", f"It ran everything, and now lists {len(new.operations)} operators.")
        elif old.operations is not None:
            yield Change(kind="operator", subject="operations", detail="It is now assumed to run everything.")
        return
    for op in sorted(old.operations | new.operations):
        if op not in new.operations:
            yield _lost("operator", op, f"{op} is no longer supported.")
        elif op not in old.operations:
            yield Change(kind="operator", subject=op, detail=f"{op} is now supported.")
        else:
            yield from _rule(op, old.operations[op].conditions(), new.operations[op].conditions())


def _rule(op: str, was: dict[str, Any], now: dict[str, Any]) -> Iterator[Change]:
    if was == now:
        return
    narrowed = [f"{key} is {json.dumps(now[key])[:200]}" for key in now if not _allows_all(key, was.get(key), now[key])]
    detail = f"{op} was narrowed: {'; '.join(narrowed)}." if narrowed else f"{op} was widened."
    yield Change(kind="operator", subject=op, detail=detail, regression=bool(narrowed))


def _allows_all(key: str, old: Any, new: Any) -> bool:
    """Whether the new condition passes everything that the old one did. False where that cannot be told."""
    if old == new or (key == "staticShapes" and not new) or (key == "wrong" and old):
        return True
    if key == "constantInputs":
        return set(new) <= set(old or ())
    if isinstance(new, dict):
        return all(_allows_all(inner, (old or {}).get(inner), value) for inner, value in new.items())
    return old is not None and _is_looser(key, old, new)


def _is_looser(key: str, old: Any, new: Any) -> bool:
    """For a list of alternatives, a list of values or a limit that both rules state."""
    if key == "anyOf":
        return all(any(_allows_all("", before, after) for after in new) for before in old)
    if isinstance(new, list):
        return all(value in new for value in old)
    if key.startswith("max"):
        return bool(new > old)
    return key.startswith("min") and new < old


def _driver(old: Capabilities, new: Capabilities) -> Iterator[Change]:
    if old.driver_version != new.driver_version:
        detail = f"The driver went from {old.driver_version or 'unknown'} to {new.driver_version or 'unknown'}."
        yield Change(kind="driver", subject="driverVersion", detail=detail)


def _settings(old: Capabilities, new: Capabilities) -> Iterator[Change]:
    before = _flattened(old)
    after = _flattened(new)
    extensions = sorted(key for key in before | after if key.startswith("extension "))
    features = ["supportsPermutation", "supportsSubTensorAlloc", *extensions]
    for key in ("layout", "totalBytes", "maxAllocationBytes", "flashBytes", "sramBytes", *features):
        was = before.get(key)
        now = after.get(key)
        if (was or None) != (now or None):
            shrank = key.endswith("Bytes") and was and now and now < was * _MEMORY_KEPT
            lost = key in features and was
            detail = f"{key} went from {json.dumps(was)} to {json.dumps(now)}."
            yield Change(kind="setting", subject=key, detail=detail, regression=bool(shrank or lost))


def _flattened(document: Capabilities) -> dict[str, Any]:
    """The document's keys, with the memory limits and a key for each extension beside them."""
    settings = document.model_dump(mode="json", exclude_none=True, exclude={"timings", "operations"})
    extensions = {f"extension {extension.name}": True for extension in document.extensions or ()}
    return {**settings, **settings.get("memory", {}), **extensions}

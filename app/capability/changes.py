"""What differs between two capability documents, and which of it is a regression."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from app.base.documents import ResponseModel
from app.capability.document import FLT_MAX, Capabilities, FloatFlag, FloatingPoint, PerformanceInfo, as_float32
from app.capability.index import ROWS
from app.graph.types import OperandType, Precision

# Below this, a timer's own noise is as large as the figure.
_LEAST_COMPARED_US = 5.0


class Change(ResponseModel):
    # driver, performance, energy, timing, transfer, launch, precision, flag, operator or setting.
    kind: str
    subject: str
    detail: str
    regression: bool = False


def changes(old: Capabilities, new: Capabilities, threshold: float) -> list[Change]:
    """Regressions first. A figure has changed if it moved by more than the threshold plus both spreads."""
    found = [*_settings(old, new), *_operators(old, new), *_precisions(old, new)]
    found += [*_performance(old, new, threshold), *_times(old, new, threshold)]
    return sorted(found, key=lambda change: not change.regression)


def _lost(kind: str, subject: str, detail: str) -> Change:
    return Change(kind=kind, subject=subject, detail=detail, regression=True)


def _moved(kind: str, subject: str, ratio: float, allowance: float, figures: str = "") -> Iterator[Change]:
    what = "energy" if kind == "energy" else "time"
    if max(ratio, 1 / ratio) > 1 + allowance:
        detail = f"{subject} takes {ratio:.3g}x the {what}{figures}."
        yield Change(kind=kind, subject=subject, detail=detail, regression=ratio > 1)


def _infos(document: Capabilities) -> dict[str, PerformanceInfo]:
    """FLT_MAX means the same as no row."""
    rows: dict[Any, PerformanceInfo | None] = {row.type: row.info for row in document.operand_performance}
    rows |= {"relaxedScalar": document.relaxed_scalar, "relaxedTensor": document.relaxed_tensor}
    rows |= {"if": document.if_performance, "while": document.while_performance}
    named = ((key.name if isinstance(key, OperandType) else key, rows.get(key)) for key in ROWS)
    return {str(name): info for name, info in named if info and as_float32(info.exec_time) < FLT_MAX}


def _performance(old: Capabilities, new: Capabilities, threshold: float) -> Iterator[Change]:
    before, after = _infos(old), _infos(new)
    for name in before | after:
        if name not in after:
            yield _lost("performance", name, f"{name} no longer has a performance figure.")
        elif name not in before:
            yield Change(kind="performance", subject=name, detail=f"{name} now has a performance figure.")
        else:
            a, b = before[name], after[name]
            allowance, figures = threshold + (a.spread or 0) + (b.spread or 0), f" ({a.exec_time:g} to {b.exec_time:g})"
            yield from _moved("performance", name, b.exec_time / a.exec_time, allowance, figures)
            if (a.power_usage, b.power_usage) != (a.exec_time, b.exec_time):
                yield from _moved("energy", name, b.power_usage / a.power_usage, allowance)


def _points(document: Capabilities) -> dict[tuple[str, str], dict[object, tuple[float, float]]]:
    series: dict[tuple[str, str], dict[object, tuple[float, float]]] = defaultdict(dict)
    for row in document.timings or ():
        series["timing", f"{row.op} on {row.type.name}"][row.variant, row.bytes, row.flops] = row.us, row.spread or 0
    for link in document.transfers or ():
        series["transfer", f"A transfer to {link.to or 'host memory'}"][link.bytes] = link.us, link.spread or 0
    series["launch", "A launch"][None] = document.launch_us or 0, document.launch_spread or 0
    return series


def _times(old: Capabilities, new: Capabilities, threshold: float) -> Iterator[Change]:
    """One verdict per series, from all the sizes that both have: a single point is too noisy to judge."""
    after = _points(new)
    for key, points in _points(old).items():
        pairs = [
            (a, b)
            for size, a in points.items()
            if (b := after[key].get(size)) and max(a[0], b[0]) >= _LEAST_COMPARED_US
        ]
        if pairs:
            ratio = statistics.geometric_mean(max(b[0], 1) / max(a[0], 1) for a, b in pairs)
            yield from _moved(*key, ratio, threshold + statistics.mean(a[1] + b[1] for a, b in pairs))


def _precisions(old: Capabilities, new: Capabilities) -> Iterator[Change]:
    for precision in Precision:
        a, b = ((document.floating_point or FloatingPoint()).of(precision) for document in (old, new))
        name = f"{precision.title()} precision"
        if a.supported != b.supported:
            word = {True: "supported", False: "unsupported", None: "unknown"}[b.supported]
            worse = bool(a.supported) or b.supported is False
            yield Change(kind="precision", subject=precision, detail=f"{name} is now {word}.", regression=worse)
        for flag in FloatFlag if a.supported and b.supported else ():
            if bool(a.has(flag)) != bool(b.has(flag)):
                worse = bool(a.has(flag)) != (flag is FloatFlag.SOFT_FLOAT)
                detail = f"{name} {'lost' if a.has(flag) else 'gained'} {flag}."
                yield Change(kind="flag", subject=f"{precision} {flag}", detail=detail, regression=worse)
        for part, x, y in (
            ("mantissa", a.mantissa_bits, b.mantissa_bits),
            ("accumulator", a.accumulator_bits, b.accumulator_bits),
        ):
            if x and y and x != y:
                detail = f"{name} keeps {y} {part} bits, not {x}."
                yield Change(kind="precision", subject=f"{precision} {part}", detail=detail, regression=y < x)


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
        elif (a := old.operations[op].conditions()) != (b := new.operations[op].conditions()):
            narrowed = [f"{key} is {json.dumps(b[key])[:200]}" for key in b if not _allows_all(key, a.get(key), b[key])]
            detail = f"{op} was narrowed: {'; '.join(narrowed)}." if narrowed else f"{op} was widened."
            yield Change(kind="operator", subject=op, detail=detail, regression=bool(narrowed))


def _allows_all(key: str, old: Any, new: Any) -> bool:
    """Whether the new condition passes everything that the old one did. In doubt, no."""
    if old == new or (key == "staticShapes" and not new) or (key == "wrong" and old):
        return True
    if key == "constantInputs":
        return set(new) <= set(old or ())
    if isinstance(new, dict):
        return all(_allows_all(inner, (old or {}).get(inner), value) for inner, value in new.items())
    if old is None:
        return False
    if key == "anyOf":
        return all(any(_allows_all("", before, after) for after in new) for before in old)
    if isinstance(new, list):
        return all(value in new for value in old)
    return new > old if key.startswith("max") else key.startswith("min") and new < old


def _settings(old: Capabilities, new: Capabilities) -> Iterator[Change]:
    if old.driver_version != new.driver_version:
        detail = f"The driver went from {old.driver_version or 'unknown'} to {new.driver_version or 'unknown'}."
        yield Change(kind="driver", subject="driverVersion", detail=detail)
    a, b = (x.model_dump(mode="json", exclude_none=True, exclude={"timings", "operations"}) for x in (old, new))
    for document in (a, b):
        document |= document.get("memory", {}) | {
            f"extension {x['name']}": True for x in document.get("extensions", ())
        }
    switches = [
        "supportsPermutation",
        "supportsSubTensorAlloc",
        *sorted(x for x in a | b if x.startswith("extension ")),
    ]
    for key in ("layout", "totalBytes", "maxAllocationBytes", *switches):
        before, after = a.get(key), b.get(key)
        if (before or None) != (after or None):
            shrank = key.endswith("Bytes") and before and after and after < before * 0.9
            detail = f"{key} went from {json.dumps(before)} to {json.dumps(after)}."
            yield Change(
                kind="setting", subject=key, detail=detail, regression=bool(shrank or (key in switches and before))
            )

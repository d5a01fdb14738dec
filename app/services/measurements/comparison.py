"""The one comparison of a result with its baseline, whether from a benchmark, a log or a compiler."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from app.base.units import binary_size, counted, duration, memory_name, size
from app.schemas.measurements import Latency, Outcome, Result

# A process's resident memory differs by about this much between identical runs.
_MEMORY_NOISE_BYTES = 2 * 2**20
_STANDARD_ERRORS = 2


class Judgement(NamedTuple):
    outcome: Outcome
    reasons: list[str]


def compare_results(baseline: Result, result: Result, threshold: float) -> Judgement:
    if result.error:
        if baseline.error:
            return Judgement(Outcome.PASSED, [])
        return Judgement(Outcome.REGRESSION, [f"It no longer runs. {result.error.detail}"])
    speed = compare_speed(baseline, result, threshold)
    worse = [*_memory(baseline, result, threshold), *_fallbacks(baseline, result), *_outputs(baseline, result)]
    return Judgement(Outcome.REGRESSION if worse else speed.outcome, speed.reasons + worse)


def compare_speed(baseline: Result, result: Result, threshold: float) -> Judgement:
    if baseline.latency and result.latency:
        times = _comparable_times(baseline.latency, result.latency)
    elif baseline.accelerator_us and result.accelerator_us:
        times = _Times(baseline.accelerator_us, result.accelerator_us, what="Its accelerated part")
    else:
        return Judgement(Outcome.PASSED, [])
    ratio = times.after_us / times.before_us
    if ratio <= 1 + threshold:
        return Judgement(Outcome.PASSED, [])
    slower = f"{times.what} takes {ratio:.2f}x the time: {duration(times.after_us)}, not {duration(times.before_us)}."
    if ratio > (1 + threshold) * times.noise:
        return Judgement(Outcome.REGRESSION, [slower])
    return Judgement(Outcome.TOO_NOISY, [f"Too noisy to judge. {slower} {times.why_noisy}"])


def speed_up(before: Latency, after: Latency) -> float:
    """By the same times that `compare_speed` judges."""
    times = _comparable_times(before, after)
    return times.before_us / times.after_us


class _Times(NamedTuple):
    before_us: float
    after_us: float
    # The ratio that noise alone can explain.
    noise: float = 1
    why_noisy: str = ""
    what: str = "It"


def _comparable_times(before: Latency, after: Latency) -> _Times:
    if before.quiet_us and after.quiet_us and before.pace_us and after.pace_us:
        noise = max(after.pace_us / before.pace_us, 1)
        why = f"But the machine itself was {noise:.2f}x as slow throughout. Measure again when it is idle."
        return _Times(before.quiet_us, after.quiet_us, noise, why)
    uncertain_us = _STANDARD_ERRORS * math.hypot(_standard_error_us(before), _standard_error_us(after))
    why = f"But the difference is uncertain by {duration(uncertain_us)}. Measure again with more runs."
    return _Times(before.median_us, after.median_us, 1 + uncertain_us / before.median_us, why)


def _standard_error_us(latency: Latency) -> float:
    return (latency.std_us or 0) / math.sqrt(latency.runs or 1)


def _memory(baseline: Result, result: Result, threshold: float) -> Iterator[str]:
    before = baseline.peak_bytes
    after = result.peak_bytes
    if before is not None and after is not None and after > before * (1 + threshold) + _MEMORY_NOISE_BYTES:
        yield f"It takes {size(after)} of memory, not {size(before)}."
    for kind, use in (result.memory or {}).items():
        earlier = (baseline.memory or {}).get(kind)
        if earlier and use.needed_bytes > earlier.needed_bytes * (1 + threshold):
            needed = f"{binary_size(use.needed_bytes)} of {memory_name(kind)}"
            yield f"It needs {needed}, not {binary_size(earlier.needed_bytes)}."


def _fallbacks(baseline: Result, result: Result) -> Iterator[str]:
    before = baseline.fallback_count
    after = result.fallback_count
    if before is None or after is None or after <= before:
        return
    fell_back_before = {operation.name for operation in baseline.operations if operation.accelerated is False}
    operators = {x.op: None for x in result.operations if x.accelerated is False and x.name not in fell_back_before}
    which = f": {', '.join(list(operators)[:10])}" if operators else ""
    yield f"At least {counted(after - before, 'more operation')} fell back{which}."


def _outputs(baseline: Result, result: Result) -> Iterator[str]:
    was_wrong = baseline.accuracy is not None and not baseline.accuracy.passed
    if result.accuracy and not result.accuracy.passed and not was_wrong:
        yield f"Its outputs are out of tolerance, against {result.accuracy.reference}."

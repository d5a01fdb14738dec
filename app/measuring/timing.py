"""Times a call until its median settles."""

import statistics
import time
from collections.abc import Callable, Sequence

from app.schemas.measurements import Latency

_MIN_RUNS = 5
_WARM_UP_SECONDS = 0.1
# Samples are taken in rounds of this length, and the median is looked at after each.
_ROUND_SECONDS = 0.25
# A machine's speed drifts, so a median that holds for less long says little.
_MIN_SECONDS = 1.0
# The median has settled when the first and the second half of the samples agree this well.
_SETTLED_SHARE = 0.02


def warm_latency(
    call: Callable[[], object], max_seconds: float, clock: Callable[[], float] = time.perf_counter
) -> Latency:
    """The call has been made once already. A slow one goes past `max_seconds`, as it still gets five runs."""
    _samples_for(call, _WARM_UP_SECONDS, clock)
    start = clock()
    samples_us: list[float] = []
    while True:
        samples_us += _samples_for(call, min(_ROUND_SECONDS, max_seconds), clock)
        if len(samples_us) < _MIN_RUNS:
            continue
        elapsed = clock() - start
        settled = _has_settled(samples_us)
        if elapsed >= max_seconds or (settled and elapsed >= _MIN_SECONDS):
            return Latency.of(samples_us, settled)


def _samples_for(call: Callable[[], object], seconds: float, clock: Callable[[], float]) -> list[float]:
    """At least one, in microseconds."""
    samples_us = []
    deadline = clock() + seconds
    while True:
        start = clock()
        call()
        end = clock()
        samples_us.append((end - start) * 1e6)
        if end >= deadline:
            return samples_us


def _has_settled(samples_us: Sequence[float]) -> bool:
    half = len(samples_us) // 2
    early = statistics.median(samples_us[:half])
    late = statistics.median(samples_us[half:])
    return abs(early - late) <= _SETTLED_SHARE * min(early, late)

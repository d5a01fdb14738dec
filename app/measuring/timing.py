"""Times a call until its median settles, and for longer while it seems slower than before."""

import math
import statistics
import time
from array import array
from collections.abc import Callable
from pathlib import Path

import numpy as np

from app.schemas.measurements import Latency

Clock = Callable[[], float]

_MIN_RUNS = 5
WARM_UP_SECONDS = 0.1
# Short, so that even a busy machine leaves some rounds undisturbed.
_ROUND_SECONDS = 0.025
# A machine's speed drifts, so a median that holds for less long says little.
_MIN_SECONDS = 1.0
# The median has settled when the first and the second half of the rounds agree this well.
_SETTLED_SHARE = 0.02
# How many times its seconds a measurement may take while it waits for a quiet moment.
PATIENCE = 5
# Noise only ever adds time. So a slowdown between these ratios may be noise, and is worth waiting out.
_AS_BEFORE = 1.04
_BEYOND_NOISE = 2.0

_PACE_MATRIX = np.ones((48, 48), np.float32)
_PACE_REPEATS = 20


def pace_call() -> None:
    """A fixed piece of arithmetic. When its time grows, the machine is slower, whatever the runtime does."""
    for _ in range(_PACE_REPEATS):
        _PACE_MATRIX @ _PACE_MATRIX


def warm_latency(
    call: Callable[[], object],
    seconds: float,
    baseline: Latency | None = None,
    pace: Callable[[], object] = pace_call,
    clock: Clock = time.perf_counter,
    least_runs: int = 1,
    is_quick_look: bool = False,
) -> Latency:
    """The call has been made once already. A slow one goes past `seconds`, as it still gets five runs."""
    warm_up_seconds, fewest_runs = (_ROUND_SECONDS, 2) if is_quick_look else (WARM_UP_SECONDS, _MIN_RUNS)
    samples_for(call, warm_up_seconds, clock)
    rounds = _Rounds(call, pace, clock)
    while len(rounds.samples_us) < fewest_runs or (rounds.seconds < seconds and not rounds.has_settled()):
        rounds.take_one()
    while baseline and rounds.may_be_disturbed(baseline) and rounds.seconds < PATIENCE * seconds:
        rounds.take_one()
    while len(rounds.samples_us) < least_runs and rounds.seconds < PATIENCE * seconds:
        rounds.take_one()
    latency = Latency.of(
        rounds.samples_us,
        settled=rounds.halves_agree(),
        quiet_us=rounds.quiet_us,
        pace_us=rounds.pace_us,
        waiting_share=rounds.waiting_share(),
    )
    # Further digits are the clock's rounding, and would be most of what is stored.
    return latency.model_copy(update={key: float(f"{x:.6g}") for key, x in latency if isinstance(x, float)})


class Disturbance:
    """Gathers the signs that other work slowed the machine, from its creation."""

    def __init__(self, pace: Callable[[], object] = pace_call, clock: Clock = time.perf_counter) -> None:
        self._pace = pace
        self._clock = clock
        self._start = clock()
        self._waited_before = _seconds_waited()
        self.pace_us: float | None = None

    @property
    def seconds(self) -> float:
        return self._clock() - self._start

    def take_pace(self) -> None:
        pace_us = statistics.median(samples_for(self._pace, _ROUND_SECONDS / 20, self._clock))
        self.pace_us = min(pace_us, self.pace_us or pace_us)

    def waiting_share(self) -> float | None:
        waited = _seconds_waited()
        if waited is None or self._waited_before is None:
            return None
        return min((waited - self._waited_before) / self.seconds, 1)


class _Rounds(Disturbance):
    def __init__(self, call: Callable[[], object], pace: Callable[[], object], clock: Clock) -> None:
        super().__init__(pace, clock)
        self._call = call
        self._medians_us: list[float] = []
        self.samples_us = array("d")
        self.quiet_us = math.inf

    def take_one(self) -> None:
        samples_us = samples_for(self._call, _ROUND_SECONDS, self._clock)
        self.samples_us.extend(samples_us)
        self._medians_us.append(statistics.median(samples_us))
        self.quiet_us = min(self.quiet_us, self._medians_us[-1])
        self.take_pace()

    def has_settled(self) -> bool:
        return self.seconds >= _MIN_SECONDS and self.halves_agree()

    def halves_agree(self) -> bool:
        half = len(self._medians_us) // 2
        if half == 0:
            return False
        early = statistics.median(self._medians_us[:half])
        late = statistics.median(self._medians_us[half:])
        return abs(early - late) <= _SETTLED_SHARE * min(early, late)

    def may_be_disturbed(self, baseline: Latency) -> bool:
        if baseline.quiet_us is None or baseline.pace_us is None or self.pace_us is None:
            return False
        slowdown = self.quiet_us / baseline.quiet_us
        return _AS_BEFORE < slowdown < _BEYOND_NOISE * max(self.pace_us / baseline.pace_us, 1)


def samples_for(call: Callable[[], object], seconds: float, clock: Clock = time.perf_counter) -> list[float]:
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


def _seconds_waited() -> float | None:
    """How long this thread has been ready to run while other work had the cores. Only Linux tells."""
    try:
        return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    except OSError:
        return None

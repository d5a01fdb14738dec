"""The scenarios for a model that this process has loaded."""

import itertools
import math
import time
from array import array
from collections.abc import Callable, Generator, Iterator

from app.measuring.scenarios.curves import Stretch, last_quarter, with_curve
from app.measuring.sensors.instruments import Instruments
from app.measuring.sensors.recording import Window
from app.measuring.timing import Disturbance, samples_for, warm_latency
from app.schemas.agents import Assignment, Progress, Task
from app.schemas.measurements import Latency, MeasurementStatus, Result, Scenario

Timing = Generator[Progress, None, Result]

_POINTS = 100
# A card at its power cap slows down within a tenth of a second, so a curve opens with short stretches.
_OPENING_SECONDS = 0.025
_OPENING_STRETCHES = 3
_SHORTEST_STRETCH_SECONDS = 0.5
_SAMPLES_KEPT_OF_A_STRETCH = 5000
_PROGRESS_SECONDS = 1


def timed(invoke: Callable[[], object], assignment: Assignment, instruments: Instruments) -> Timing:
    task = assignment.task
    if task.scenario is Scenario.SUSTAINED:
        return (yield from _sustained(invoke, task.seconds, instruments))
    if task.scenario is Scenario.PACED:
        return (yield from _paced(invoke, task, instruments))
    latency = warm_latency(
        invoke, task.seconds, assignment.baseline, least_runs=task.least_runs, is_quick_look=task.is_screening
    )
    yield Progress(0.5, 1)
    # A loop of its own, so that neither the meter disturbs the times nor the timing's pauses the energy.
    instruments.measure_loop(invoke)
    return Result(status=MeasurementStatus.SUCCEEDED, latency=latency)


def _sustained(invoke: Callable[[], object], seconds: float, instruments: Instruments) -> Timing:
    stretches: list[Stretch] = []
    disturbance = Disturbance()
    with instruments.tracing() as trace:
        start = time.perf_counter()
        for length in _stretch_lengths(seconds):
            began = time.perf_counter()
            samples_us = samples_for(invoke, min(length, start + seconds - began))
            window = Window(began, time.perf_counter())
            kept_us = samples_us[:: math.ceil(len(samples_us) / _SAMPLES_KEPT_OF_A_STRETCH)]
            stretches.append(Stretch(window, array("d", kept_us), len(samples_us)))
            if window.end - start >= seconds:
                break
            if length >= _SHORTEST_STRETCH_SECONDS:
                disturbance.take_pace()
                yield Progress(window.end - start, seconds)
    late = last_quarter(stretches, start)
    hot = Window(late[0].window.start, late[-1].window.end)
    instruments.note_energy(trace, [hot], (hot.end - hot.start) * 1e6 / sum(each.runs for each in late))
    latency = Latency.of(
        [us for stretch in stretches for us in stretch.samples_us],
        runs=min(sum(stretch.runs for stretch in stretches), 2**31 - 1),
        pace_us=disturbance.pace_us,
        waiting_share=disturbance.waiting_share(),
    )
    return with_curve(Result(status=MeasurementStatus.SUCCEEDED, latency=latency), stretches, start, trace)


def _stretch_lengths(seconds: float) -> Iterator[float]:
    longest = max(seconds / _POINTS, _SHORTEST_STRETCH_SECONDS)
    yield from itertools.repeat(length := _OPENING_SECONDS, _OPENING_STRETCHES)
    while True:
        yield (length := min(2 * length, longest))


def _paced(invoke: Callable[[], object], task: Task, instruments: Instruments) -> Timing:
    """A frame is in time if it is done before the next one comes. As with a camera, only the newest is waiting."""
    assert task.rate
    frames = math.floor(task.seconds * task.rate)
    samples_us, in_time, frame = array("d"), 0, 0
    disturbance = Disturbance()
    with instruments.tracing() as trace:
        start = told_at = time.perf_counter()

        def arrival(number: int) -> float:
            return start + number / (task.rate or 1)

        while frame < frames:
            _sleep_until(arrival(frame))
            began = time.perf_counter()
            invoke()
            ended = time.perf_counter()
            samples_us.append((ended - began) * 1e6)
            in_time += ended <= arrival(frame + 1)
            frame = max(frame + 1, math.floor((ended - start) * task.rate))
            if ended - told_at > _PROGRESS_SECONDS:
                told_at = ended
                yield Progress(frame, frames)
        _sleep_until(arrival(frames))
        window = Window(start, time.perf_counter())
    instruments.note_energy(trace, [window], (window.end - window.start) * 1e6 / len(samples_us))
    latency = Latency.of(samples_us, waiting_share=disturbance.waiting_share())
    return Result(status=MeasurementStatus.SUCCEEDED, latency=latency, metrics={"missedShare": 1 - in_time / frames})


def _sleep_until(moment: float) -> None:
    time.sleep(max(moment - time.perf_counter(), 0))

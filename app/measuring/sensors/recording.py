"""Keeps a sensor's readings while something else runs, and works out the power from them."""

import contextlib
import statistics
import threading
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from operator import itemgetter
from typing import NamedTuple, Self

from app.errors import MusterError
from app.measuring.sensors.interface import Reading, Readings, SensorFault

_FIRST_READING_SECONDS = 30
_ENOUGH_TICKS = 5
# A meter of power that shows few digits may rightly hold still. It is believed after this long.
_STEADY_SECONDS = 5
_MOMENT = itemgetter(0)


class Window(NamedTuple):
    """In the seconds of `time.perf_counter`."""

    start: float
    end: float


class Recording:
    """Entering it waits for the first reading. `stale` is a power from before, which a slow meter may still show."""

    def __init__(self, readings: Callable[[], Readings], stale: float | None = None) -> None:
        self.fault: str | None = None
        self._readings = readings
        self._stale = stale
        self._is_count = False
        self._previous: tuple[float, float] | None = None
        # Times and values. Of a counter only the ticks are kept, as it says nothing between them.
        self._points: list[tuple[float, float]] = []
        self._has_begun = threading.Event()
        self._has_ended = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._record, daemon=True).start()
        if not self._has_begun.wait(_FIRST_READING_SECONDS):
            self.fault = f"It gave no reading within {_FIRST_READING_SECONDS} s."
        return self

    def __exit__(self, *_: object) -> None:
        self._has_ended.set()

    def _record(self) -> None:
        try:
            with contextlib.closing(self._readings()) as readings:
                for reading in readings:
                    if self._has_ended.is_set():
                        return
                    self.add(time.perf_counter(), reading)
                    self._has_begun.set()
        except (SensorFault, MusterError) as fault:
            if not self._has_ended.is_set():
                self.fault = str(fault)
        finally:
            self._has_begun.set()

    def add(self, moment: float, reading: Reading) -> None:
        self._is_count = reading.is_count
        earlier, before = self._previous or (moment, reading.value)
        self._previous = moment, reading.value
        if not reading.is_count:
            if self._points or reading.value != self._stale:
                self._points.append((moment, reading.value))
        elif reading.value < before:
            raise SensorFault("Its counter was reset meanwhile.")
        elif reading.value > before:
            self._points.append(((earlier + moment) / 2, reading.value))

    @property
    def latest(self) -> float | None:
        """Of a sensor that is no counter."""
        return self._previous[1] if self._previous and not self._is_count else None

    @property
    def has_moved(self) -> bool:
        return bool(self._points)

    def _within(self, window: Window) -> list[tuple[float, float]]:
        first = bisect_left(self._points, window.start, key=_MOMENT)
        return self._points[first : bisect_right(self._points, window.end, key=_MOMENT)]

    def values(self, window: Window) -> list[float]:
        return [value for _, value in self._within(window)]

    def value_at(self, moment: float) -> float | None:
        at = bisect_right(self._points, moment, key=_MOMENT)
        return self._points[at - 1][1] if at and not self.fault else None

    def spans(self, window: Window, seconds: float) -> bool:
        """Whether the meter has seen this many seconds of the window, and ticked often enough to be believed."""
        points = self._within(window)
        seen_seconds = points[-1][0] - points[0][0] if points else 0
        is_steady = not self._is_count and seen_seconds >= _STEADY_SECONDS
        return seen_seconds >= seconds and (is_steady or len({value for _, value in points}) >= _ENOUGH_TICKS)

    def watts(self, window: Window) -> float | None:
        """A counter is read from one tick to another, so a coarse one loses nothing at the window's ends."""
        points = self._within(window)
        if len(points) < 2 or self.fault:
            return None
        if not self._is_count:
            return statistics.fmean(value for _, value in points) or None
        (start, before), (end, after) = points[0], points[-1]
        return (after - before) / (end - start)

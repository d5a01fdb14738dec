"""A device's sensors at work for one measurement."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from app.errors import Invalid
from app.measuring.sensors.choice import Sensors
from app.measuring.sensors.interface import Meter, Thermometer
from app.measuring.sensors.recording import Recording, Window
from app.schemas.agents import Progress
from app.schemas.measurements import MeterInfo, Result

_LOOK_SECONDS = 0.05
_IDLE_SECONDS = 0.5
_LONGEST_IDLE_SECONDS = 5
_LOOP_SECONDS = 2
# A slow meter is given this long for enough ticks, and a third of it for the first.
_LONGEST_LOOP_SECONDS = 60
# A device counts as cool within this many degrees of the coolest that it was seen, or else below the second figure.
_NEAR_REST_C = 5
_COOL_C = 40
# It will get no cooler if it falls by less than this in that time.
_LEAST_FALL_C = 0.5
_FALL_SECONDS = 10


@dataclass(frozen=True)
class Trace:
    """What the sensors read while a model ran. A sensor that the device lacks is None."""

    power: Recording | None
    heat: Recording | None

    def watts(self, *windows: Window) -> float | None:
        known = [watts for window in windows if self.power and (watts := self.power.watts(window))]
        return statistics.fmean(known) if known else None

    def celsius(self, moment: float) -> float | None:
        return self.heat.value_at(moment) if self.heat else None


class Instruments:
    """A sensor that fails never fails the measurement. The result then says why a figure is missing."""

    def __init__(self, sensors: Sensors) -> None:
        self._meter: Meter | None = None
        self._meter_info: MeterInfo | None = None
        self._thermometer: Thermometer | None = None
        self._stale_watts: float | None = None
        self._metrics: dict[str, float] = {}
        self._notes: list[str] = []
        try:
            self._meter = sensors.meter()
        except Invalid as error:
            self._meter_info = MeterInfo(name="unknown", covers="unknown", problem=error.detail[:2000])
        try:
            self._thermometer = sensors.thermometer()
        except Invalid as error:
            self._notes.append(f"No temperature was read. {error.detail}")

    @property
    def has_meter(self) -> bool:
        return self._meter is not None

    def wait_until_cool(self, coolest_c: float | None, longest_seconds: float) -> Iterator[Progress]:
        if self._thermometer is None:
            return
        wanted_c = _COOL_C if coolest_c is None else coolest_c + _NEAR_REST_C
        with Recording(self._thermometer) as heat:
            start = time.perf_counter()
            while (celsius := heat.value_at(now := time.perf_counter())) is not None and celsius > wanted_c:
                earlier_c = heat.value_at(now - _FALL_SECONDS)
                if earlier_c is not None and earlier_c - celsius < _LEAST_FALL_C:
                    break
                if now - start >= longest_seconds:
                    self._notes.append(f"It started at {celsius:.0f} °C, and had not cooled to {wanted_c:.0f} °C.")
                    break
                yield Progress(0, 1)
                time.sleep(_LOOK_SECONDS)
        if celsius is None:
            self._thermometer = None
            self._notes.append(f"No temperature was read. {heat.fault}")
        else:
            self._metrics["startC"] = celsius

    def measure_idle(self) -> None:
        if self._meter is None:
            return
        with Recording(self._meter.readings) as idle:
            window = Window(time.perf_counter(), time.perf_counter() + _LONGEST_IDLE_SECONDS)
            while not (idle.fault or idle.spans(window, _IDLE_SECONDS)) and time.perf_counter() < window.end:
                time.sleep(_LOOK_SECONDS)
        self._stale_watts = idle.latest
        if idle.fault:
            self.give_no_energy(idle.fault)
            self._meter = None
        elif watts := idle.watts(window):
            self._metrics["idleW"] = watts

    @contextlib.contextmanager
    def tracing(self) -> Iterator[Trace]:
        with contextlib.ExitStack() as stack:
            power = stack.enter_context(Recording(self._meter.readings, self._stale_watts)) if self._meter else None
            heat = stack.enter_context(Recording(self._thermometer)) if self._thermometer else None
            start = time.perf_counter()
            yield Trace(power, heat)
        if heat and (seen_c := heat.values(Window(start, time.perf_counter()))):
            self._metrics["peakC"] = max(seen_c)

    def measure_loop(self, call: Callable[[], object]) -> float | None:
        """Repeats the call for as long as the meter needs, and notes its energy. Returns the power."""
        if self._meter is None:
            return None
        with self.tracing() as trace:
            assert trace.power
            start, runs = time.perf_counter(), 0
            while not _has_seen_enough(trace.power, window := Window(start, time.perf_counter())):
                while time.perf_counter() < window.end + _LOOK_SECONDS:
                    call()
                    runs += 1
        self.note_energy(trace, [window], (window.end - window.start) * 1e6 / max(runs, 1))
        return self._metrics.get("powerW")

    def note_energy(self, trace: Trace, windows: Sequence[Window], us_each: float) -> None:
        """In these windows, an inference came every `us_each`."""
        if self._meter is None or trace.power is None:
            return
        if watts := trace.watts(*windows):
            self._metrics |= {"powerW": watts, "energyUj": watts * us_each}
            self._meter_info = self._meter.info()
        elif trace.power.has_moved or trace.power.fault:
            self.give_no_energy(trace.power.fault or "It ticked too seldom while the model ran. Give more --seconds.")
        else:
            self.give_no_energy("It is stuck: its reading never changed while the model ran.")

    def give_no_energy(self, problem: str) -> None:
        if self._meter:
            self._metrics.pop("idleW", None)
            self._meter_info = self._meter.info(problem)

    def added_to(self, result: Result) -> Result:
        metrics = {name: float(f"{value:.6g}") for name, value in self._metrics.items()}
        changes = {"metrics": metrics | result.metrics, "notes": [*result.notes, *self._notes]}
        return result.model_copy(update=changes | {"meter": result.meter or self._meter_info})


def _has_seen_enough(power: Recording, window: Window) -> bool:
    patience = _LONGEST_LOOP_SECONDS if power.has_moved else _LONGEST_LOOP_SECONDS / 3
    return bool(power.fault) or power.spans(window, _LOOP_SECONDS) or window.end - window.start > patience

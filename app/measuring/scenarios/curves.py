"""What a sustained run shows, from the stretches that it is cut into."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from app.measuring.sensors.instruments import Trace
from app.measuring.sensors.recording import Window
from app.schemas.measurements import CurvePoint, Result

# It has throttled if it ends this many times as slow as it opened, and began to when it passed the second figure.
_THROTTLED = 1.1
_BEGUN = 1.05
_POINTS_SMOOTHED = 3


class Stretch(NamedTuple):
    window: Window
    # Its inferences' times, or an even selection of them.
    samples_us: Sequence[float]
    runs: int


def last_quarter(stretches: Sequence[Stretch], start: float) -> list[Stretch]:
    begins = start + 0.75 * (stretches[-1].window.end - start)
    return [each for each in stretches[:-1] if sum(each.window) / 2 >= begins] + [stretches[-1]]


def with_curve(result: Result, stretches: Sequence[Stretch], start: float, trace: Trace) -> Result:
    curve = [_point(stretch, start, trace) for stretch in stretches]
    sustained_us = statistics.median(us for stretch in last_quarter(stretches, start) for us in stretch.samples_us)
    metrics = {**result.metrics, "sustainedUs": sustained_us}
    if (seconds := throttle_seconds(curve, sustained_us)) is not None:
        metrics["throttleSeconds"] = seconds
    return result.model_copy(update={"curve": curve, "metrics": metrics})


def _point(stretch: Stretch, start: float, trace: Trace) -> CurvePoint:
    watts = trace.watts(stretch.window)
    return CurvePoint(
        seconds=round(stretch.window.end - start, 3),
        median_us=float(f"{statistics.median(stretch.samples_us):.6g}"),
        power_w=watts and float(f"{watts:.4g}"),
        temperature_c=trace.celsius(stretch.window.end),
    )


def throttle_seconds(curve: Sequence[CurvePoint], sustained_us: float) -> float | None:
    """The last time at which it still kept its opening speed. A slow patch that passes does not count."""
    times_us = [point.median_us for point in curve]
    smooth_us = [statistics.median(times_us[max(at - 1, 0) : at + 2]) for at in range(len(times_us))]
    opening_us = statistics.median_low(times_us[:_POINTS_SMOOTHED])
    if sustained_us <= _THROTTLED * opening_us:
        return None
    kept_up = [point.seconds for point, us in zip(curve, smooth_us, strict=True) if us <= _BEGUN * opening_us]
    return max(kept_up, default=curve[0].seconds)

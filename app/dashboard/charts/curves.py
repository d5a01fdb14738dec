"""A sustained run: its time, power and temperature over the seconds."""

from collections.abc import Sequence

from app.dashboard.charts.plots import Axis, Dot, Plot, Point, Spot
from app.results.metrics import CELSIUS, MICROSECONDS, SECONDS, WATTS
from app.schemas.measurements import Measurement

# With more, the dots would hide the line.
_MOST_DOTS = 60
# A device that hardly warms up should look so.
_LEAST_DEGREES = 10


def curve_plots(measurement: Measurement) -> list[Plot]:
    """One for each figure that some point has. They share their seconds."""
    curve = sorted(measurement.curve, key=lambda point: point.seconds)
    if not curve:
        return []
    seconds = [point.seconds for point in curve]
    throttled = measurement.metrics.get("throttleSeconds")
    end = max(seconds[-1], throttled or 0) or 1
    x_axis = Axis(0, end, [tick for tick in Axis.linear(0, end, steps=8).ticks if tick <= end])
    panels = (
        ("Time of an inference", MICROSECONDS, "d0", [point.median_us for point in curve]),
        ("Power", WATTS, "d1", [point.power_w for point in curve]),
        ("Temperature", CELSIUS, "d4", [point.temperature_c for point in curve]),
    )
    plots = []
    for title, unit, style, values in panels:
        if known := [value for value in values if value is not None]:
            plot = Plot(title, _degrees(known) if unit is CELSIUS else Axis.from_zero(known), unit.write, top=1.6)
            plot.draw_x_axis(x_axis, SECONDS.write)
            _draw_values(plot, x_axis, seconds, values, style)
            plots.append(plot)
    if throttled is not None:
        start = Point(x_axis.share_of(throttled), 0.7)
        for plot in plots:
            plot.upright(start.x, "throttled")
        spots = [Spot(anchor=anchor) for anchor in ("middle", "start", "end")]
        plots[0].label(start, f"throttled after {SECONDS.write(throttled)}", spots, "named worse")
    return plots


def _degrees(values: Sequence[float]) -> Axis:
    return Axis.linear(min(values), max(*values, min(values) + _LEAST_DEGREES))


def _draw_values(
    plot: Plot, x_axis: Axis, seconds: Sequence[float], values: Sequence[float | None], style: str
) -> None:
    """A missing value leaves a gap. One between two gaps has no line, so it always gets a dot."""
    pairs = list(zip(seconds, values, strict=True))
    points = [None if value is None else Point(x_axis.share_of(at), plot.y_of(value)) for at, value in pairs]
    plot.line(points, f"line {style}")
    padded = [None, *points, None]
    for (at, value), before, point, after in zip(pairs, padded, points, padded[2:], strict=False):
        if point and value is not None and (len(points) <= _MOST_DOTS or not (before or after)):
            plot.dots.append(Dot(point, style, f"{plot.write(value)} after {SECONDS.write(at)}", radius=0.2))

"""Figures over time: a device's by revision, and a model's by measurement."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from app.base.units import duration
from app.dashboard.charts.drawing import Box, Chart, Label
from app.graph.types import OperandType
from app.schemas.devices import RevisionInfo
from app.schemas.measurements import Measurement, Outcome

_LEFT = 70
_RIGHT = 980
_PIXELS_PER_LETTER = 7


class _LogAxis:
    """A vertical axis between the powers of two that enclose the values."""

    def __init__(self, values: Sequence[float]) -> None:
        self._low = math.floor(math.log2(min(values)) - 0.05)
        self._high = math.ceil(math.log2(max(values)) + 0.05)

    def y_of(self, value: float) -> float:
        return 210 - (math.log2(value) - self._low) / (self._high - self._low) * 180

    def ticks(self) -> list[float]:
        step = max((self._high - self._low) // 6, 1)
        return [2.0**power for power in range(self._low, self._high + 1, step)]


def performance(history: Sequence[RevisionInfo], series: Mapping[OperandType, Mapping[int, float]]) -> Chart | None:
    """execTime by revision, oldest first, on a logarithmic scale."""
    values = [value for points in series.values() for value in points.values()]
    if len(history) < 2 or not values:
        return None
    chart = Chart(240)
    axis = _LogAxis(values)
    for tick in axis.ticks():
        chart.paths.append((f"M60 {axis.y_of(tick):.0f}H750", "grid"))
        chart.labels.append(Label(50, axis.y_of(tick) + 4, f"{tick:.3g}", "end"))
    x_of = {info.revision: 60 + at * 690 / (len(history) - 1) for at, info in enumerate(history)}
    _draw_revisions(chart, history, x_of)
    _draw_series(chart, series, x_of, axis)
    return chart


def _draw_revisions(chart: Chart, history: Sequence[RevisionInfo], x_of: Mapping[int, float]) -> None:
    """Revision numbers below the chart, and a line wherever the driver changes."""
    label_every = len(history) // 14 + 1
    next_free_x = 0.0
    for at, revision in enumerate(history):
        x = x_of[revision.revision]
        if at % label_every == 0:
            chart.labels.append(Label(x, 232, f"r{revision.revision}", "middle"))
        if at == 0 or revision.driver_version != history[at - 1].driver_version:
            chart.paths.append((f"M{x:.0f} 20V214", "driver"))
            name = (revision.driver_version or "")[:22]
            if name and x >= next_free_x:
                chart.labels.append(Label(x, 14, f"driver {name}"))
                next_free_x = x + 7 * (len(name) + 8)


def _draw_series(
    chart: Chart, series: Mapping[OperandType, Mapping[int, float]], x_of: Mapping[int, float], axis: _LogAxis
) -> None:
    """A line for each type. They are drawn from the top down, so that each name can go below the one before."""
    styles = {kind: f"d{number % 8}" for number, kind in enumerate(series)}
    latest = {kind: points[max(points)] for kind, points in series.items()}
    label_y = 0.0
    for kind in sorted(series, key=lambda kind: -latest[kind]):
        style = styles[kind]
        line = [(x_of[at], axis.y_of(value), value) for at, value in sorted(series[kind].items()) if at in x_of]
        chart.paths.append(("M" + "L".join(f"{x:.0f} {y:.1f}" for x, y, _ in line), f"line {style}"))
        chart.boxes += [Box(x - 3, y - 3, 6, 6, style, "", f"{kind.name}: {value:.3g}") for x, y, value in line]
        label_y = max(line[-1][1] + 4 if line else 0, label_y + 14)
        chart.labels.append(Label(762, label_y, kind.name.removeprefix("TENSOR_"), style=f"named {style}"))
    chart.height = max(chart.height, label_y + 8)


def medians(history: Sequence[Measurement], shown_id: str) -> Chart | None:
    """Oldest first, on a scale from zero. A measurement without a time is a cross on the axis."""
    times_us = [each.latency.median_us for each in history if each.latency]
    if len(history) < 2 or not times_us:
        return None
    top_us = max(times_us) * 1.1
    chart = Chart(250)

    def y_of(us: float) -> float:
        return 220 - us / top_us * 180

    for share in (0, 0.25, 0.5, 0.75, 1):
        chart.paths.append((f"M{_LEFT} {y_of(share * top_us):.0f}H{_RIGHT}", "grid"))
        chart.labels.append(Label(_LEFT - 8, y_of(share * top_us) + 4, duration(share * top_us), "end"))
    spacing = (_RIGHT - _LEFT) / len(history)
    line = []
    for at, each in enumerate(history):
        x = _LEFT + (at + 0.5) * spacing
        if at % (len(history) // 8 + 1) == 0:
            chart.labels.append(Label(x, 242, f"{each.created_at:%m-%d %H:%M}", "middle"))
        if each.latency is None:
            chart.labels.append(Label(x, 224, "✕", "middle", "named worse"))
            continue
        y = y_of(each.latency.median_us)
        line.append(f"{x:.0f} {y:.1f}")
        side = 14 if each.id == shown_id else 7
        style = "worse" if each.outcome is Outcome.REGRESSION else "d0"
        title = f"{duration(each.latency.median_us)}, version {each.model_version}, driver {each.driver_version}"
        chart.boxes.append(Box(x - side / 2, y - side / 2, side, side, style, "", title))
    chart.paths.append(("M" + "L".join(line), "line d0"))
    _mark_changes(chart, history, spacing)
    return chart


def _mark_changes(chart: Chart, history: Sequence[Measurement], spacing: float) -> None:
    next_free_x = {"driver": 0.0, "version": 0.0}
    for at, what, value in _changes(history):
        x = _LEFT + at * spacing
        y = 12 if what == "driver" else 28
        chart.paths.append((f"M{x:.0f} {y + 4}V220", what))
        text = f"{what} {value}"[:40]
        if x >= next_free_x[what]:
            fits = x + _PIXELS_PER_LETTER * len(text) < _RIGHT
            chart.labels.append(Label(x, y, text, "start" if fits else "end"))
            next_free_x[what] = x + _PIXELS_PER_LETTER * (len(text) + 1)


def _changes(history: Sequence[Measurement]) -> Iterator[tuple[int, str, object]]:
    """Where each driver and each version of the model starts."""
    for at, (before, after) in enumerate(itertools.pairwise([None, *history])):
        assert after is not None
        if before is None or before.driver_version != after.driver_version:
            yield at, "driver", after.driver_version or "unknown"
        if before is None or before.model_version != after.model_version:
            yield at, "version", after.model_version

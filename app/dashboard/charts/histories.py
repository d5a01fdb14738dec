"""Figures over time: a device's by revision, and a model's by measurement."""

import math
from collections.abc import Callable, Mapping, Sequence

from app.dashboard.charts.drawing import Box, Chart, Label
from app.dashboard.charts.plots import Axis, Dot, Plot, Point, Spot
from app.graph.types import OperandType
from app.reports.histories import short_commit, size_text
from app.results.metrics import COUNT, MICROSECONDS, Metric
from app.results.variants import variant_text
from app.schemas.devices import RevisionInfo
from app.schemas.histories import Cause, Change, PastResult
from app.schemas.measurements import Outcome
from app.services.placements.matrix import OF_THE_METER

# What may explain a step in a series, by its CSS class.
_CAUSES: dict[str, Callable[[PastResult], object]] = {
    "driver": lambda each: each.driver_version or "unknown",
    "version": lambda each: each.model_version,
    "variant": lambda each: variant_text(each.variant),
    "meter": lambda each: each.meter,
}
_LINE_HEIGHT = 1.2
_STEP_SPOTS = [Spot(right, -up, anchor) for up in (0.8, 2, 3.2) for right, anchor in ((0.4, "start"), (-0.4, "end"))]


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


def series_plots(
    history: Sequence[PastResult],
    changes: Sequence[Change],
    metrics: Sequence[Metric],
    shown_id: str | None = None,
    links_to_server: bool = True,
) -> list[Plot]:
    """One for each metric, oldest first, on a scale from zero. The first names the drivers and the versions."""
    if len(history) < 2:
        return []
    plots = []
    has_variants = any(each.variant for each in history)
    unnamed = set(_CAUSES)
    for metric in metrics:
        values = [each.metrics[metric.name] for each in history if metric.name in each.metrics]
        if not values:
            continue
        is_shown = {"meter": metric.name in OF_THE_METER, "variant": has_variants}
        causes = [cause for cause in _CAUSES if is_shown.get(cause, True)]
        named = [cause for cause in causes if cause in unnamed]
        unnamed -= set(named)
        # A count's ticks must be whole.
        axis = Axis.from_zero([*values, 4] if metric.unit is COUNT else values)
        is_estimated = metric.unit is MICROSECONDS and any(each.is_compiled for each in history)
        title = f"{metric.label}, estimated" if is_estimated else metric.label
        plot = Plot(title, axis, metric.write, top=0.8 + _LINE_HEIGHT * len(named))
        for cause in causes:
            _mark_changes(plot, history, cause, named.index(cause) if cause in named else None)
        _draw_values(plot, history, metric, shown_id, links_to_server)
        _mark_steps(plot, history, [change for change in changes if change.metric == metric.name])
        plots.append(plot)
    return plots


def _mark_changes(plot: Plot, history: Sequence[PastResult], cause: str, label_line: int | None) -> None:
    """Where each driver, version, variant or meter starts."""
    before = None
    for at, value in enumerate(map(_CAUSES[cause], history)):
        if value is not None and value != before:
            before = value
            x = at / len(history)
            if at:
                plot.upright(x, cause)
            if label_line is not None:
                plot.label(Point(x, 0.7 + _LINE_HEIGHT * label_line), f"{cause} {value}", [Spot(), Spot(anchor="end")])


def _mark_steps(plot: Plot, history: Sequence[PastResult], changes: Sequence[Change]) -> None:
    """Each is named near the axis. A model's links to its commit."""
    places = {each.id: at / len(history) for at, each in enumerate(history)}
    for change in (each for each in changes if each.measurement in places):
        x = places[change.measurement]
        style = "worse" if change.is_worse else "better"
        plot.upright(x, f"step {style}")
        commit = change.commit if change.cause is Cause.MODEL else None
        text = " ".join(filter(None, [size_text(change), change.cause, commit and short_commit(commit)]))
        plot.label(Point(x, plot.bottom), text, _STEP_SPOTS, f"named {style}", commit and change.commit_url)


def _draw_values(
    plot: Plot, history: Sequence[PastResult], metric: Metric, shown_id: str | None, links_to_server: bool
) -> None:
    """A result without this metric leaves a gap, and one that failed is a cross on the axis."""
    points: list[Point | None] = []
    for at, each in enumerate(history):
        x = (at + 0.5) / len(history)
        if at % (len(history) // 8 + 1) == 0:
            plot.label_below(x, f"{each.created_at:%m-%d %H:%M}")
        value = each.metrics.get(metric.name)
        if value is None:
            points.append(None)
            if each.error:
                plot.label(Point(x, plot.bottom), "✕", [Spot(anchor="middle")], "named worse")
            continue
        point = Point(x, plot.y_of(value))
        points.append(point)
        title = f"{metric.write(value, each.is_compiled)}, version {each.model_version}, driver {each.driver_version}"
        title += f", commit {short_commit(each.commit)}" if each.commit else ""
        style = "worse" if _has_regressed(each, metric) else "d0"
        radius = 0.55 if each.id == shown_id else 0.3
        plot.dots.append(Dot(point, style, title, radius, link=f"/measurements/{each.id}" if links_to_server else None))
    plot.line(points, "line d0")


def _has_regressed(result: PastResult, metric: Metric) -> bool:
    is_blamed = metric.name in result.quoted or (metric.name == "medianUs" and "quietUs" in result.quoted)
    return is_blamed and result.outcome is Outcome.REGRESSION

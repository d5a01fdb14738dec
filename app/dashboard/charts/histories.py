"""Figures over time: a device's by revision, and a model's by measurement."""

from collections.abc import Callable, Mapping, Sequence

from app.dashboard.charts.plots import LONGEST_LABEL, Axis, Dot, Plot, Point, Spot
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


def performance(history: Sequence[RevisionInfo], series: Mapping[OperandType, Mapping[int, float]]) -> Plot | None:
    """execTime by revision, oldest first."""
    values = [value for points in series.values() for value in points.values()]
    if len(history) < 2 or not values:
        return None
    title = "Time, as a ratio to the reference CPU"
    plot = Plot(title, Axis.fitting(values), "{:.3g}".format, inner_height=12, top=0.8 + _LINE_HEIGHT)
    names = [f"r{each.revision}" for each in history]
    _mark_changes(plot, "driver", [each.driver_version for each in history], names, label_line=0)
    x_of = {each.revision: (at + 0.5) / len(history) for at, each in enumerate(history)}
    for x, name in zip(x_of.values(), names, strict=True):
        plot.label_below(x, name)
    for number, (kind, by_revision) in enumerate(series.items()):
        style = f"d{number % 8}"
        line = {Point(x_of[revision], plot.y_of(value)): value for revision, value in sorted(by_revision.items())}
        plot.line(list(line), f"line {style}")
        plot.dots += [Dot(at, style, f"{kind.name}: {value:.3g}") for at, value in line.items()]
        plot.legend.append((style, kind.name.removeprefix("TENSOR_")))
    return plot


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
            line = named.index(cause) if cause in named else None
            _mark_changes(plot, cause, list(map(_CAUSES[cause], history)), list(map(_moment_of, history)), line)
        _draw_values(plot, history, metric, shown_id, links_to_server)
        _mark_steps(plot, history, [change for change in changes if change.metric == metric.name])
        plots.append(plot)
    return plots


def _moment_of(result: PastResult) -> str:
    return f"{result.created_at:%m-%d %H:%M}"


def _mark_changes(
    plot: Plot, cause: str, values: Sequence[object], places: Sequence[str], label_line: int | None
) -> None:
    """Where each driver, version, variant or meter starts. A name that does not fit is given whole in the legend."""
    starts: dict[int, object] = {}
    for at, value in enumerate(values):
        if value is not None and value != next(reversed(starts.values()), None):
            starts[at] = value
    for number, (at, value) in enumerate(starts.items(), 1):
        x = at / len(values)
        if at:
            plot.upright(x, cause)
        if label_line is None:
            continue
        name = f"{cause} {value}"
        label = name if len(name) <= LONGEST_LABEL else f"{cause} #{number}"
        has_room = plot.label(Point(x, 0.7 + _LINE_HEIGHT * label_line), label, [Spot(), Spot(anchor="end")])
        if label != name:
            plot.legend.append(("", f"{label}, from {places[at]}: {value}"))
        elif not has_room and cause != "version":
            plot.legend.append(("", f"{name}, from {places[at]}"))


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
            plot.label_below(x, _moment_of(each))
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

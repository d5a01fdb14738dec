"""A model's time against its energy, with a dot for each device."""

import itertools
from collections.abc import Sequence

from app.dashboard.charts.plots import Axis, Dot, Plot, Point, Spot
from app.schemas.plans import Evidence
from app.services.placements.matrix import ENERGY, TIME, TradeOff

# With more, only the unbeaten are named.
_MOST_NAMED = 12
# No measured device lies below and to the left of an unbeaten one, so that side is tried first.
_SPOTS = (
    Spot(-1, 0.5, "end"),
    Spot(0.5, 1.4, "end"),
    Spot(1, -0.7),
    Spot(1, 0.7),
    Spot(0, 1.4, "middle"),
    Spot(0, -1.4, "middle"),
    Spot(-1, -0.7, "end"),
)


def trade_off_plot(quickest_first: Sequence[TradeOff]) -> Plot | None:
    """The unbeaten are numbered in that order, and joined by the steps that every other measured device lies behind."""
    if not quickest_first:
        return None
    x_axis = Axis.fitting([each.time.value for each in quickest_first])
    y_axis = Axis.fitting([each.energy.value for each in quickest_first])
    title = f"↑ Energy{_scale_of(y_axis)} · → Time{_scale_of(x_axis)}"
    plot = Plot(title, y_axis, ENERGY.write, inner_height=24, top=1.4)
    plot.draw_x_axis(x_axis, TIME.write)

    def dot_of(each: TradeOff, style: str, radius: float, text: str = "") -> Dot:
        at = Point(x_axis.share_of(each.time.value), plot.y_of(each.energy.value))
        link = f"/measurements/{each.with_energy.id}" if each.with_energy else None
        return Dot(at, style, _title(each), radius, text, link)

    unbeaten = [each for each in quickest_first if each.is_unbeaten]
    others = [each for each in quickest_first if not each.is_unbeaten]
    front = [dot_of(each, "unbeaten", 0.78, str(number)) for number, each in enumerate(unbeaten, 1)]
    behind = [dot_of(each, "beaten" if each.is_measured else "estimated", 0.33) for each in others]
    plot.dots += behind + front
    steps = ((left.at, Point(right.at.x, left.at.y), right.at) for left, right in itertools.pairwise(front))
    plot.line(list(itertools.chain.from_iterable(steps)), "line unbeaten")

    named = list(zip(unbeaten, front, strict=True))
    if len(quickest_first) <= _MOST_NAMED:
        named += zip(others, behind, strict=True)
    for _, dot in named:
        plot.keep_clear(dot)
    for each, dot in named:
        plot.label(dot.at, each.device, _SPOTS, "named unbeaten" if each.is_unbeaten else "")
    return plot


def _scale_of(axis: Axis) -> str:
    return ", logarithmic" if axis.is_log else ""


def _title(each: TradeOff) -> str:
    time = TIME.write(each.time.value, is_estimate=each.time.evidence is not Evidence.MEASURED)
    energy = ENERGY.write(each.energy.value)
    if each.energy.evidence is not Evidence.MEASURED:
        return f"{each.device}: {time}, est. {energy}"
    meter = each.with_energy.meter if each.with_energy else None
    source = f"{meter.name}, which covers {meter.covers}" if meter else "an unnamed meter"
    return f"{each.device}: {time}, {energy} by {source}"

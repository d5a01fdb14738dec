"""A plot is a chart on two axes. It fills any width while its text keeps its size, so a phone can read it.

Across, a place is a share of the width. Downwards it is in ems of the plot's text.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# The least width in ems at which each set of labels is shown, by its CSS class.
_WIDTHS = {"narrow-only": 22, "wide-only": 75}
# How far a label may reach into the margins.
_LEFT_MARGIN = 5.5
_RIGHT_MARGIN = 1.2
_LETTER = 0.62
_HALF_LINE = 0.55
LONGEST_LABEL = 28
# Values that lie further apart than this factor get a logarithmic axis.
_LINEAR_UP_TO = 20
_MOST_TICKS = 8


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[float]
    is_log: bool = False

    @classmethod
    def linear(cls, low: float, high: float, steps: int = 4) -> "Axis":
        """Between the round numbers that enclose these."""
        span = max(high - low, abs(high) * 1e-9, 1e-9) if high or low else 1
        step = next(size for size in _round_numbers(span / steps) if size * steps >= span)
        first = math.floor(low / step)
        last = max(math.ceil(high / step), first + 1)
        return cls(first * step, last * step, [count * step for count in range(first, last + 1)])

    @classmethod
    def from_zero(cls, values: Sequence[float]) -> "Axis":
        return cls.linear(min(0, *values), max(0, *values))

    @classmethod
    def fitting(cls, values: Sequence[float]) -> "Axis":
        """For positive values, with room around them."""
        low, high = min(values), max(values)
        if high <= low * _LINEAR_UP_TO:
            return cls.linear(0, high * 1.1, steps=6)
        low, high = low / 2 or low, high * 1.5
        ticks = [x for x in itertools.takewhile(lambda x: x <= high, _round_numbers(low)) if x >= low]
        if len(ticks) > _MOST_TICKS:
            powers_of_ten = [x for x in ticks if f"{x:e}".startswith("1")]
            ticks = powers_of_ten[:: len(powers_of_ten) // _MOST_TICKS + 1]
        return cls(low, high, ticks, is_log=True)

    def share_of(self, value: float) -> float:
        scale = math.log if self.is_log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))


def _round_numbers(near: float) -> Iterable[float]:
    """1, 2, 5, 10 and so on, from the power of ten below `near`."""
    return (digit * 10.0**power for power in itertools.count(math.floor(math.log10(near))) for digit in (1, 2, 5))


class Point(NamedTuple):
    x: float
    y: float


class Dot(NamedTuple):
    at: Point
    style: str
    title: str
    radius: float = 0.3
    text: str = ""
    link: str | None = None


class Spot(NamedTuple):
    """Where a label could stand: so many ems from its point, with its start, its middle or its end there."""

    right: float = 0
    down: float = 0
    anchor: str = "start"


class Text(NamedTuple):
    at: Point
    spot: Spot
    text: str
    style: str
    link: str | None = None


class _Area(NamedTuple):
    left: float
    right: float
    top: float
    bottom: float

    def overlaps(self, other: "_Area") -> bool:
        return (
            self.left < other.right and other.left < self.right and self.top < other.bottom and other.top < self.bottom
        )


@dataclass
class Plot:
    title: str
    y_axis: Axis
    write: Callable[[float], str]
    # Of the part between the margins.
    inner_height: float = 8
    top: float = 0.8
    # Each as (SVG path data, CSS class).
    paths: list[tuple[str, str]] = field(default_factory=list)
    dots: list[Dot] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)
    # Below the plot, where a text may be of any length. Each as (the CSS class of its colour, text).
    legend: list[tuple[str, str]] = field(default_factory=list)
    _taken: dict[str, list[_Area]] = field(default_factory=lambda: {screen: [] for screen in _WIDTHS})

    def __post_init__(self) -> None:
        for tick in self.y_axis.ticks:
            y = self.y_of(tick)
            self.line([Point(0, y), Point(1, y)], "grid")
            text = self.write(tick) if tick else "0"
            self.texts.append(Text(Point(0, y), Spot(-0.5, 0, "end"), text, ""))
            for taken in self._taken.values():
                taken.append(_Area(-_LEFT_MARGIN, -0.5, y - _HALF_LINE, y + _HALF_LINE))

    @property
    def bottom(self) -> float:
        return self.top + self.inner_height

    @property
    def height(self) -> float:
        return self.bottom + 2

    def y_of(self, value: float) -> float:
        return self.bottom - self.y_axis.share_of(value) * self.inner_height

    def line(self, points: Sequence[Point | None], style: str) -> None:
        """None leaves a gap."""
        pieces = (piece for is_drawn, piece in itertools.groupby(points, bool) if is_drawn)
        data = "".join("M" + "L".join(f"{at.x:.4f} {at.y:.2f}" for at in piece if at) for piece in pieces)
        self.paths.append((data, style))

    def upright(self, x: float, style: str) -> None:
        self.line([Point(x, self.top), Point(x, self.bottom)], style)

    def label_below(self, x: float, text: str) -> None:
        self.label(Point(x, self.bottom), text, [Spot(0, 1.2, "middle"), Spot(1, 1.2, "end")])

    def draw_x_axis(self, axis: Axis, write: Callable[[float], str]) -> None:
        for tick in axis.ticks:
            self.upright(axis.share_of(tick), "grid")
            self.label_below(axis.share_of(tick), write(tick) if tick else "0")

    def keep_clear(self, dot: Dot) -> None:
        """No later label covers it."""
        for screen, width in _WIDTHS.items():
            x, y = dot.at.x * width, dot.at.y
            self._taken[screen].append(_Area(x - dot.radius, x + dot.radius, y - dot.radius, y + dot.radius))

    def label(self, at: Point, text: str, spots: Sequence[Spot], style: str = "", link: str | None = None) -> bool:
        """At the first spot that is free. On a screen where none is, it is left out, and this returns False."""
        text = text if len(text) <= LONGEST_LABEL else f"{text[: LONGEST_LABEL - 9]}…{text[-8:]}"
        chosen = {screen: self._take_spot(screen, at, len(text) * _LETTER, spots) for screen in _WIDTHS}
        if len(set(chosen.values())) == 1:
            chosen = {"": chosen.popitem()[1]}
        for screen, spot in chosen.items():
            if spot:
                self.texts.append(Text(at, spot, text, f"{style} {screen}".strip(), link))
        return all(chosen.values())

    def _take_spot(self, screen: str, at: Point, length: float, spots: Sequence[Spot]) -> Spot | None:
        width, taken = _WIDTHS[screen], self._taken[screen]
        for spot in spots:
            left = at.x * width + spot.right - length * {"start": 0, "middle": 0.5, "end": 1}[spot.anchor]
            area = _Area(left, left + length, at.y + spot.down - _HALF_LINE, at.y + spot.down + _HALF_LINE)
            is_inside = area.left >= -_LEFT_MARGIN and area.right <= width + _RIGHT_MARGIN
            if is_inside and not any(map(area.overlaps, taken)):
                taken.append(area)
                return spot
        return None

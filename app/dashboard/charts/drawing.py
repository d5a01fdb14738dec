"""What a chart is made of."""

from dataclasses import dataclass, field

WIDTH = 1000


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float
    style: str
    text: str
    title: str


@dataclass(frozen=True)
class Label:
    x: float
    y: float
    text: str
    anchor: str = "start"
    style: str = ""


@dataclass
class Chart:
    height: float
    boxes: list[Box] = field(default_factory=list)
    # Each as (SVG path data, CSS class).
    paths: list[tuple[str, str]] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)

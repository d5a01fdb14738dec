"""Time as a function of size, from a few measured points."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from app.capability.document import Timing
from app.graph.types import OperandType
from app.graph.work import Work


class Curve:
    """Exact at a measured size and linear between two. Below the first it is flat; past the last, proportional."""

    __slots__ = ("points",)

    def __init__(self, points: Iterable[tuple[float, float]]) -> None:
        by_size = defaultdict(list)
        for size, us in points:
            by_size[size].append(us)
        self.points = np.array([(size, sum(times) / len(times)) for size, times in sorted(by_size.items())]).T

    def at(self, size: float) -> float:
        sizes, times = self.points
        if size <= sizes[-1] or not sizes[-1]:
            return float(np.interp(size, sizes, times))
        return float(times[-1] * size / sizes[-1])


class Timings:
    def __init__(self, rows: Sequence[Timing]) -> None:
        series = defaultdict(list)
        for row in rows:
            series[row.op, row.type].append((row.bytes, row.us))
        self._curves = {key: Curve(points) for key, points in series.items()}

    def curve(self, op: str, kind: OperandType | None) -> Curve | None:
        return None if kind is None else self._curves.get((op, kind))

    def us(self, work: Work, kind: OperandType | None) -> float | None:
        curve = self.curve(work.op, kind)
        return None if curve is None else curve.at(work.bytes)

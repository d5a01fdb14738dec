"""Time as a function of size, from a few measured points."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from app.capability.document import UNSUPPORTED_US, Timing
from app.graph.ir import Array
from app.graph.types import OperandType
from app.graph.work import Work

_LEAST_US = 0.05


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


class Surface:
    """Time from arithmetic and bytes together: a linear fit, corrected by how it misses the nearest measurements."""

    __slots__ = ("_points", "_weights")

    def __init__(self, points: Sequence[tuple[float, float, float]]) -> None:
        """Each point is (flops, bytes, us)."""
        self._points = np.array(points, np.float32)
        self._weights: Array | None = None

    def at(self, flops: float, nbytes: float) -> float:
        points = self._points.astype(np.float64)
        terms = np.c_[np.ones(len(points)), points[:, :2]]
        times = np.maximum(points[:, 2], _LEAST_US)
        if self._weights is None:
            self._weights = _fit(terms / times[:, None])
        distances = np.square(np.log1p(points[:, :2]) - np.log1p([float(flops), float(nbytes)])).sum(axis=1)
        if (exact := distances < 1e-12).any():
            return float(points[exact, 2].mean())
        nearness = 1 / (distances + 0.2) ** 2
        miss = np.log(times / np.maximum(terms @ self._weights, _LEAST_US)) @ nearness / (nearness.sum() + 0.3)
        return float(self._weights @ [1, float(flops), float(nbytes)] * np.exp(miss))


def _fit(terms: Array) -> Array:
    """Non-negative weights that bring each row nearest to 1. With three terms, every subset can be tried."""
    scales = np.maximum(terms.max(axis=0), 1e-30)
    best = np.zeros(3)
    least_error = np.inf
    for used in filter(any, itertools.product((False, True), repeat=3)):
        weights = np.zeros(3)
        weights[list(used)] = np.linalg.lstsq((terms / scales)[:, list(used)], np.ones(len(terms)))[0]
        error = np.square(terms / scales @ weights - 1).sum()
        if weights.min() >= 0 and error < least_error - 1e-9:
            best = weights / scales
            least_error = error
    return best


class Timings:
    """A document's timings, as one series per operator, type and variant."""

    def __init__(self, rows: Sequence[Timing]) -> None:
        series = defaultdict(list)
        for row in rows:
            if row.us != UNSUPPORTED_US:
                series[row.op, row.type, row.variant].append(row)
        self._series: dict[tuple[str, OperandType | None, str | None], Curve | Surface] = {
            key: Surface([(row.flops or 0, row.bytes, row.us) for row in found])
            if len(found) > 2 and all(row.flops is not None for row in found)
            else Curve((row.bytes, row.us) for row in found)
            for key, found in series.items()
        }

    def series(self, work: Work, operand_type: OperandType | None) -> Curve | Surface | None:
        """Rows that name no variant serve every variant."""
        return self._series.get((work.op, operand_type, work.variant)) or self._series.get(
            (work.op, operand_type, None)
        )

    def us(self, work: Work, operand_type: OperandType | None) -> float | None:
        series = self.series(work, operand_type)
        if isinstance(series, Surface):
            return series.at(work.flops, work.touched_bytes)
        return None if series is None else series.at(work.bytes)

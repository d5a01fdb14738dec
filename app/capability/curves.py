"""Time as a function of size, from a few measured points."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from app.capability.document import UNSUPPORTED_US, Timing
from app.graph.ir import Array
from app.graph.types import OperandType
from app.graph.variants import broadening, steps_variant
from app.graph.work import Work

_LEAST_US = 0.05
_SEQUENCE_LENGTHS = [2**power for power in range(13)]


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

    def us(self, work: Work) -> float:
        return self.at(work.bytes)

    def has_measured(self, work: Work) -> bool:
        return work.bytes in self.points[0]


class _Fitted(NamedTuple):
    # Microseconds for a call, for a flop and for a byte.
    weights: list[float]
    # For each point, in logarithms: its flops and bytes, and its time over the fitted one.
    places: Array
    misses: Array


class Surface:
    """Time from arithmetic and bytes together: a linear fit, corrected by how it misses the nearest measurements."""

    __slots__ = ("_fitted", "_points")

    def __init__(self, points: Sequence[tuple[float, float, float]]) -> None:
        """Each point is (flops, bytes, us)."""
        self._points = np.array(points, np.float32)
        self._fitted: _Fitted | None = None

    def at(self, flops: float, nbytes: float) -> float:
        weights, places, misses = self._fitted = self._fitted or self._fit()
        distances = np.square(places - (math.log1p(flops), math.log1p(nbytes))).sum(axis=1)
        if distances.min() < 1e-12:
            return float(self._points[distances < 1e-12, 2].mean(dtype=np.float64))
        nearness = 1 / (distances + 0.2) ** 2
        miss = misses @ nearness / (nearness.sum() + 0.3)
        return (weights[0] + weights[1] * flops + weights[2] * nbytes) * math.exp(miss)

    def us(self, work: Work) -> float:
        return self.at(work.flops, work.touched_bytes)

    def has_measured(self, work: Work) -> bool:
        return bool(np.isclose(self._points[:, :2], (work.flops, work.bytes), rtol=1e-6).all(axis=1).any())

    def _fit(self) -> _Fitted:
        points = self._points.astype(np.float64)
        terms = np.c_[np.ones(len(points)), points[:, :2]]
        times = np.maximum(points[:, 2], _LEAST_US)
        weights = _weights(terms / times[:, None])
        misses = np.log(times / np.maximum(terms @ weights, _LEAST_US))
        return _Fitted(weights.tolist(), np.log1p(points[:, :2]), misses)


def _weights(terms: Array) -> Array:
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
        """That of the work's own variant, or else of the nearest broader one. Rows that name none serve all."""
        for variant in broadening(work.variant):
            if found := self._series.get((work.op, operand_type, variant)):
                return found
        return None

    def us(self, work: Work, operand_type: OperandType | None) -> float | None:
        series = self.series(work, operand_type)
        goes_by_length = (work.op, operand_type, None) not in self._series
        if work.steps and goes_by_length and not (series and series.has_measured(work)):
            return self._by_steps(work, work.steps, operand_type)
        return series.us(work) if series else None

    def own_us(self, work: Work, operand_type: OperandType | None) -> float | None:
        """From rows of the work's own variant alone."""
        series = self._series.get((work.op, operand_type, work.variant))
        return series.us(work) if series else None

    def _by_steps(self, work: Work, steps: int, operand_type: OperandType | None) -> float | None:
        """A recurrent layer's time at the nearest length that has timings, in proportion to its own length."""
        for length in sorted(_SEQUENCE_LENGTHS, key=lambda length: abs(math.log(length / steps))):
            if series := self._series.get((work.op, operand_type, steps_variant(length))):
                return series.us(work.with_steps(length)) * steps / length
        return None

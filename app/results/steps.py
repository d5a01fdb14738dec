"""Finds the lasting steps in a row of numbers.

Airspeed Velocity's search fits a staircase to them, and proposes its edges. Known changes are proposed too. The weakest
proposal is then dropped, again and again, until each that is left has lasted, is large enough and stands out of the
noise.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from statistics import NormalDist, median, median_high, median_low
from typing import NamedTuple

import numpy as np

from app.results.series import LASTING_RESULTS

# A step this many results from a known change is that change's.
_NEAR = 2
# How many results on each side tell a step's levels.
_SIDE = 30
# The chance that normal noise passes the test, anywhere among the known changes or among all results.
_CHANCE_AT_KNOWN = 0.02
_CHANCE_ELSEWHERE = 0.001
# What an edge costs the staircase, in standard deviations. It is low, as the test comes later.
_EDGE_COST = 3
# For normal noise: a standard deviation in median absolute deviations, and a median's error in errors of a mean.
_PER_DEVIATION = 1.4826
_MEDIAN_ERROR = 1.2533
_LEAST_NOISE = 1e-6

# Whether a move from one level to another is large enough to tell, given whether it is at a known change.
Matters = Callable[[float, float, bool], bool]


class Step(NamedTuple):
    # The index of the first value at the new level.
    at: int
    before: float
    after: float


def find_steps(values: Sequence[float], known: Collection[int], matters: Matters, is_exact: bool = False) -> list[Step]:
    """`known` has each index at which something changed. Exact values need no second result to confirm a step there."""
    if len(values) < 2 or not matters(min(values), max(values), True):
        return []
    # Noise grows with the level, and a logarithm evens that out.
    scaled = [math.log(value) for value in values] if min(values) > 0 else list(values)
    noise = _LEAST_NOISE if is_exact else _noise_of(scaled)
    test = _Test(values, scaled, noise, set(known), matters, is_exact)
    proposed = {_nearest_known(at, test.known) for at in _staircase_edges(scaled, noise)} | test.known
    edges = _without_weak([0, *sorted(proposed), len(values)], test)
    return [test.step(*edges[at - 1 : at + 2]) for at in range(1, len(edges) - 1)]


def _noise_of(values: Sequence[float]) -> float:
    """A standard deviation, from the gaps between neighbours. Steps and outliers hardly move their median."""
    gap = float(np.median(np.abs(np.diff(values))))
    return max(_PER_DEVIATION * gap / math.sqrt(2), _LEAST_NOISE)


def _staircase_edges(values: Sequence[float], noise: float) -> list[int]:
    from asv.step_detect import solve_potts_approx  # Only the server has it, and it takes a while to import.

    ends, _, _ = solve_potts_approx(values, [1.0] * len(values), _EDGE_COST * noise)
    return ends[:-1]


def _nearest_known(at: int, known: set[int]) -> int:
    near = known.intersection(range(at - _NEAR, at + _NEAR + 1))
    return min(near, key=lambda each: (abs(each - at), each), default=at)


@dataclass(frozen=True)
class _Test:
    """Judges the edge `at`, between the stretch that begins at `start` and the one that ends before `end`."""

    values: Sequence[float]
    scaled: Sequence[float]
    noise: float
    known: set[int]
    matters: Matters
    is_exact: bool

    def step(self, start: int, at: int, end: int) -> Step:
        before, after = _sides(self.values, start, at, end)
        return Step(at, median(before), median(after))

    def strength(self, start: int, at: int, end: int) -> float:
        """Below 1 it is no step. Edges that fail keep their order, so that the likeliest one is dropped last."""
        before, after = _sides(self.scaled, start, at, end)
        strength = _least_gap(before, after) / self._error(before, after) / self._errors_needed(at)
        is_known = at in self.known
        _, old, new = self.step(start, at, end)
        if min(len(before), len(after)) < self._results_needed(is_known) or not self.matters(old, new, is_known):
            return strength / (1 + strength)
        return strength

    def _results_needed(self, is_known: bool) -> int:
        if not is_known:
            return LASTING_RESULTS
        return 1 if self.is_exact else 2

    def _error(self, before: Sequence[float], after: Sequence[float]) -> float:
        """Of the difference between the two medians. A restless stretch has more noise than the whole row."""
        if self.is_exact:
            return self.noise
        spread = _PER_DEVIATION * median([*_deviations(before), *_deviations(after)])
        return _MEDIAN_ERROR * max(self.noise, spread) * math.sqrt(1 / len(before) + 1 / len(after))

    def _errors_needed(self, at: int) -> float:
        """The more places are tried, the more each must show. Known changes are few, so less will do there."""
        chance = _CHANCE_AT_KNOWN / len(self.known) if at in self.known else _CHANCE_ELSEWHERE / len(self.values)
        return -NormalDist().inv_cdf(chance / 2)


def _sides(values: Sequence[float], start: int, at: int, end: int) -> tuple[Sequence[float], Sequence[float]]:
    return values[max(start, at - _SIDE) : at], values[at : min(end, at + _SIDE)]


def _deviations(values: Sequence[float]) -> list[float]:
    level = median(values)
    return [abs(value - level) for value in values]


def _least_gap(before: Sequence[float], after: Sequence[float]) -> float:
    """Between their medians. Of two middle values it takes the nearer, so one outlier in a pair makes no gap."""
    return max(median_low(after) - median_high(before), median_low(before) - median_high(after), 0)


def _without_weak(edges: list[int], test: _Test) -> list[int]:
    """The first and the last edge are the row's ends."""

    def strength_of(index: int) -> float:
        return test.strength(*edges[index - 1 : index + 2]) if 0 < index < len(edges) - 1 else math.inf

    strengths = [strength_of(index) for index in range(len(edges))]
    while (weakest := min(strengths)) < 1:
        index = strengths.index(weakest)
        del edges[index], strengths[index]
        strengths[index - 1 : index + 1] = strength_of(index - 1), strength_of(index)
    return edges

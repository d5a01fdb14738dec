"""Learns what a device's time is multiplied by: its power to give energy, and its slowdown once it is hot.

Such a factor differs far less between models than the product does, and the time has its own evidence.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.base.cache import Cache
from app.fleet.snapshot import Fleet
from app.graph.ir import Array
from app.planning.learning.guess import Guess, from_peers, from_similar, pooled_pair

# Until a device's models show how much they differ, they are taken to do so by about a third.
_ASSUMED_VARIANCE = 0.1
_CASES_KEPT = 256


class PastFactor(NamedTuple):
    device: str
    case: str
    us: float
    factor: float


class Factors:
    """Its rows are only the `devices` that have shown a factor for some case."""

    def __init__(self, past: Sequence[PastFactor], fleet: Fleet) -> None:
        self.devices = list(dict.fromkeys(each.device for each in past))
        self._columns = {case: at for at, case in enumerate(dict.fromkeys(each.case for each in past))}
        rows = {name: at for at, name in enumerate(self.devices)}
        self._log_factors = np.full((len(rows), len(self._columns)), np.nan)
        self._log_us = self._log_factors.copy()
        cells = [rows[each.device] for each in past], [self._columns[each.case] for each in past]
        self._log_factors[cells] = np.log([each.factor for each in past])
        self._log_us[cells] = np.log([each.us for each in past])
        self._types = np.array([str(fleet.get(name).type) for name in self.devices])
        self._from_peers: Cache[int, Guess] = Cache(_CASES_KEPT)

    def fit(self, us: Array, case: str | None = None) -> tuple[Array, Array]:
        """Returns each row's factor for a model that takes it `us`, and the factor within which that is likely right.

        A device's own models of a similar time count most; where `us` is NaN, all count alike. With a `case`, its peers
        have a say too.
        """
        distances = np.nan_to_num((self._log_us - np.log(us)[:, None]) ** 2)
        guess = from_similar(self._log_factors, distances, _ASSUMED_VARIANCE)
        if case in self._columns:
            column = self._columns[case]
            by_peers = self._from_peers.obtain(column, lambda: from_peers(self._log_factors, self._types, column))
            guess = pooled_pair(by_peers, guess)
        return np.exp(guess.log), np.exp(np.sqrt(guess.variance))

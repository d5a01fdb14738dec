"""Predicts a device's time, with its uncertainty, from its peers or from its own measurements.

A peer that takes twice this device's time on each model that both have measured probably does so on the next. The more
that factor varies between models, the less the peer counts.

A device's own measurements of other cases show how far off an expectation was. Cases of a similar size count most: a
tiny model's time is mostly overhead, and says little about a large one's.
"""

from typing import NamedTuple

import numpy as np

from app.graph.ir import Array

# Weights fall with this power of the variance. It is steeper than least squares, so that one true twin outvotes many
# devices that are only roughly alike.
_STEEPNESS = 2
_MAX_PEERS = 128
# A few shared models can agree by chance. This variance is added for one, and falls with the cube of their number.
_CHANCE_VARIANCE = 0.04
# A peer that is much faster or slower, or of another type, is probably built differently.
_ERROR_PER_UNIT_OF_SPEED = 0.05
_ERROR_OF_OTHER_TYPE = 0.2
# A case this many e-folds larger or smaller counts for about a third.
_SIZE_REACH = 2.0
# How many measurements the assumed error is worth, and how many a document's own estimate is.
_ASSUMED_ERROR_WEIGHT = 1.0
_DOCUMENT_WEIGHT = 0.25
_LEAST_WEIGHT = 0.05
# Of the reference CPU's times scaled to a device, as seen on the boards of MLPerf Tiny.
_SCALING_VARIANCE = 0.3
_VARIANCE_PER_SQUARED_SIZE = 0.02


class Guess(NamedTuple):
    """The logarithm of a predicted figure for each device. Where there is no guess, the variance is infinite."""

    log: Array
    variance: Array

    @classmethod
    def none(cls, count: int) -> "Guess":
        return cls(np.zeros(count), np.full(count, np.inf))


def pooled(log_us: Array, variance: Array) -> Guess:
    """The weighted median of each row of [device, source]. Sources that disagree make it less certain."""
    result = Guess.none(len(log_us))
    rows = np.flatnonzero(np.isfinite(variance).any(axis=1))
    order = np.argsort(log_us[rows], axis=1)
    log_us = np.take_along_axis(log_us[rows], order, axis=1)
    variance = np.take_along_axis(variance[rows], order, axis=1)

    weights = variance**-_STEEPNESS
    weights /= weights.sum(axis=1, keepdims=True)
    middle = np.argmax(np.cumsum(weights, axis=1) >= 0.5, axis=1)
    median = log_us[np.arange(len(rows)), middle]
    disagreement = (log_us - median[:, None]) ** 2
    result.log[rows] = median
    result.variance[rows] = (weights * (np.where(weights > 0, variance, 0) + disagreement)).sum(axis=1)
    return result


def pooled_pair(one: Guess, other: Guess) -> Guess:
    return pooled(np.stack([one.log, other.log], 1), np.stack([one.variance, other.variance], 1))


def from_peers(log_us: Array, types: Array, case: int) -> Guess:
    """`log_us` is [device, case], NaN where not measured. A device's own time for this case is never used."""
    peers = np.flatnonzero(~np.isnan(log_us[:, case]))
    peers = peers[np.argsort(log_us[peers, case])]
    if len(peers) > _MAX_PEERS:
        peers = peers[np.linspace(0, len(peers) - 1, _MAX_PEERS).astype(np.intp)]

    shared, mean, squares = _differences(np.delete(log_us, case, axis=1), peers)
    shared[peers, np.arange(len(peers))] = 0
    count = np.maximum(shared, 1)
    variance = squares / np.maximum(count - 1, 1) + _CHANCE_VARIANCE / count**3
    variance += (_ERROR_PER_UNIT_OF_SPEED * mean) ** 2
    variance += _ERROR_OF_OTHER_TYPE**2 * (types[:, None] != types[peers])
    return pooled(log_us[peers, case] + mean, np.where(shared > 0, variance, np.inf))


def _differences(log_us: Array, peers: Array) -> tuple[Array, Array, Array]:
    """Returns the count, mean difference and squared deviations of shared cases, each as [device, peer]."""
    known = (~np.isnan(log_us)).astype(np.float64)
    values = np.nan_to_num(log_us)
    peers_known = known[peers].T
    peers_values = values[peers].T
    shared = known @ peers_known
    total = values @ peers_known - known @ peers_values
    total_squared = values**2 @ peers_known - 2 * values @ peers_values + known @ peers_values**2
    mean = total / np.maximum(shared, 1)
    return shared, mean, np.maximum(total_squared - shared * mean**2, 0)


def from_document(log_us: Array, expected: Array, target: Array, assumed_variance: Array) -> Guess:
    """Corrects each device's estimate `target` by how its measurements compared with their `expected` times.

    `log_us` and `expected` are [device, case]. All three are NaN where there is none.
    """
    errors = log_us - expected
    weights = np.nan_to_num(np.exp(-(((expected - target[:, None]) / _SIZE_REACH) ** 2)) * ~np.isnan(errors))
    total = weights.sum(axis=1)
    correction = (weights * np.nan_to_num(errors)).sum(axis=1) / (total + _DOCUMENT_WEIGHT)
    variance = _variance(errors, weights, correction, assumed_variance)
    return Guess(np.nan_to_num(target) + correction, np.where(total >= _LEAST_WEIGHT, variance, np.inf))


def from_reference(log_us: Array, reference: Array, target: float) -> Guess:
    """Scales the reference CPU's time `target`, for a device without an estimate. `reference` is by case."""
    scale = from_similar(log_us - reference, (reference - target) ** 2, _SCALING_VARIANCE)
    return Guess(target + scale.log, scale.variance)


def from_similar(values: Array, distances: Array, assumed_variance: float) -> Guess:
    """The mean of each row of [device, case], weighted to the cases whose squared distance in size is least."""
    distances = np.where(np.isnan(values), np.inf, distances)
    nearest = distances.min(axis=1, initial=np.inf)
    has_any = np.isfinite(nearest)
    # Relative to the nearest case, which is the best that there is however far it lies.
    weights = np.exp(-(distances - np.where(has_any, nearest, 0)[:, None]) / _SIZE_REACH**2)
    mean = (weights * np.nan_to_num(values)).sum(axis=1) / np.maximum(weights.sum(axis=1), 1)
    return Guess(mean, _variance(values, weights, mean, assumed_variance) + _VARIANCE_PER_SQUARED_SIZE * nearest)


def _variance(errors: Array, weights: Array, mean: Array, assumed: Array | float) -> Array:
    squares = (weights * np.nan_to_num(errors - mean[:, None]) ** 2).sum(axis=1)
    return (squares + _ASSUMED_ERROR_WEIGHT * assumed) / np.maximum(weights.sum(axis=1), _ASSUMED_ERROR_WEIGHT)

"""Predicts a device's time from its own measurements of other cases.

They show how far off an expectation was. Cases of a similar size count most: a tiny model's time is mostly overhead,
and says little about a large one's.
"""

import numpy as np

from app.graph.ir import Array
from app.planning.learning.guess import Guess

# A case this many e-folds larger or smaller counts for about a third.
_SIZE_REACH = 2.0
# How many measurements the assumed error is worth, and how many a document's own estimate is.
_ASSUMED_ERROR_WEIGHT = 1.0
_DOCUMENT_WEIGHT = 0.25
_LEAST_WEIGHT = 0.05
# Of the reference CPU's times scaled to a device, as seen on the boards of MLPerf Tiny.
_SCALING_VARIANCE = 0.3
_VARIANCE_PER_SQUARED_SIZE = 0.02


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
    errors = log_us - reference
    distances = np.where(np.isnan(errors), np.inf, (reference - target) ** 2)
    nearest = distances.min(axis=1, initial=np.inf)
    has_any = np.isfinite(nearest)
    # Relative to the nearest case, which is the best that there is however far it lies.
    weights = np.exp(-(distances - np.where(has_any, nearest, 0)[:, None]) / _SIZE_REACH**2)
    scale = (weights * np.nan_to_num(errors)).sum(axis=1) / np.maximum(weights.sum(axis=1), 1)
    variance = _variance(errors, weights, scale, _SCALING_VARIANCE) + _VARIANCE_PER_SQUARED_SIZE * nearest
    return Guess(target + scale, variance)


def _variance(errors: Array, weights: Array, mean: Array, assumed: Array | float) -> Array:
    squares = (weights * np.nan_to_num(errors - mean[:, None]) ** 2).sum(axis=1)
    return (squares + _ASSUMED_ERROR_WEIGHT * assumed) / np.maximum(weights.sum(axis=1), _ASSUMED_ERROR_WEIGHT)

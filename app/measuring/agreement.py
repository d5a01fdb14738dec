"""Compares a whole model's outputs with a reference's.

Errors build up over a network, so the tolerance is a share of each output's range, and not that of one operation.
"""

from collections.abc import Sequence
from enum import Enum

import numpy as np

from app.engine.accuracy import compare
from app.graph.codec import is_float
from app.graph.ir import Array
from app.schemas.measurements import ReferenceComparison


class Rounding(Enum):
    """The coarsest arithmetic in a run. Each value is the share of an output's range that it may cost."""

    FLOAT32 = 0.001
    FLOAT16 = 0.03
    # One step of a quantized logit can move a softmax far: LiteRT's two CPU paths differ by up to 29% on ResNet-8.
    QUANTIZED = 0.5


# For outputs that are all near zero.
_LEAST_TOLERANCE = 1e-5
_LEAST_SHARE_OF_TYPE = 0.03
_OUTPUTS_LISTED = 1000


def compare_outputs(
    names: Sequence[str], actual: Sequence[Array], expected: Sequence[Array], reference: str, rounding: Rounding
) -> ReferenceComparison:
    results = [
        compare(name, ours, theirs, atol=_tolerance(theirs, rounding), rtol=0)
        for name, ours, theirs in zip(names, actual, expected, strict=True)
    ]
    passed = not any(result.mismatched for result in results)
    return ReferenceComparison(reference=reference, passed=passed, outputs=results[:_OUTPUTS_LISTED])


def _tolerance(expected: Array, rounding: Rounding) -> float:
    if is_float(expected.dtype):
        magnitudes = np.abs(expected.astype(np.float64))
        return max(rounding.value * float(magnitudes[np.isfinite(magnitudes)].max(initial=0)), _LEAST_TOLERANCE)
    # Wider integers are indices or counts, which must be equal.
    if expected.dtype.kind not in "iu" or expected.itemsize > 2 or expected.size == 0:
        return 0.0
    spread = int(expected.max()) - int(expected.min())
    return float(round(max(rounding.value * spread, _LEAST_SHARE_OF_TYPE * 256**expected.itemsize)))

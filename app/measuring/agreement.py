"""Compares a whole model's outputs with a reference's.

Errors build up over a network, so the tolerance is a share of each output's range, and not that of one operation.
"""

from collections.abc import Sequence

import numpy as np

from app.engine.accuracy import compare
from app.graph.codec import is_float
from app.graph.ir import Array
from app.schemas.measurements import ReferenceComparison

_FULL_PRECISION_SHARE = 0.001
_REDUCED_PRECISION_SHARE = 0.03
# For outputs that are all near zero.
_LEAST_TOLERANCE = 1e-5
_OUTPUTS_LISTED = 1000


def compare_outputs(
    names: Sequence[str], actual: Sequence[Array], expected: Sequence[Array], reference: str, reduced_precision: bool
) -> ReferenceComparison:
    """`reduced_precision` is for a model or a device that computes in 16 bits or fewer."""
    share = _REDUCED_PRECISION_SHARE if reduced_precision else _FULL_PRECISION_SHARE
    results = [
        compare(name, ours, theirs, atol=_tolerance(theirs, share), rtol=0)
        for name, ours, theirs in zip(names, actual, expected, strict=True)
    ]
    passed = not any(result.mismatched for result in results)
    return ReferenceComparison(reference=reference, passed=passed, outputs=results[:_OUTPUTS_LISTED])


def _tolerance(expected: Array, share: float) -> float:
    if is_float(expected.dtype):
        magnitudes = np.abs(expected.astype(np.float64))
        return max(share * float(magnitudes[np.isfinite(magnitudes)].max(initial=0)), _LEAST_TOLERANCE)
    is_quantized = expected.dtype.kind in "iu" and expected.itemsize <= 2
    # Wider integers are indices or counts, which must be equal.
    return float(round(share * 256**expected.itemsize)) if is_quantized else 0.0

"""How a device's floating-point arithmetic differs from numpy's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from app.graph.codec import is_float
from app.graph.types import PRECISION_OF, Precision


@dataclass(frozen=True, slots=True)
class Arithmetic:
    """A device to emulate. Operations compute in float32 or wider, and results are stored as the device would."""

    # float32 is stored as float16.
    relaxed: bool = False
    # Precisions whose subnormals become zero.
    flushes: frozenset[Precision] = frozenset()

    @property
    def is_numpys_own(self) -> bool:
        return not self.relaxed and not self.flushes

    def storage(self, dtype: np.dtype[Any] | None) -> tuple[np.dtype[Any], bool] | None:
        """The dtype that holds such a value and whether it is flushed, or None where numpy already does the same."""
        if dtype is None or not is_float(dtype):
            return None
        stored = np.dtype("float16") if self.relaxed and dtype == np.float32 else dtype
        flushed = PRECISION_OF.get(stored.name) in self.flushes
        return (stored, flushed) if flushed or stored.itemsize == 2 else None

"""Random inputs that fit a graph."""

from collections.abc import Mapping, Sequence

import numpy as np

from app.graph.codec import is_float
from app.graph.ir import Array, Graph


def random_tensor(dtype: str, shape: Sequence[int], rng: np.random.Generator) -> Array:
    """Floats lie in [0, 1). Narrow integers fill their range; wide ones are 0 or 1, as they are often indices."""
    kind = np.dtype(dtype)
    if is_float(kind):
        return np.asarray(rng.random(tuple(shape), np.float32)).astype(kind)
    low, high = (np.iinfo(kind).min, np.iinfo(kind).max) if kind.kind in "iu" and kind.itemsize <= 2 else (0, 1)
    return np.asarray(rng.integers(low, high, tuple(shape), endpoint=True)).astype(kind)


def random_inputs(graph: Graph, rng: np.random.Generator) -> Mapping[str, Array]:
    """A size that the graph leaves open is 1."""
    return {
        name: random_tensor(str(graph.operands[name].dtype), graph.operands[name].sizes, rng) for name in graph.inputs
    }

"""Operators that pick or place elements by index."""

import math

import numpy as np

from app.engine.builder import Builder
from app.engine.node import Declined, Node, kernel
from app.engine.views import along
from app.graph.ir import Array


@kernel("Gather")
def gather(b: Builder, node: Node) -> Array:
    x, indices = node.inputs
    axis = node.axis()

    def checked() -> Array:
        picks: Array = b.to_host(indices)
        if picks.min() < -x.shape[axis] or picks.max() >= x.shape[axis]:
            raise ValueError(f"an index is outside the {x.shape[axis]} elements of axis {axis}")
        return picks

    if b.is_constant(indices):
        picks = checked()
        if not picks.ndim:
            return along(x, axis, int(picks))
        return b.reshape(b.take(x, picks.ravel() % x.shape[axis], axis), node.shape)
    if b.gpu:
        b.emit_on_host(checked)  # CuPy would wrap such an index around.
    out = b.empty(node.shape, node.dtype)
    b.emit(b.contiguous(x).take, indices, axis, out)
    return out


@kernel("ScatterND")
def scatter_nd(b: Builder, node: Node) -> Array:
    x, indices, updates = node.inputs
    if node.attribute("reduction", "none") != "none" or not b.is_constant(indices) or not indices.size:
        raise Declined
    lead = x.shape[: indices.shape[-1]]
    picks = b.to_host(indices).reshape(-1, len(lead))
    rows = np.ravel_multi_index(tuple(np.where(picks < 0, picks + lead, picks).T), lead)
    out = node.result(x)
    if not out.flags.c_contiguous:
        out = b.empty(x.shape, x.dtype)
    if out is not x:
        b.copy(out, x)
    table = out.reshape(math.prod(lead), -1)
    if (np.diff(rows) == 1).all():
        b.copy(table[rows[0] : rows[-1] + 1].reshape(updates.shape), updates)
    else:
        b.emit(table.__setitem__, b.constant(rows), b.reshape(updates, (len(rows), -1)))
    return out

"""The `com.microsoft` operators of language models' decoders: rotary positions, and attention with a cache."""

import numpy as np

from app.graph.composites.microsoft_attention import join_heads, positions, scores_of, split_heads
from app.graph.composites.table import composite
from app.graph.ir import Operand
from app.graph.op_builder import OpBuilder


@composite("com.microsoft.RotaryEmbedding", counts_as="RotaryEmbedding")
def rotary_embedding(
    builder: OpBuilder,
    x: Operand,
    position_ids: Operand,
    cosines: Operand,
    sines: Operand,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Operand:
    if is_packed_batching or scale != 1:
        raise ValueError("'is_packed_batching' and 'scale' are not supported")
    shape = builder.shape(x)
    if builder.rank(position_ids) < 2:
        # One number: where every sequence starts.
        position_ids = builder.op("Add", position_ids, builder.cast(positions(builder, shape[-2]), "int64"))
    if len(shape) == 4:
        return _rotated(builder, x, position_ids, cosines, sines, interleaved, rotary_embedding_dim)
    heads = split_heads(builder, x, num_heads or shape[-1] // (2 * builder.shape(cosines)[1]))
    rotated = _rotated(builder, heads, position_ids, cosines, sines, interleaved, rotary_embedding_dim)
    return join_heads(builder, rotated)


def _rotated(
    builder: OpBuilder, x: Operand, at: Operand, cosines: Operand, sines: Operand, interleaved: int, width: int
) -> Operand:
    """Turns the first `width` values of each head, or all of them if it is 0, by the angles for the positions `at`."""
    batch, _, length, size = builder.shape(x)
    width = width or size
    ids = builder.op("Expand", builder.cast(at, "int64"), [batch, length])
    tables = [builder.op("Slice", table, [0], [width // 2], [1]) for table in (cosines, sines)]
    return builder.op("RotaryEmbedding", x, *tables, ids, interleaved=interleaved, rotary_embedding_dim=width)


@composite("com.microsoft.GroupQueryAttention", counts_as="Attention", parameters=(6,))
def group_query_attention(
    builder: OpBuilder,
    query: Operand,
    key: Operand | None,
    value: Operand | None,
    past_key: Operand | None,
    past_value: Operand | None,
    last_positions: Operand,
    total_length: Operand,
    cosines: Operand | None = None,
    sines: Operand | None = None,
    position_ids: Operand | None = None,
    *later_inputs: Operand | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
) -> list[Operand]:
    if any(later_inputs) or smooth_softmax == 1 or qk_output:
        raise ValueError("a bias, sinks, a quantized cache, 'smooth_softmax' and 'qk_output' are not supported")
    query, key, value = _grouped_heads(builder, query, key, value, num_heads, kv_num_heads)
    batch, _, length, _ = builder.shape(query)
    total = int(builder.value(total_length).item())
    last = builder.reshape(last_positions, [batch, 1, 1, 1])
    # A first prompt starts at 0, and is padded at its end. Later tokens end at their sequence's last position.
    first = builder.op("Mul", last, 0) if length == total else builder.op("Sub", last, length - 1)
    own = builder.op("Add", first, builder.reshape(positions(builder, length), [length, 1]))
    if do_rotary:
        if cosines is None or sines is None:
            raise ValueError("'do_rotary' needs 'cos_cache' and 'sin_cache'")
        at = position_ids or builder.reshape(own, [batch, length])
        width = 2 * builder.shape(cosines)[1]
        query, key = (_rotated(builder, x, at, cosines, sines, rotary_interleaved, width) for x in (query, key))
    slots = positions(builder, max(total, builder.shape(past_key)[2] if past_key else 0))
    key, value = (_cached(builder, *pair, first, own, slots) for pair in ((past_key, key), (past_value, value)))
    shared_by = np.arange(num_heads) // (num_heads // kv_num_heads)
    scores = scores_of(builder, query, builder.op("Gather", key, shared_by, axis=1), scale)
    if softcap:
        scores = builder.op("Mul", builder.op("Tanh", builder.op("Div", scores, softcap)), softcap)
    visible = _visible(builder, slots, builder.op("Min", own, last), local_window_size)
    shares = builder.op("Softmax", builder.op("Where", visible, scores, np.array(-np.inf, scores.dtype)))
    context = builder.op("MatMul", shares, builder.op("Gather", value, shared_by, axis=1))
    return [join_heads(builder, context), key, value]


def _grouped_heads(
    builder: OpBuilder, query: Operand, key: Operand | None, value: Operand | None, heads: int, kv_heads: int
) -> list[Operand]:
    """Without a key and a value, the query holds all three."""
    if heads % kv_heads:
        raise ValueError("'kv_num_heads' must divide 'num_heads'")
    counts = [heads, kv_heads, kv_heads]
    if key is None or value is None:
        return builder.ops("Split", 3, split_heads(builder, query, sum(counts)), counts, axis=1)
    return [split_heads(builder, x, count) for x, count in zip((query, key, value), counts, strict=True)]


def _cached(
    builder: OpBuilder, past: Operand | None, new: Operand, first: Operand, own: Operand, slots: Operand
) -> Operand:
    """The past up to `first`, then the new rows at their `own` positions, then zeros."""
    column = builder.reshape(slots, [-1, 1])
    placement = builder.cast(builder.op("Equal", column, builder.transpose(own, 0, 1, 3, 2)), new.dtype)
    placed = builder.op("MatMul", placement, new)
    if past is None or not builder.shape(past)[2]:
        return placed
    room = builder.shape(slots)[0] - builder.shape(past)[2]
    padded = builder.op("Pad", past, [0, 0, 0, 0, 0, 0, room, 0])
    return builder.op("Where", builder.op("Less", column, first), padded, placed)


def _visible(builder: OpBuilder, slots: Operand, newest: Operand, window: int) -> Operand:
    earlier = builder.op("LessOrEqual", slots, newest)
    if window < 0:
        return earlier
    return builder.op("And", earlier, builder.op("Greater", slots, builder.op("Sub", newest, window)))

"""The `com.microsoft` attention operators."""

import math
from collections.abc import Sequence

import numpy as np

from app.graph.composites.table import composite
from app.graph.ir import Operand
from app.graph.op_builder import OpBuilder


def positions(builder: OpBuilder, count: int, first: int = 0) -> Operand:
    return builder.op("Range", np.int32(first), np.int32(first + count), np.int32(1))


@composite("com.microsoft.Attention", counts_as="Attention")
def attention(
    builder: OpBuilder,
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    mask: Operand | None = None,
    past: Operand | None = None,
    attention_bias: Operand | None = None,
    past_sequence_length: Operand | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Operand]:
    if do_rotary or rotary_embedding_dim or past_present_share_buffer or past_sequence_length:
        raise ValueError("rotary embeddings and a buffer shared by past and present are not supported")
    projected = _projections(builder, x, weights, bias, qkv_hidden_sizes)
    query, key, value = (split_heads(builder, part, num_heads) for part in projected)
    if past:
        if builder.rank(past) != 5 or builder.shape(past)[0] != 2:
            raise ValueError("'past' must have the shape [2, batch, heads, past sequence, head size]")
        key = builder.op("Concat", builder.op("Gather", past, np.int64(0)), key, axis=2)
        value = builder.op("Concat", builder.op("Gather", past, np.int64(1)), value, axis=2)
    scores = _masked(
        builder, builder.plus(scores_of(builder, query, key, scale), attention_bias), mask, mask_filter_value
    )
    y = _attend(builder, _causal(builder, scores) if unidirectional else scores, value)
    if key.shape != value.shape:
        return [y]
    return [y, builder.op("Concat", builder.op("Unsqueeze", key, [0]), builder.op("Unsqueeze", value, [0]), axis=0)]


@composite("com.microsoft.MultiHeadAttention", counts_as="Attention")
def multi_head_attention(
    builder: OpBuilder,
    query: Operand,
    key: Operand | None = None,
    value: Operand | None = None,
    bias: Operand | None = None,
    mask: Operand | None = None,
    attention_bias: Operand | None = None,
    past_key: Operand | None = None,
    past_value: Operand | None = None,
    *shared_buffer: Operand | None,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
) -> list[Operand]:
    if key is None or value is None or any(shared_buffer):
        raise ValueError("packed inputs, 'past_sequence_length' and 'cache_indirection' are not supported")
    if (past_key is None) != (past_value is None):
        raise ValueError("give both 'past_key' and 'past_value', or neither")
    if bias:
        query, key, value = _with_biases(builder, [query, key, value], bias)
    query = split_heads(builder, query, num_heads)
    if not builder.rank(key) == builder.rank(value) == 4:
        key = split_heads(builder, key, num_heads)
        value = split_heads(builder, value, num_heads)
    elif bias or past_key:
        raise ValueError("a key and a value that are already split into heads take no bias and no past")
    if unidirectional and builder.shape(query)[2] != builder.shape(key)[2]:
        raise ValueError("'unidirectional' is supported only for a query and a key of one length")
    if past_key:
        key = builder.op("Concat", past_key, key, axis=2)
        value = builder.op("Concat", past_value, value, axis=2)
    scores = _masked(
        builder, builder.plus(scores_of(builder, query, key, scale), attention_bias), mask, mask_filter_value
    )
    y = _attend(builder, _causal(builder, scores) if unidirectional else scores, value)
    return [y, builder.op("Identity", key), builder.op("Identity", value)]


def _projections(
    builder: OpBuilder, x: Operand, weights: Operand, bias: Operand | None, qkv_hidden_sizes: Sequence[int]
) -> list[Operand]:
    """Query, key and value, from one matrix that holds the weights of all three."""
    width = builder.shape(weights)[-1]
    sizes = list(qkv_hidden_sizes) or [width // 3] * 3
    if builder.rank(weights) != 2 or len(sizes) != 3 or sum(sizes) != width:
        raise ValueError("the weights must be a matrix whose columns divide into query, key and value")
    return builder.ops("Split", 3, builder.plus(builder.op("MatMul", x, weights), bias), sizes, axis=-1)


def _with_biases(builder: OpBuilder, parts: list[Operand], bias: Operand) -> list[Operand]:
    """`bias` holds the biases of all the parts, one after another."""
    biases = builder.ops("Split", len(parts), bias, [builder.shape(part)[-1] for part in parts])
    return [builder.op("Add", part, addend) for part, addend in zip(parts, biases, strict=True)]


def split_heads(builder: OpBuilder, x: Operand, heads: int) -> Operand:
    if builder.rank(x) != 3:
        raise ValueError("query, key and value must each have the shape [batch, sequence, hidden]")
    batch, length, hidden = builder.shape(x)
    if not isinstance(heads, int) or heads < 1 or hidden % heads:
        raise ValueError(f"'num_heads' must divide the hidden size, {hidden}")
    return builder.transpose(builder.reshape(x, [batch, length, heads, hidden // heads]), 0, 2, 1, 3)


def scores_of(builder: OpBuilder, query: Operand, key: Operand, scale: float) -> Operand:
    scaled = builder.op("Mul", query, float(scale) or 1 / math.sqrt(builder.shape(query)[3]))
    return builder.op("MatMul", scaled, builder.transpose(key, 0, 1, 3, 2))


def _masked(builder: OpBuilder, scores: Operand, mask: Operand | None, penalty: float) -> Operand:
    if mask is None:
        return scores
    batch, _, queries, keys = builder.shape(scores)
    shape = builder.shape(mask)
    mask = builder.cast(mask, "int32")
    if shape in ((batch, keys), (batch, queries, keys)):
        visible = builder.op("Greater", builder.op("Unsqueeze", mask, [1, 2] if len(shape) == 2 else [1]), 0)
    elif shape in ((batch,), (2 * batch,)):
        # Where each sequence ends and then, optionally, where each starts.
        limits = builder.reshape(mask, [-1, 1, 1, 1])
        key_positions = positions(builder, keys)
        visible = builder.op("Less", key_positions, builder.op("Slice", limits, [0], [batch]))
        if shape != (batch,):
            started = builder.op("GreaterOrEqual", key_positions, builder.op("Slice", limits, [batch], [2 * batch]))
            visible = builder.op("And", visible, started)
    else:
        forms = [[batch], [2 * batch], [batch, keys], [batch, queries, keys]]
        raise ValueError(f"a mask of the shape {list(shape)} is not supported, only {', '.join(map(str, forms))}")
    return builder.op(
        "Add", scores, builder.op("Where", visible, np.array(0, scores.dtype), np.array(penalty, scores.dtype))
    )


def _causal(builder: OpBuilder, scores: Operand) -> Operand:
    """Hides from each query the keys that come after it."""
    queries, keys = builder.shape(scores)[2:]
    own = builder.reshape(positions(builder, queries, first=keys - queries), [queries, 1])
    return builder.op(
        "Where", builder.op("LessOrEqual", positions(builder, keys), own), scores, np.array(-np.inf, scores.dtype)
    )


def _attend(builder: OpBuilder, scores: Operand, value: Operand) -> Operand:
    return join_heads(builder, builder.op("MatMul", builder.op("Softmax", scores), value))


def join_heads(builder: OpBuilder, x: Operand) -> Operand:
    batch, heads, length, size = builder.shape(x)
    return builder.reshape(builder.transpose(x, 0, 2, 1, 3), [batch, length, heads * size])

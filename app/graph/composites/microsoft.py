"""The `com.microsoft` operators that ONNX Runtime's optimizer writes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from app.graph.composites.activations import activate
from app.graph.composites.table import composite
from app.graph.ir import Activation, Operand
from app.graph.op_builder import OpBuilder

_GEMM_ACTIVATIONS = (
    *("Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu", "Sigmoid"),
    *("Softplus", "Softsign", "Tanh", "ThresholdedRelu"),
)


@composite("com.microsoft.FusedConv", counts_as="Conv")
def fused_conv(
    s: OpBuilder,
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    residual: Operand | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **convolution: Any,
) -> Operand:
    y = s.op("Conv", x, weights, bias, **convolution)
    if residual is not None:
        y = s.op("Add", y, residual)
    return activate(s, y, Activation(activation, tuple(activation_params))) if activation else y


@composite("com.microsoft.FusedGemm", counts_as="Gemm")
def fused_gemm(
    s: OpBuilder,
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **gemm: Any,
) -> Operand:
    y = s.op("Gemm", a, b, c, **gemm)
    if not activation:
        return y
    if activation not in _GEMM_ACTIVATIONS:
        raise ValueError(f"'activation' must be one of {', '.join(_GEMM_ACTIVATIONS)}")
    return s.op(activation, y, alpha=activation_alpha, beta=activation_beta, gamma=activation_gamma)


@composite("com.microsoft.FusedMatMul", counts_as="MatMul")
def fused_matmul(
    s: OpBuilder,
    a: Operand,
    b: Operand,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Operand:
    if (transBatchA or transBatchB) and not s.rank(a) == s.rank(b) >= 3:
        raise ValueError("'transBatchA' and 'transBatchB' need inputs of one rank, 3 or more")
    y = s.op("MatMul", _transposed(s, a, transA, transBatchA), _transposed(s, b, transB, transBatchB))
    return y if alpha == 1 else s.op("Mul", y, float(alpha))


def _transposed(s: OpBuilder, x: Operand, matrices: int, batches: int) -> Operand:
    if not (matrices or batches) or s.rank(x) < 2:
        return x
    last = s.rank(x) - 1
    *batch, rows, columns = (*range(1, last), 0, last) if batches else range(last + 1)
    return s.transpose(x, *batch, *((columns, rows) if matrices else (rows, columns)))


def _plus(s: OpBuilder, x: Operand, addend: Operand | None) -> Operand:
    return x if addend is None else s.op("Add", x, addend)


@composite("com.microsoft.Gelu", counts_as="Gelu")
def gelu(s: OpBuilder, x: Operand) -> Operand:
    return s.op("Gelu", x)


@composite("com.microsoft.BiasGelu", counts_as="Gelu")
def bias_gelu(s: OpBuilder, x: Operand, bias: Operand) -> Operand:
    return s.op("Gelu", s.op("Add", x, bias))


@composite("com.microsoft.FastGelu", counts_as="Gelu")
def fast_gelu(s: OpBuilder, x: Operand, bias: Operand | None = None) -> Operand:
    return s.op("Gelu", _plus(s, x, bias), approximate="tanh")


@composite("com.microsoft.QuickGelu")
def quick_gelu(s: OpBuilder, x: Operand, *, alpha: float = 1.702) -> Operand:
    return s.op("Mul", x, s.op("Sigmoid", x if alpha == 1 else s.op("Mul", x, float(alpha))))


@composite("com.microsoft.SkipLayerNormalization", counts_as="LayerNormalization")
def skip_layer_normalization(
    s: OpBuilder,
    x: Operand,
    skip: Operand,
    gamma: Operand,
    beta: Operand | None = None,
    bias: Operand | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Operand]:
    total = _plus(s, s.op("Add", x, skip), bias)
    wide = s.cast(total, "float32")
    mean = s.op("ReduceMean", wide, [-1])
    y = s.op("LayerNormalization", total, gamma, beta, epsilon=epsilon)
    return [y, mean, _inverse_root_mean_square(s, s.op("Sub", wide, mean), epsilon), total]


@composite("com.microsoft.SkipSimplifiedLayerNormalization", counts_as="RMSNormalization")
def skip_simplified_layer_normalization(
    s: OpBuilder, x: Operand, skip: Operand, gamma: Operand, bias: Operand | None = None, *, epsilon: float = 1e-12
) -> list[Operand]:
    total = _plus(s, s.op("Add", x, skip), bias)
    inverse = _inverse_root_mean_square(s, s.cast(total, "float32"), epsilon)
    # Nothing is subtracted before scaling, so the mean that it reports is zero.
    return [s.op("RMSNormalization", total, gamma, epsilon=epsilon), s.op("Min", inverse, 0), inverse, total]


def _inverse_root_mean_square(s: OpBuilder, x: Operand, epsilon: float) -> Operand:
    return s.op("Reciprocal", s.op("Sqrt", s.op("Add", s.op("ReduceMean", s.op("Mul", x, x), [-1]), epsilon)))


@composite("com.microsoft.EmbedLayerNormalization")
def embed_layer_normalization(
    s: OpBuilder,
    input_ids: Operand,
    segment_ids: Operand | None,
    word_embedding: Operand,
    position_embedding: Operand,
    segment_embedding: Operand | None,
    gamma: Operand,
    beta: Operand,
    mask: Operand | None = None,
    position_ids: Operand | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Operand]:
    if s.rank(input_ids) != 2:
        raise ValueError("'input_ids' must have the shape [batch, sequence]")
    if (segment_ids is None) != (segment_embedding is None):
        raise ValueError("give both 'segment_ids' and 'segment_embedding', or neither")
    if mask_index_type not in (0, 1):
        raise ValueError("'mask_index_type' must be 0 or 1")
    batch, length = s.shape(input_ids)
    if position_ids is None and length > s.shape(position_embedding)[0]:
        raise ValueError(f"'position_embedding' has too few rows for a sequence of {length}")
    positions = s.op("Gather", position_embedding, position_ids or _positions(s, length))
    total = s.op("Add", s.op("Gather", word_embedding, input_ids), positions)
    if segment_ids:
        total = s.op("Add", total, s.op("Gather", segment_embedding, segment_ids))
    if mask:
        lengths = s.op("ReduceSum", s.cast(s.op("Equal", mask, 1), "int32"), [1], keepdims=0)
    else:
        lengths = s.op("Expand", np.int32(0), [batch])
    return [s.op("LayerNormalization", total, gamma, beta, epsilon=epsilon), lengths, total]


def _positions(s: OpBuilder, count: int, first: int = 0) -> Operand:
    return s.op("Range", np.int32(first), np.int32(first + count), np.int32(1))


@composite("com.microsoft.Attention", counts_as="Attention")
def attention(
    s: OpBuilder,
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
    width = s.shape(weights)[-1]
    sizes = list(qkv_hidden_sizes) or [width // 3] * 3
    if s.rank(weights) != 2 or len(sizes) != 3 or sum(sizes) != width:
        raise ValueError("the weights must be a matrix whose columns divide into query, key and value")
    projected = s.ops("Split", 3, _plus(s, s.op("MatMul", x, weights), bias), sizes, axis=-1)
    query, key, value = (_split_heads(s, part, num_heads) for part in projected)
    if past:
        if s.rank(past) != 5 or s.shape(past)[0] != 2:
            raise ValueError("'past' must have the shape [2, batch, heads, past sequence, head size]")
        key = s.op("Concat", s.op("Gather", past, np.int64(0)), key, axis=2)
        value = s.op("Concat", s.op("Gather", past, np.int64(1)), value, axis=2)
    scores = _masked(s, _plus(s, _scores(s, query, key, scale), attention_bias), mask, mask_filter_value)
    y = _attend(s, _causal(s, scores) if unidirectional else scores, value)
    if key.shape != value.shape:
        return [y]
    return [y, s.op("Concat", s.op("Unsqueeze", key, [0]), s.op("Unsqueeze", value, [0]), axis=0)]


@composite("com.microsoft.MultiHeadAttention", counts_as="Attention")
def multi_head_attention(
    s: OpBuilder,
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
        parts = (query, key, value)
        biases = s.ops("Split", 3, bias, [s.shape(part)[-1] for part in parts])
        query, key, value = (s.op("Add", part, addend) for part, addend in zip(parts, biases, strict=True))
    query = _split_heads(s, query, num_heads)
    if not s.rank(key) == s.rank(value) == 4:
        key, value = _split_heads(s, key, num_heads), _split_heads(s, value, num_heads)
    elif bias or past_key:
        raise ValueError("a key and a value that are already split into heads take no bias and no past")
    if unidirectional and s.shape(query)[2] != s.shape(key)[2]:
        raise ValueError("'unidirectional' is supported only for a query and a key of one length")
    if past_key:
        key, value = s.op("Concat", past_key, key, axis=2), s.op("Concat", past_value, value, axis=2)
    scores = _masked(s, _plus(s, _scores(s, query, key, scale), attention_bias), mask, mask_filter_value)
    y = _attend(s, _causal(s, scores) if unidirectional else scores, value)
    return [y, s.op("Identity", key), s.op("Identity", value)]


def _split_heads(s: OpBuilder, x: Operand, heads: int) -> Operand:
    if s.rank(x) != 3:
        raise ValueError("query, key and value must each have the shape [batch, sequence, hidden]")
    batch, length, hidden = s.shape(x)
    if not isinstance(heads, int) or heads < 1 or hidden % heads:
        raise ValueError(f"'num_heads' must divide the hidden size, {hidden}")
    return s.transpose(s.reshape(x, [batch, length, heads, hidden // heads]), 0, 2, 1, 3)


def _scores(s: OpBuilder, query: Operand, key: Operand, scale: float) -> Operand:
    scaled = s.op("Mul", query, float(scale) or 1 / math.sqrt(s.shape(query)[3]))
    return s.op("MatMul", scaled, s.transpose(key, 0, 1, 3, 2))


def _masked(s: OpBuilder, scores: Operand, mask: Operand | None, penalty: float) -> Operand:
    if mask is None:
        return scores
    batch, _, queries, keys = s.shape(scores)
    shape, mask = s.shape(mask), s.cast(mask, "int32")
    if shape in ((batch, keys), (batch, queries, keys)):
        visible = s.op("Greater", s.op("Unsqueeze", mask, [1, 2] if len(shape) == 2 else [1]), 0)
    elif shape in ((batch,), (2 * batch,)):
        # Where each sequence ends and then, optionally, where each starts.
        limits, positions = s.reshape(mask, [-1, 1, 1, 1]), _positions(s, keys)
        visible = s.op("Less", positions, s.op("Slice", limits, [0], [batch]))
        if shape != (batch,):
            started = s.op("GreaterOrEqual", positions, s.op("Slice", limits, [batch], [2 * batch]))
            visible = s.op("And", visible, started)
    else:
        forms = [[batch], [2 * batch], [batch, keys], [batch, queries, keys]]
        raise ValueError(f"a mask of the shape {list(shape)} is not supported, only {', '.join(map(str, forms))}")
    return s.op("Add", scores, s.op("Where", visible, np.array(0, scores.dtype), np.array(penalty, scores.dtype)))


def _causal(s: OpBuilder, scores: Operand) -> Operand:
    queries, keys = s.shape(scores)[2:]
    own = s.reshape(_positions(s, queries, first=keys - queries), [queries, 1])
    return s.op("Where", s.op("LessOrEqual", _positions(s, keys), own), scores, np.array(-np.inf, scores.dtype))


def _attend(s: OpBuilder, scores: Operand, value: Operand) -> Operand:
    context = s.op("MatMul", s.op("Softmax", scores), value)
    batch, heads, length, size = s.shape(context)
    return s.reshape(s.transpose(context, 0, 2, 1, 3), [batch, length, heads * size])

"""Generators for operators that only ONNX Runtime defines."""

import numpy as np

from tests.support.operator_cases import generates

MICROSOFT = "com.microsoft."


@generates("LayerNormalization SimplifiedLayerNormalization", 11, 14, 17)
def layer_normalization(d):
    x = d.tensor()
    axis = d.axis(x)
    weights = [d.floats(*x.shape[axis:]) for _ in range(1 if "Simplified" in d.op else d.number(1, 2))]
    return [x, *weights], {"axis": axis} | d.some(epsilon=0.1), d.number(1, 2 if "Simplified" in d.op else 3)


@generates("Affine ScaledTanh ParametricSoftplus Scale ImageScaler Crop", 7, 9)
def experimental(d):
    attributes = {
        "Scale": {"scale": 1.5},
        "ImageScaler": {"scale": 0.5, "bias": [1.0, 2.0]},
        "Crop": {"border": d.numbers(0, 2, 4)} | d.some(scale=d.numbers(1, 3, 2)),
    }
    return [d.floats(2, 2, 5, 6)], attributes.get(d.op, {"alpha": 0.7, "beta": -1.5})


@generates("DynamicSlice", 9)
def dynamic_slice(d):
    return [d.floats(4, 5, 6), d.ints(-3, 1, 2), d.ints(-1, 9, 2), d.pick(None, np.array([2, 0]))], {}


@generates("Upsample", 9)
def upsample(d):
    x = d.ints(0, 255, 1, 2, 3, 4, dtype="uint8")
    return [x, np.float32([1, 1, d.pick(1, 2), d.pick(1.5, 3)])], {"mode": "linear"}


@generates(f"{MICROSOFT}RotaryEmbedding", 21)
def rotary_embedding(d):
    width = d.pick(4, 8)
    x = d.pick(d.floats(2, 3, 16), d.floats(2, 2, 3, 8))
    ids = d.pick(d.ints(0, 2, 1), d.ints(0, 5, 2, 3))
    attributes = {"num_heads": 2, "rotary_embedding_dim": width} if width == 4 or d.flag() else {}
    return [x, ids, d.floats(6, width // 2), d.floats(6, width // 2)], attributes | d.some(interleaved=d.flag())


@generates(f"{MICROSOFT}GroupQueryAttention", 21)
def group_query_attention(d):
    length, past, heads = d.number(1, 3), d.pick(0, 3), d.number(1, 2)
    batch = 1 if past and length > 1 else 2
    parts = [d.floats(batch, length, 16 * count) for count in (4, heads, heads)]
    if d.flag():
        parts = [np.concatenate(parts, 2), None, None]
    caches = [d.floats(batch, heads, past, 16) for _ in range(2)]
    last = np.int32([past + length - 1, d.number(0, past) + length - 1][:batch])
    rotary = d.flag()
    inputs = [*parts, *caches, last, d.scalar(past + length, "int32"), *(d.floats(8, 8) for _ in range(2 * rotary))]
    attributes = d.some(scale=0.2, softcap=1.5, local_window_size=2, rotary_interleaved=d.flag())
    return inputs, attributes | {"num_heads": 4, "kv_num_heads": heads, "do_rotary": rotary}, 3


@generates(f"{MICROSOFT}DynamicQuantizeLSTM", 21)
def quantized_lstm(d):
    direction = d.pick("forward", "reverse", "bidirectional")
    count = 2 if direction == "bidirectional" else 1
    shape = d.pick((count,), (count, 12))
    matrices = [d.ints(-60, 60, count, rows, 12, dtype="int8") for rows in (4, 3)]
    parameters = [x for _ in range(2) for x in (abs(d.floats(*shape)) / 200, np.zeros(shape, np.int8))]
    states = [d.pick(None, d.floats(count, 2, 3)) for _ in range(2)]
    inputs = [d.floats(5, 2, 4), *matrices, d.floats(count, 24), None, *states, None, *parameters]
    return inputs, {"hidden_size": 3, "direction": direction}, 3


@generates(f"{MICROSOFT}QEmbedLayerNormalization", 21)
def quantized_embedding(d):
    ids = [d.ints(0, 1, 2, 3, dtype="int32") for _ in range(2)]
    stored = [d.ints(0, 255, *shape, dtype="uint8") for shape in ((5, 8), (4, 8), (2, 8), (8,), (8,))]
    scales = [abs(d.floats()) / 50 for _ in stored]
    zero_points = [d.ints(0, 255, dtype="uint8") for _ in stored]
    return [*ids, *stored, np.int32([[1, 1, 0], [1, 0, 0]]), *scales, *zero_points], {}, 2


@generates(f"{MICROSOFT}MatMulBnb4", 21)
def matmul_bnb4(d):
    inputs = [d.floats(2, 24), d.ints(0, 255, 36, dtype="uint8"), abs(d.floats(5))]
    return inputs, {"K": 24, "N": 3, "block_size": 16, "quant_type": d.flag()}


@generates(f"{MICROSOFT}GatherBlockQuantized", 21)
def gather_block_quantized(d):
    bits = d.pick(4, 8)
    zero_points = d.pick(None, d.ints(0, 255, 5, bits // 4, dtype="uint8"))
    inputs = [d.ints(0, 255, 5, 4 * bits, dtype="uint8"), d.ints(-5, 4, 2, 3), d.floats(5, 2), zero_points]
    return inputs, {"bits": bits, "block_size": 16}


@generates(f"{MICROSOFT}NhwcMaxPool", 21)
def nhwc_max_pool(d):
    attributes = {"kernel_shape": d.numbers(1, 3, 2)} | d.some(strides=[2, 2], ceil_mode=d.flag())
    return [d.ints(0, 255, 1, 5, 6, 3, dtype="uint8")], attributes


@generates(f"{MICROSOFT}QLinearConv", 21)
def channels_last_convolution(d):
    x, weights = d.ints(0, 255, 1, 4, 4, 4, dtype="uint8"), d.ints(0, 255, 3, 4, 2, 2, dtype="uint8")
    step, middle = np.float32(0.01), np.uint8(128)
    return [x, step, middle, weights, step, middle, step * 5, middle], {"channels_last": d.flag()}

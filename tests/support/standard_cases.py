"""Generators for the standard operators that run, wholly or in some forms, outside the tuned kernels."""

import numpy as np

from tests.support.operator_cases import generates


@generates("Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Mish NonZero Size Det", 9, 18, 22)
def unary(d):
    return [d.floats(*d.shape(0, 2), 3, 3).round(d.pick(0, 3))], {}


@generates("Celu Selu Shrink ThresholdedRelu Swish", 9, 12, 22, 24)
def activation(d):
    names = {"Selu": ("alpha", "gamma"), "Shrink": ("bias", "lambd")}.get(d.op, ("alpha",))
    return [d.tensor(0)], d.some(**{name: d.pick(0.25, 1.5) for name in names})


@generates("IsInf", 10, 20)
def is_inf(d):
    return [np.float32([np.inf, -np.inf, np.nan, 1])], d.some(detect_negative=d.flag(), detect_positive=d.flag())


@generates("BitShift BitwiseAnd BitwiseOr BitwiseXor BitwiseNot", 18)
def bitwise(d):
    dtype = d.pick("uint8", "uint32", "uint64")
    inputs = [d.ints(0, 255, 2, 3, dtype=dtype), d.ints(0, 7, 3, dtype=dtype)]
    attributes = {"direction": d.pick("LEFT", "RIGHT")} if d.op == "BitShift" else {}
    return inputs[: 1 if d.op == "BitwiseNot" else 2], attributes


@generates("Mod", 10, 13)
def mod(d):
    dtype = d.pick("int32", "int64", "float32")
    return [d.ints(-20, 20, 2, 4, dtype=dtype), np.array([3, -3, 7, -2], dtype)], {"fmod": d.flag()}


@generates("HannWindow HammingWindow BlackmanWindow", 17)
def window(d):
    return [d.scalar(d.number(2, 9))], d.some(periodic=d.flag(), output_datatype=d.pick(1, 11))


@generates("MelWeightMatrix", 17)
def mel(d):
    sizes = [d.scalar(x) for x in (d.number(2, 8), d.pick(16, 64, 400), 16000)]
    return [*sizes, d.scalar(d.pick(0, 125), "f"), d.scalar(d.pick(3800, 7600), "f")], {}


@generates("DFT", 17, 20)
def dft(d):
    x, length = d.floats(2, *d.numbers(3, 6, 2), d.number(1, 2)), d.pick(None, d.scalar(d.number(3, 8)))
    axis, attributes = d.pick(1, -2), d.some(inverse=d.flag(), onesided=d.flag())
    if attributes.get("inverse") and attributes.get("onesided"):
        # ONNX Runtime misreads a half spectrum whose number of bins does not fit the length.
        x, length = x[:, :3, :3], d.pick(None, d.scalar(4), d.scalar(5))
    if d.opset < 20:
        return [x, length], attributes | d.some(axis=axis)
    # ONNX Runtime crashes on an axis that is named "".
    return [x, length, d.scalar(axis)] if d.flag() else [x], attributes


@generates("STFT", 17)
def stft(d):
    size = d.number(2, 6)
    framing = d.pick([d.floats(size), None], [None, d.scalar(size)], [d.floats(size), d.scalar(size)])
    signal = d.floats(d.number(1, 2), d.number(8, 14), d.pick(1, 1, 2))
    sides = d.some(onesided=d.flag()) if signal.shape[2] == 1 else {"onesided": 0}
    return [signal, d.scalar(d.number(1, 4)), *framing], sides


@generates("CumSum CumProd", 11, 14, 26)
def cumulative(d):
    x = d.tensor()
    return [x, d.scalar(d.axis(x), d.pick("int32", "int64"))], d.some(exclusive=d.flag(), reverse=d.flag())


@generates("OneHot", 9, 11)
def one_hot(d):
    x = d.ints(-5 if d.opset > 9 else 0, 5, *d.shape(1, 3), dtype=d.pick("int64", "float32"))
    return [x, d.scalar(d.number(1, 4), d.pick("int64", "float32")), d.floats(2)], d.some(axis=d.axis(x))


@generates("Range", 11)
def range_(d):
    dtype = d.pick("int32", "int64", "float32")
    return [d.scalar(x, dtype) for x in (d.number(-5, 5), d.number(-9, 9), d.pick(1, 2.5, -1, -3))], {}


@generates("Trilu", 14)
def trilu(d):
    return [d.tensor(2), d.pick(None, d.scalar(d.number(-4, 4)))], d.some(upper=d.flag())


@generates("EyeLike", 9, 22)
def eye_like(d):
    return [d.tensor(2, 2)], d.some(k=d.number(-4, 4), dtype=d.pick(1, 7))


@generates("Shape", 15, 21)
def shape(d):
    return [d.tensor(0)], d.some(start=d.number(-5, 5), end=d.number(-5, 5))


@generates("TopK", 9, 10, 11)
def top_k(d):
    x = d.ints(-2, 2, *d.shape(), dtype=d.pick("float32", "int64"))
    axis = d.axis(x)
    k = d.number(1, x.shape[axis])
    if d.opset == 9:
        return [x], {"axis": axis, "k": k}, 2
    return [x, np.array([k])], {"axis": axis} | (d.some(largest=d.flag()) if d.opset > 10 else {}), 2


@generates("Unique", 11)
def unique(d):
    x = d.ints(0, 2, *d.shape(1, 3), dtype="float32")
    return [x], d.some(axis=d.axis(x), sorted=d.flag()), d.number(1, 4)


@generates("Compress", 9, 11)
def compress(d):
    x = d.tensor()
    return [x, d.ints(0, 1, d.number(1, 4), dtype="bool")], d.some(axis=d.axis(x))


@generates("Hardmax LpNormalization", 9, 11, 13, 22)
def along_an_axis(d):
    x = d.tensor(2).round()
    return [x], d.some(axis=d.axis(x)) | (d.some(p=d.number(1, 2)) if d.op == "LpNormalization" else {})


@generates("ReduceL1 ReduceLogSum ReduceLogSumExp", 11, 13, 18)
def reduction(d):
    x = abs(d.tensor()) * d.pick(1, 100)
    axes, attributes = [d.axis(x)], d.some(keepdims=d.flag())
    if d.opset < 18:
        return [x], attributes | d.some(axes=axes)
    return [x, d.pick(None, np.array(axes))], attributes | d.some(noop_with_empty_axes=d.flag())


@generates("GatherElements ScatterElements Scatter", 9, 11, 18)
def elements(d):
    x = d.tensor()
    axis = d.axis(x)
    order = d.floats(*x.shape).argsort(axis)[tuple(slice(d.number(1, size)) for size in x.shape)]
    indices = order - d.flag() * x.shape[axis]
    if d.op == "GatherElements":
        return [x, indices], {"axis": axis}
    reduces = {"reduction": d.pick("add", "mul", "max", "min")} if d.opset == 18 and d.flag() else {}
    return [x, indices // 2 if reduces else indices, d.floats(*indices.shape)], {"axis": axis} | reduces


@generates("GatherND", 12, 13)
def gather_nd(d):
    batch = d.shape(0, 2)
    x = d.floats(*batch, 3, 3, 2)
    return [x, d.ints(-2, 1, *batch, *d.shape(0, 2), d.number(1, 3))], {"batch_dims": len(batch)}


@generates("ReverseSequence", 10)
def reverse_sequence(d):
    x, time = d.tensor(2), d.flag()
    return [x, d.ints(0, x.shape[time], x.shape[1 - time])], {"time_axis": time, "batch_axis": 1 - time}


@generates("Einsum", 12)
def einsum(d):
    equation = d.pick("ij,jk->ik", "ij,jk", "ji,ij", "...j,jk->...k", "ii,ij->j", "i j, k j -> k i", "Ba,aA", "ij,ij->")
    return [d.floats(3, 3), d.floats(3, 3)], {"equation": equation}


@generates("CenterCropPad", 18)
def center_crop_pad(d):
    x = d.tensor(2)
    return [x, d.ints(1, 6, 1)], {"axes": [d.axis(x)]}


@generates("TensorScatter", 24)
def tensor_scatter(d):
    mode = d.pick("linear", "circular")
    starts = d.ints(0, 3 if mode == "linear" else 9, 3)
    return [d.floats(3, 2, 5, 2), d.floats(3, 2, 2, 2), d.pick(None, starts)], {"mode": mode}


@generates("MeanVarianceNormalization", 7, 9, 13)
def mean_variance(d):
    old = d.some(across_channels=d.flag(), normalize_variance=d.flag())
    return [d.floats(2, 3, 2, 4)], old if d.opset < 9 else d.some(axes=d.pick([1], [0, 3], [-1, 2]))


@generates("GroupNormalization", 18, 21)
def group_normalization(d):
    groups = d.pick(1, 2, 4)
    size = groups if d.opset < 21 else 4
    inputs = [d.floats(2, 4, 3, *d.shape(0, 2)), d.floats(size), d.floats(size)]
    return inputs, {"num_groups": groups} | d.some(epsilon=0.1)


@generates("RMSNormalization", 23)
def rms_normalization(d):
    x = d.tensor()
    axis = d.axis(x)
    return [x, d.floats(*x.shape[axis:])], {"axis": axis} | d.some(epsilon=0.1)


@generates("GlobalLpPool", 7, 21)
def global_lp_pool(d):
    return [d.tensor(3, 5)], d.some(p=d.number(1, 3))


@generates("MaxPool AveragePool LpPool", 10, 12, 18, 19, 22)
def pool(d):
    rank = d.number(1, 3)
    kernel = d.numbers(1, 3, rank)
    attributes = {"kernel_shape": kernel} | d.some(strides=d.numbers(1, 3, rank), ceil_mode=d.flag())
    if d.number(0, 3):
        attributes |= d.some(pads=[d.number(0, size - 1) for size in kernel * 2], dilations=d.numbers(1, 2, rank))
    else:
        attributes |= {"auto_pad": d.pick("VALID", "SAME_UPPER", "SAME_LOWER"), "strides": [min(kernel)] * rank}
    own = {"MaxPool": "storage_order", "AveragePool": "count_include_pad", "LpPool": "p"}[d.op]
    attributes |= d.some(**{own: d.flag() + (own == "p")})
    x = d.floats(2, 2, *d.numbers(5, 7, rank)).round()
    return [x], attributes, d.number(1, 2) if d.op == "MaxPool" else 1


@generates("MaxUnpool", 9, 11, 22)
def max_unpool(d):
    indices = d.rng.permutation(32)[:8].reshape(1, 2, 2, 2)
    size = d.pick(None, np.array([1, 2, d.number(4, 5), 5]))
    return [d.floats(1, 2, 2, 2), indices, size], {"kernel_shape": [2, 2], "strides": [2, 2]}


@generates("Col2Im", 18)
def col2im(d):
    block, strides, dilations, pads = (d.ints(1, 2, count) for count in (2, 2, 2, 4))
    image = d.ints(3, 5, 2)
    blocks = (image + pads[:2] + pads[2:] - dilations * (block - 1) - 1) // strides + 1
    attributes = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist()}
    return [d.floats(2, 2 * block.prod(), blocks.prod()), image, block], attributes


@generates("DeformConv", 19, 22)
def deform_conv(d):
    group, offset_group, stride, pad = d.numbers(1, 2, 4)
    side = (2 + 2 * pad) // stride + 1
    offsets, mask = (d.floats(1, count * offset_group, side, side) for count in (8, 4))
    inputs = [d.floats(1, 2, 4, 4), d.floats(2, 2 // group, 2, 2), offsets, d.floats(2), d.pick(None, mask)]
    return inputs, {"group": group, "offset_group": offset_group, "strides": [stride] * 2, "pads": [pad] * 4}


@generates("AffineGrid", 20)
def affine_grid(d):
    rank = d.number(2, 3)
    return [d.floats(2, rank, rank + 1), np.array([2, 1, *d.numbers(2, 4, rank)])], d.some(align_corners=d.flag())


@generates("GridSample", 16, 20, 22)
def grid_sample(d):
    rank = d.pick(2, 2, 3)
    mode = d.pick("nearest", *(("bilinear", "bicubic") if d.opset < 20 else ("linear", "cubic")))
    attributes = d.some(mode=mode, padding_mode=d.pick("zeros", "border", "reflection"), align_corners=d.flag())
    return [d.floats(1, 2, *d.numbers(2, 4, rank)), d.floats(1, *[2] * rank, rank)], attributes


@generates("RoiAlign", 10, 16, 22)
def roi_align(d):
    corners = np.sort(abs(d.floats(3, 2, 2)) * 4, 1).reshape(3, 4)
    attributes = d.some(mode=d.pick("avg", "max"), output_height=2, sampling_ratio=d.number(0, 2), spatial_scale=0.5)
    if d.opset > 10:
        attributes |= d.some(coordinate_transformation_mode=d.pick("half_pixel", "output_half_pixel"))
    return [d.floats(2, 2, 5, 6), corners, d.ints(0, 1, 3)], attributes


@generates("MaxRoiPool", 7, 21)
def max_roi_pool(d):
    regions = np.hstack([d.ints(0, 1, 3, 1), np.sort(d.ints(0, 8, 3, 2, 2), 1).reshape(3, 4)]).astype("f")
    return [d.floats(2, 2, 5, 6), regions], {"pooled_shape": d.numbers(1, 3, 2)} | d.some(spatial_scale=0.5)


@generates("NonMaxSuppression", 10, 11)
def suppression(d):
    limits = [d.scalar(d.number(0, 4)), d.scalar(d.pick(0, 0.2, 0.6), "f"), d.scalar(d.pick(-1, 0.5), "f")]
    inputs = [abs(d.floats(2, 6, 4)), d.floats(2, 2, 6), *limits[: d.number(0, 3)]]
    return inputs, d.some(center_point_box=d.flag())


@generates("Resize", 11, 13, 18, 19)
def resize(d):
    transform = d.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "tf_crop_and_resize")
    mode = d.pick("nearest", "linear", "cubic")
    attributes = {"mode": mode, "coordinate_transformation_mode": transform}
    if mode == "cubic":
        attributes |= d.some(exclude_outside=d.flag(), cubic_coeff_a=-0.5)
    x = d.ints(0, 255, 1, 2, *d.numbers(3, 6, 2), dtype=d.pick("float32", "float32", "uint8"))
    if d.opset >= 18 and mode != "nearest" and x.dtype.kind == "f":
        attributes |= d.some(antialias=d.flag())
    region = np.float32([0, 0, 0.11, 0.23, 1, 1, 0.873, 1.217] if transform == "tf_crop_and_resize" else [])
    if d.flag():
        return [x, region, np.float32([1, 1, d.pick(0.5, 0.7, 2), d.pick(0.6, 1.5, 3)])], attributes
    # ONNX Runtime does not crop an axis that keeps its size.
    sizes = [size + d.pick(-2, -1, 1, 4) for size in x.shape[2:]]
    return [x, region, np.float32([]), np.array([1, 2, *sizes])], attributes


@generates("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", 12, 13, 22)
def loss(d):
    rest = d.shape(0, 2)
    inputs = [d.floats(5, 3, *rest), d.ints(0, 2, 5, *rest), d.pick(None, abs(d.floats(3)))]
    return inputs, d.some(reduction=d.pick("none", "sum", "mean"), ignore_index=d.pick(-1, 1))


@generates("RotaryEmbedding", 23)
def rotary_embedding(d):
    rotated, ids = d.pick(4, 8), d.pick(None, d.ints(0, 4, 2, 3))
    caches = [d.floats(*((2, 3) if ids is None else (5,)), rotated // 2) for _ in range(2)]
    x = d.pick(d.floats(2, 3, 16), d.floats(2, 2, 3, 8))
    return [x, *caches, ids], {"num_heads": 2, "rotary_embedding_dim": rotated % 8, "interleaved": d.flag()}


@generates("Attention", 23, 24)
def attention(d):
    heads, queries, past = d.number(1, 2), d.number(1, 3), d.pick(0, 2)
    keys = queries if past else d.number(1, 3)
    inputs = [d.floats(2, 2, queries, 4), d.floats(2, heads, keys, 4), d.floats(2, heads, keys, 4)]
    attributes = d.some(is_causal=d.flag(), scale=0.3, softcap=d.pick(0.0, 1.5))
    if d.flag():
        inputs = [x.swapaxes(1, 2).reshape(2, x.shape[2], -1) for x in inputs]
        attributes |= {"q_num_heads": 2, "kv_num_heads": heads}
    mask = d.floats(*d.pick((), (2, 1), (2, 2)), queries, keys + past)
    inputs.append(d.pick(None, mask, mask >= np.minimum(mask[..., :1], 0)))
    return inputs + [d.floats(2, heads, past, 4) for _ in range(past)], attributes, 1 + past


@generates("QLinearMatMul", 10, 21)
def quantized_product(d):
    a, b = d.ints(0, 255, *d.shape(0, 2), 3, 4, dtype="uint8"), d.ints(0, 255, 4, 2, dtype="uint8")
    columns = d.pick((), (2,))
    of_a, of_b = (np.float32(0.01), np.uint8(120)), (abs(d.floats(*columns)) / 50, np.full(columns, 128, np.uint8))
    return [a, *of_a, b, *of_b, np.float32(0.05), np.uint8(100)], {}


@generates("QLinearConv", 10)
def quantized_convolution(d):
    group, filters = d.number(1, 2), d.pick((), (4,))
    x, weights = d.ints(0, 255, 1, 2, 5, 5, dtype="uint8"), d.ints(0, 255, 4, 2 // group, 2, 2, dtype="uint8")
    of_weights = abs(d.floats(*filters)) / 50, np.full(filters, 128, np.uint8)
    inputs = [x, np.float32(0.01), np.uint8(120), weights, *of_weights, np.float32(0.05), np.uint8(100)]
    attributes = d.some(strides=d.numbers(1, 2, 2), pads=d.numbers(0, 1, 4), dilations=d.numbers(1, 2, 2))
    return [*inputs, d.pick(None, d.ints(-999, 999, 4, dtype="int32"))], attributes | {"group": group}


@generates("TfIdfVectorizer", 9)
def tf_idf(d):
    pool = {"pool_int64s": [0, 1, 2, 0, 1, 1, 2], "ngram_counts": [0, 3], "ngram_indexes": [0, 1, 2, 3, 4]}
    lengths = {"min_gram_length": d.number(1, 2), "max_gram_length": 2, "max_skip_count": d.number(0, 2)}
    weighting = {"mode": d.pick("TF", "IDF", "TFIDF")} | d.some(weights=d.floats(5).tolist())
    return [d.ints(0, 3, *d.shape(0, 1), 7)], pool | lengths | weighting


@generates("BitCast", 26)
def bit_cast(d):
    return [d.tensor()], {"to": d.pick(6, 12)}

"""Arm NN's layers as JSON graphs, against their formulas written out as loops."""

import itertools
import math

import numpy as np
import pytest

from app.errors import InvalidGraph
from tests.support.documents import F16, F32, Q8, constant, graph, resolved, run, tensor

TYPES = {"float32": F32, "float16": F16, "int64": "TENSOR_INT64"}


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def layer(op, x, *constants, outputs="y", layout="NCHW", **attributes):
    operands = {"x": tensor(*x.shape, type=TYPES[x.dtype.name])}
    names = ["" if value is None else f"c{index}" for index, value in enumerate(constants)]
    for name, value in zip(names, constants, strict=True):
        if name:
            operands[name] = constant(value, TYPES[np.asarray(value).dtype.name])
    document = graph([(outputs, op, ",".join(["x", *names]), attributes)], **operands)
    document["operations"][0]["layout"] = layout
    results = list(run(document, x=x).values())
    return results if "," in outputs else results[0]


def close(got, expected):
    assert got.shape == np.shape(expected)
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def each(shape, formula):
    return np.reshape([formula(*index) for index in np.ndindex(*shape)], shape)


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


IMAGE = floats(2, 3, 5, 6)


@pytest.mark.parametrize(
    ("op", "bounds", "attributes", "formula"),
    [
        ("Sigmoid", [], {}, sigmoid),
        ("muster.ScaledTanh", [], {"alpha": 2, "beta": 0.5}, lambda x: 2 * math.tanh(x / 2)),
        ("muster.Linear", [], {"alpha": 3, "beta": -1}, lambda x: 3 * x - 1),
        ("Relu", [], {}, lambda x: max(x, 0)),
        ("Clip", [-1, 2], {}, lambda x: min(2, max(-1, x))),
        ("Softplus", [], {}, lambda x: math.log(1 + math.exp(x))),
        ("LeakyRelu", [], {"alpha": 0.1}, lambda x: x if x > 0 else x / 10),
        ("Abs", [], {}, abs),
        ("Sqrt", [], {}, math.sqrt),
        ("muster.Square", [], {}, lambda x: x * x),
        ("Elu", [], {"alpha": 2}, lambda x: x if x >= 0 else 2 * (math.exp(x) - 1)),
        ("HardSwish", [], {}, lambda x: x * min(max(x + 3, 0), 6) / 6),
        ("Floor", [], {}, math.floor),
    ],
)
def test_activations_and_floor(op, bounds, attributes, formula):
    values = [0, 0.5, 4] if op == "Sqrt" else [-4, -1.5, 0, 0.5, 4]
    close(layer(op, np.float32(values), *map(np.float32, bounds), **attributes), list(map(formula, values)))


@pytest.mark.parametrize(
    ("op", "constants", "attributes", "expected"),
    [
        ("Add", [np.float32([[1, 2]])], {}, [[2, 4], [4, 6]]),
        ("Sub", [np.float32([[1], [2]])], {}, [[0, 1], [1, 2]]),
        ("Mul", [np.float32([[2]])], {}, [[2, 4], [6, 8]]),
        ("Div", [np.float32([[1, 2]])], {}, [[1, 1], [3, 2]]),
        ("Reshape", [[4]], {}, [1, 2, 3, 4]),
        ("ReduceMean", [[1]], {"keepdims": 0}, [1.5, 3.5]),
        ("ReduceMean", [], {"keepdims": 1}, [[2.5]]),
        ("Pad", [[1, 0, 0, 1]], {}, [[0, 0, 0], [1, 2, 0], [3, 4, 0]]),
        ("muster.Softmax", [], {"beta": math.log(3)}, [[0.25, 0.75]] * 2),
        ("muster.Softmax", [], {}, [[sigmoid(-1), sigmoid(1)]] * 2),
        ("muster.FullyConnected", [np.float32([[1], [0], [2], [1]]), np.float32([5])], {}, [[16]]),
        ("muster.FullyConnected", [np.float32([[1, 10]])], {"transpose_weights": True}, [[21], [43]]),
    ],
)
def test_layers_on_a_small_matrix(op, constants, attributes, expected):
    close(layer(op, np.float32([[1, 2], [3, 4]]), *constants, **attributes), expected)


def test_permute_is_transpose_with_the_inverse_mapping():
    close(layer("Transpose", IMAGE, perm=[0, 3, 1, 2]), np.moveaxis(IMAGE, [0, 1, 2, 3], [0, 2, 3, 1]))


def test_batch_normalization():
    gamma, beta, mean, variance = np.abs(floats(4, 3))
    expected = each(
        IMAGE.shape, lambda n, c, h, w: gamma[c] * (IMAGE[n, c, h, w] - mean[c]) / (variance[c] + 1e-4) ** 0.5 + beta[c]
    )
    close(layer("BatchNormalization", IMAGE, gamma, beta, mean, variance, epsilon=1e-4), expected)


def test_convolution():
    weights, bias, padded = floats(4, 3, 2, 2), floats(4), np.pad(IMAGE, [(0, 0), (0, 0), (1, 0), (0, 1)])
    expected = each(
        (2, 4, 3, 6), lambda n, o, h, w: (padded[n, :, 2 * h : 2 * h + 2, w : w + 2] * weights[o]).sum() + bias[o]
    )
    close(layer("Conv", IMAGE, weights, bias, pads=[1, 0, 0, 1], strides=[2, 1]), expected)


def test_depthwise_convolution():
    weights = floats(2, 3, 2, 2)
    expected = each(
        (2, 6, 4, 5), lambda n, o, h, w: (IMAGE[n, o // 2, h : h + 2, w : w + 2] * weights[o % 2, o // 2]).sum()
    )
    close(layer("Conv", IMAGE, weights.swapaxes(0, 1).reshape(6, 1, 2, 2), group=3), expected)


def test_resize_bilinear():
    x, attributes = np.float32([[[[0, 2], [4, 6]]]]), {"coordinate_transformation_mode": "asymmetric"}
    expected = [[[[0, 1, 2, 2], [2, 3, 4, 4], [4, 5, 6, 6], [4, 5, 6, 6]]]]
    close(layer("Resize", x, None, None, [1, 1, 4, 4], mode="linear", **attributes), expected)


@pytest.mark.parametrize(("channel_type", "size"), list(itertools.product(["across", "within"], [1, 2, 3, 99])))
def test_normalization(channel_type, size):
    def near(index):
        return slice(max(index - size // 2, 0), index + size // 2 + 1)

    def formula(n, c, h, w):
        window = IMAGE[n, near(c), h, w] if channel_type == "across" else IMAGE[n, c, near(h), near(w)]
        return IMAGE[n, c, h, w] / (2 + 0.5 * (window**2).sum()) ** 0.75

    got = layer("muster.Normalization", IMAGE, channel_type=channel_type, size=size, alpha=0.5, beta=0.75, k=2)
    close(got, each(IMAGE.shape, formula))


@pytest.mark.parametrize("channel_type", ["across", "within"])
def test_local_contrast_is_local_brightness_of_the_difference_from_the_local_mean(channel_type):
    def centred(n, c, h, w):
        channels, rows, columns = (slice(max(at - 1, 0), at + 2) for at in (c, h, w))
        window = IMAGE[n, channels, h, w] if channel_type == "across" else IMAGE[n, c, rows, columns]
        return IMAGE[n, c, h, w] - window.mean()

    attributes = {"channel_type": channel_type, "size": 3, "alpha": 0.5, "beta": 0.5}
    expected = layer("muster.Normalization", np.float32(each(IMAGE.shape, centred)), **attributes)
    close(layer("muster.Normalization", IMAGE, method="contrast", **attributes), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_l2_normalization_with_channels_last(dtype):
    got = layer("muster.L2Normalization", dtype([[[[300, 400], [0, 0]]]]), layout="NHWC")
    np.testing.assert_allclose(got, dtype([[[[0.6, 0.8], [0, 0]]]]), rtol=1e-6, strict=True)


@pytest.mark.parametrize("pool_type", ["max", "average", "l2"])
@pytest.mark.parametrize("count_include_pad", [0, 1])
@pytest.mark.parametrize(
    ("kernel", "stride", "before", "after", "ceil_mode", "sizes"),
    [(2, 2, 0, 0, 0, (2, 3)), (3, 2, 1, 1, 1, (3, 4)), (2, 2, 1, 1, 1, (3, 4)), (2, 1, 3, 4, 0, (10, 11))],
)
def test_pooling(pool_type, count_include_pad, kernel, stride, before, after, ceil_mode, sizes):
    def formula(n, c, *at):
        spans = [range(i * stride - before, i * stride - before + kernel) for i in at]
        cells = [(h, w) for h, w in itertools.product(*spans) if h < 5 + after and w < 6 + after]
        real = [IMAGE[n, c, h, w] for h, w in cells if 0 <= h < 5 and 0 <= w < 6]
        count = len(cells if count_include_pad else real)
        if pool_type == "max" or not real:
            return max(real, default=0)
        return sum(real) / count if pool_type == "average" else math.sqrt(sum(x * x for x in real) / count)

    window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [before, before, after, after]}
    modes = {"pool_type": pool_type, "ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    close(layer("muster.Pooling2d", IMAGE, **window, **modes), each((2, 3, *sizes), formula))


def test_global_pooling_with_channels_last():
    got = layer("muster.Pooling2d", IMAGE, layout="NHWC", pool_type="average", strides=[0, 0])
    close(got, IMAGE.mean(axis=(1, 2), keepdims=True))


def test_splitter_allows_overlaps_and_gaps():
    x = floats(3, 4)
    first, second = layer("muster.Splitter", x, outputs="a,b", origins=[[0, 0], [1, 1]], sizes=[[2, 2], [2, 3]])
    close(first, x[:2, :2])
    close(second, x[1:, 1:])


def test_merger_places_views_that_no_concatenation_could():
    x = floats(3, 3)
    parts = x[:1, :2], x[:2, 2:], x[2:, 1:], x[1:, :1], x[1:2, 1:2]
    close(layer("muster.Merger", *parts, origins=[[0, 0], [0, 2], [2, 1], [1, 0], [1, 1]]), x)


def test_fake_quantization_gives_codes():
    close(layer("muster.FakeQuantization", np.float32([[0, 1, -10, 10]])), [[127, 148, 0, 255]])
    close(layer("muster.FakeQuantization", np.float32([[2.5, -2.5]]), min=-10, max=245), [[13, 7]])


def test_conversions_send_ties_away_from_zero():
    step = 2.0**-10
    x = [1 + step / 2, -1 - step / 2, 1 + 1.5 * step, 1 + step / 2 - 2**-23, 2**-25, 65519, 65520, -math.inf, math.nan]
    expected = np.float16([1 + step, -1 - step, 1 + 2 * step, 1, 2**-24, 65504, math.inf, -math.inf, math.nan])
    np.testing.assert_array_equal(layer("muster.ConvertFp32ToFp16", np.float32(x)), expected, strict=True)
    np.testing.assert_array_equal(layer("muster.ConvertFp16ToFp32", expected), np.float32(expected), strict=True)


def test_a_constant_is_converted_by_the_same_rule():
    document = graph("h=muster.ConvertFp32ToFp16(c) y=Add(x,h)", shape=(1,), type=F16, c=constant([2049]))
    assert run(document, x=np.float16([0]))["y"].tolist() == [2050]


def test_quantized_fully_connected():
    document = graph(
        "y=muster.FullyConnected(x,w,b)",
        x=tensor(1, 1, 2, type=Q8, scale=0.5, zeroPoint=10),
        w=constant([[5, 0], [8, 255]], Q8, scale=0.25, zeroPoint=4),
        b=constant([4, 800], "TENSOR_INT32", scale=0.125),
        y=tensor(1, 2, type=Q8, scale=0.5, zeroPoint=3),
    )
    # The first is 2 x 0.25 + 3 x 1 + 0.5 = 4, and the second saturates.
    assert run(document, x=np.uint8([[[14, 16]]]))["y"].tolist() == [[11, 255]]


def test_quantized_pooling_keeps_the_scale_of_its_input():
    operation = ("y", "muster.Pooling2d", "x", {"pool_type": "l2", "strides": [0, 0]})
    document = graph([operation], x=tensor(1, 1, 1, 2, type=Q8, scale=0.5, zeroPoint=10))
    assert run(document, x=np.uint8([[[[9, 17]]]]))["y"].tolist() == [[[[15]]]]


LSTM_ACTIVATIONS = {0: float, 1: lambda x: max(x, 0), 3: lambda x: min(max(x, 0), 6), 4: math.tanh, 6: sigmoid}


def lstm_inputs(cifg=False, peephole=False, projection=False):
    width = 2 if projection else 4
    shapes = {"x": (2, 3)} | {f"W{g}": (4, 3) for g in "ifco"} | {f"R{g}": (4, width) for g in "ifco"}
    shapes |= {f"p{g}": (4,) for g in "ifo"} | {f"b{g}": (4,) for g in "ifco"}
    shapes |= {"P": (width, 4), "Pb": (width,), "h": (2, width), "c": (2, 4)}
    absent = cifg * ["Wi", "Ri", "pi", "bi"] + (not peephole) * ["pi", "pf", "po"] + (not projection) * ["P", "Pb"]
    return {k: None if k in absent else 2 * floats(*shape, seed=i) for i, (k, shape) in enumerate(shapes.items())}


@pytest.mark.parametrize(("activation", "clip"), [(0, 0), (1, 0.5), (3, 0), (4, 0.5), (6, 0)])
@pytest.mark.parametrize(("cifg", "peephole", "projection"), list(itertools.product([False, True], repeat=3)))
def test_lstm(cifg, peephole, projection, activation, clip):
    t, g = lstm_inputs(cifg, peephole, projection), LSTM_ACTIVATIONS[activation]

    def total(gate, n, j, cell):
        peek = t[f"p{gate}"][j] * cell[n, j] if peephole and gate != "c" else 0
        return float(t[f"W{gate}"][j] @ t["x"][n] + t[f"R{gate}"][j] @ t["h"][n] + t[f"b{gate}"][j] + peek)

    def new_cell(n, j):
        forget = sigmoid(total("f", n, j, t["c"]))
        admit = 1 - forget if cifg else sigmoid(total("i", n, j, t["c"]))
        return forget * t["c"][n, j] + admit * g(total("c", n, j, t["c"]))

    limit = clip or math.inf
    cell = each((2, 4), new_cell).clip(-limit, limit)
    output = each((2, 4), lambda n, j: sigmoid(total("o", n, j, cell)) * g(cell[n, j]))
    if projection:
        output = (output @ t["P"].T + t["Pb"]).clip(-3 * limit, 3 * limit)
    attributes = {"activation": activation, "cell_clip": clip, "projection_clip": 3 * clip}
    scratch, *results = layer("muster.Lstm", *t.values(), outputs="scratch,h,c,y", **attributes)
    assert scratch.shape == (2, 12 if cifg else 16)
    for got, expected in zip(results, [output, cell, output], strict=True):
        close(got, expected)


@pytest.mark.parametrize(
    ("changes", "attributes", "cause"),
    [
        ({}, {"activation": 2}, "'activation' must be"),
        ({}, {"cell_clip": -1}, "for no clipping"),
        ({"Ri": None}, {}, "'recurrent_to_input' must be given"),
        ({"Wf": None}, {}, "'input_to_forget' is required"),
        ({"bo": floats(1)}, {}, r"'output_bias' must be given with the shape \[4\]"),
        ({"pf": floats(4)}, {}, "every gate or for none"),
        ({"Pb": floats(4)}, {}, "without 'projection'"),
    ],
)
def test_lstm_refusals(changes, attributes, cause):
    with pytest.raises(InvalidGraph, match=cause):
        layer("muster.Lstm", *(lstm_inputs() | changes).values(), **attributes)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("Merger", "a,b", {"origins": [[0, 0, 0, 0], [0, 0, 1, 0]]}, "views 0 and 1 overlap"),
        ("Merger", "a,b", {"origins": [[0, 0, 0, 0], [0, 0, 3, 0]]}, "leave a gap"),
        ("Merger", "a,b", {"origins": [[0, 0, 0, 0]]}, "one origin for each input"),
        ("Splitter", "a", {"origins": [[0, 0, 1, 0]], "sizes": [[1, 1, 2, 2]]}, "outside the input"),
        ("Pooling2d", "a", {"pool_type": "min"}, "'pool_type'"),
        ("Pooling2d", "a", {"kernel_shape": [3, 3]}, "must fit"),
        ("Pooling2d", "a", {"kernel_shape": [1, 1], "strides": [0, 1]}, "both be 0"),
        ("Normalization", "a", {"size": 3, "channel_type": "both"}, "'channel_type'"),
        ("Normalization", "a", {"size": 0}, "'size'"),
        ("FakeQuantization", "a", {"min": 1, "max": 1}, "below 'max'"),
        ("FullyConnected", "a,b", {}, "rank 2"),
        ("ConvertFp16ToFp32", "a", {}, "must be float16"),
        ("Linear", "a", {"alpha": "two"}, "must be a number"),
    ],
)
def test_refusals(op, inputs, attributes, cause):
    with pytest.raises(InvalidGraph, match=cause):
        resolved(graph([("y", f"muster.{op}", inputs, attributes)], shape=(1, 1, 2, 2)))

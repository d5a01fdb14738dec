"""Generators for the forms of an operator that its tuned kernel leaves to reference code."""

import numpy as np

from tests.support.operator_cases import generates


def whole_or_real(d, *shape):
    return d.ints(-9, 9, *shape, dtype=d.pick("int32", "int64", "float32", "float64"))


@generates("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL2 ReduceSumSquare", 11, 13, 18, 20)
def reduction(d):
    x, attributes = whole_or_real(d, *d.shape(0, 2)), d.some(keepdims=d.flag())
    axes = [d.axis(x)] if x.ndim and d.flag() else []
    if d.opset < (13 if d.op == "ReduceSum" else 18):
        return [x], attributes | ({"axes": axes} if axes else {})
    return [x, np.array(axes, np.int64)], attributes | d.some(noop_with_empty_axes=d.flag())


@generates("ArgMax ArgMin", 12, 13)
def position_of_extreme(d):
    x = d.tensor().round()
    return [x], {"select_last_index": 1} | d.some(axis=d.axis(x), keepdims=d.flag())


@generates("Pow", 12, 15)
def integer_power(d):
    base = d.ints(1, 5, 2, 3, dtype=d.pick("int32", "int64"))
    return [base, d.pick(d.ints(-2, 4, 3), d.ints(-2, 4, 3, dtype="int32"), d.floats(3) * 2)], {}


@generates("Erf Gelu", 20)
def error_function(d):
    return [d.tensor(0).astype(d.pick("float16", "float64"))], {}


@generates("ScatterND", 11, 16, 18)
def scatter_nd(d):
    x, depth = d.floats(3, 3, 2), d.number(1, 3)
    reduces = d.some(reduction=d.pick("add", "mul", "max", "min")) if d.opset > 11 else {}
    # Without a reduction, a place that is written twice has no defined value.
    batch = d.shape(0, 2) if reduces else [1]
    return [x, d.ints(-2, 1, *batch, depth), d.floats(*batch, *x.shape[depth:])], reduces


@generates("QuantizeLinear DequantizeLinear", 21, 23)
def blocked(d):
    shape, axis, block = d.numbers(3, 7, d.number(1, 3)), d.pick(0, -1), d.number(2, 3)
    blocks = list(shape)
    blocks[axis] = -(-shape[axis] // block)
    dtype = d.pick("int8", "uint8", "int16")
    x = d.floats(*shape) * 9 if d.op == "QuantizeLinear" else d.ints(0, 99, *shape, dtype=dtype)
    zero_points = d.pick(None, d.ints(0, 9, *blocks, dtype=dtype))
    return [x, abs(d.floats(*blocks)) + 0.1, zero_points], {"axis": axis, "block_size": block}


@generates("BatchNormalization", 14, 15)
def training_normalization(d):
    inputs = [d.floats(4, 3, *d.shape(0, 2)), d.floats(3), d.floats(3), d.floats(3), abs(d.floats(3))]
    return inputs, {"training_mode": 1} | d.some(momentum=0.7, epsilon=0.1), 3

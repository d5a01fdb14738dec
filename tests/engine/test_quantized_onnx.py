"""Quantized ONNX in its three forms (QDQ, QOperator and dynamic), with ONNX Runtime as the oracle."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper
from onnxruntime import quantization

from app.graph.resolve import resolve
from app.graph.types import OperandType
from tests.support.documents import onnx_model, resolved, run

Q, DQ, MS = "QuantizeLinear", "DequantizeLinear", "com.microsoft."
PARAMETERS = {"s": np.float32(0.05), "t": np.float32(0.11), "z": np.uint8(121), "o": np.uint8(7)}


def node(op, inputs, outputs, **attributes):
    domain, _, name = op.rpartition(".")
    return helper.make_node(name, inputs.split(","), outputs.split(","), domain=domain, **attributes)


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def codes(*shape, dtype=np.uint8):
    # Seven bits, as ONNX Runtime's products of wider weights saturate on some processors.
    return np.random.default_rng(shape).integers(0, 64, shape).astype(dtype)


def check(model, inputs, tolerance=0.0):
    """Compares with ONNX Runtime, and returns the operators that are left to place."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    expected = ort.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    for ours, theirs in zip(run(model, **inputs).values(), expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), atol=tolerance, rtol=1e-6)
    graph = resolved(model)
    assert [(x.op, x.inputs) for x in resolve(graph).operations] == [(x.op, x.inputs) for x in graph.operations]
    return [x.op for x in graph.operations]


@pytest.fixture
def network(tmp_path):
    inputs = {"x": floats(1, 3, 8, 8)}
    nodes = [
        node("Conv", "x,w,b", "c", pads=[1] * 4),
        node("Relu", "c", "r"),
        node("MaxPool", "r", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("Sigmoid", "p", "g"),
        node("Mul", "p,g", "m"),
        node("Reshape", "m,flat", "f"),
        node("MatMul", "f,v", "y"),
    ]
    weights = {"w": floats(4, 3, 3, 3) / 4, "b": floats(4), "v": floats(64, 5) / 16, "flat": np.array([1, 64])}
    model = onnx_model(nodes, inputs, [], weights, opset=17)
    model.graph.output.append(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 5]))
    onnx.save(model, tmp_path / "float.onnx")
    return tmp_path / "float.onnx", tmp_path / "quantized.onnx", inputs


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self._batches = iter([inputs])

    def get_next(self):
        return next(self._batches, None)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator])
def test_statically_quantized_models_become_operations_on_quantized_operands(network, form, per_channel):
    source, target, inputs = network
    options = {"activation_type": quantization.QuantType.QUInt8, "per_channel": per_channel, "reduce_range": True}
    quantization.quantize_static(source, target, Calibration(inputs), form, **options)
    model = onnx.load(target)
    assert check(model, inputs, 0.03) == [Q, "Conv", "MaxPool", "Sigmoid", "Mul", "Reshape", "MatMul", DQ]
    graph = resolved(model)
    weights = OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL if per_channel else OperandType.TENSOR_QUANT8_ASYMM_SIGNED
    types = [graph.operands[name].type for name in graph.operations[1].inputs]
    assert types == [OperandType.TENSOR_QUANT8_ASYMM, weights, OperandType.TENSOR_INT32]
    assert all(graph.operands[x.outputs[0]].quantization.rounding == "even" for x in graph.operations[:-1])


def test_dynamically_quantized_model(network):
    source, target, inputs = network
    quantization.quantize_dynamic(source, target, op_types_to_quantize=["MatMul"], reduce_range=True)
    assert "DynamicQuantizeLinear" in check(onnx.load(target), inputs, 0.01)


@pytest.mark.parametrize(
    "activation", [("Relu", "m"), ("LeakyRelu", "m"), ("Clip", "m,t"), ("Clip", "m,,t"), ("Clip", "m,s,t")]
)
def test_an_activation_and_float_weights_join_the_group(activation):
    nodes = [node(DQ, "x,s,z", "a"), node(Q, "w,s,z", "q"), node(DQ, "q,s,z", "b"), node("MatMul", "a,b", "m")]
    nodes += [node(*activation, "r"), node(Q, "r,t,z", "y")]
    inputs = {"x": codes(6, 4)}
    model = onnx_model(nodes, inputs, ["y"], {**PARAMETERS, "w": floats(4, 5)})
    assert check(model, inputs, 1) == ["MatMul"]
    assert resolved(model).operations[0].activation.op == activation[0]


def test_a_float_result_that_is_read_elsewhere_is_not_fused():
    nodes = [node(DQ, "x,s,z", "a"), node("Neg", "a", "n"), node(Q, "n,t,o", "y")]
    inputs = {"x": codes(9)}
    assert check(onnx_model(nodes, inputs, ["y", "n"], PARAMETERS), inputs) == [DQ, "Neg", Q]


@pytest.mark.parametrize("opset", [10, 13, 21])
def test_a_tensor_with_two_quantizations_stays_raw(opset):
    nodes = [node(Q, "x,s,z", "q"), node(DQ, "q,t,o", "y")]
    inputs = {"x": floats(50) * 5}
    model = onnx_model(nodes, inputs, ["y"], PARAMETERS, opset)
    check(model, inputs)
    assert [len(x.inputs) for x in resolved(model).operations] == [3, 3]


@pytest.mark.parametrize("domain", ["", MS])
@pytest.mark.parametrize("constant", [False, True])
def test_scales_along_an_axis(domain, constant):
    nodes = [node(domain + Q, "x,s,z", "q", axis=-2), node(domain + DQ, "q,s,z", "y", axis=-2)]
    parameters = {"s": np.float32([0.5, 0.01, 0.25]), "z": np.int8([-3, 0, 100])}
    inputs = {"x": np.round(floats(2, 3, 20) * 16) / 8} | ({} if constant else parameters)
    check(onnx_model(nodes, inputs, ["q", "y"], parameters if constant else {}, 13), inputs)


@pytest.mark.parametrize("x", [floats(40), abs(floats(4, 5)), -abs(floats(7)), np.zeros(3, np.float32)])
def test_dynamic_quantization(x):
    check(onnx_model([node("DynamicQuantizeLinear", "x", "y,s,z")], {"x": x}, "ysz", opset=11), {"x": x})


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(
    ("op", "reads", "attributes"),
    [
        ("Add", "x,s,z,x,s,z,t,z", {}),
        ("Mul", "x,s,o,x,s,o,t", {}),
        ("Sigmoid", "x,s,o,s,o", {}),
        ("LeakyRelu", "x,s,z,t,z", {"alpha": 0.3}),
        ("Concat", "t,z,x,s,z,x,s,z", {"axis": 1}),
        ("AveragePool", "x,s,z,t,z", {"kernel_shape": [2, 2], "channels_last": 1}),
        ("GlobalAveragePool", "x,s,z,t,z", {"channels_last": 0}),
        ("GlobalAveragePool", "x,s,z,t,z", {"channels_last": 1}),
        ("Softmax", "x,s,z,step,zero", {"axis": 2, "opset": 13}),
        ("Softmax", "x,s,z,step,zero", {"axis": 2, "opset": 11}),
        ("Where", "mask,x,s,z,other,t,o,t,z", {}),
    ],
)
def test_qlinear_operators(op, reads, attributes, constant):
    x = codes(2, 3, 4, 5)
    weights = {**PARAMETERS, "step": np.float32(1 / 256), "zero": np.uint8(0), "mask": x > 30, "other": x + 1}
    inputs = {"x": x} | ({} if constant else {"s": np.asarray(weights.pop("s"))})
    model = onnx_model([node(f"{MS}QLinear{op}", reads, "y", **attributes)], inputs, ["y"], weights)
    assert check(model, inputs, 1) == [op if constant else f"{MS}QLinear{op}"]


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(("output", "tolerance"), [("", 1e-4), (",t,z", 1)])
def test_qgemm(output, tolerance, constant):
    weights = {**PARAMETERS, "w": codes(3, 4, dtype=np.int8), "c": codes(3, dtype=np.int32) * 9}
    weights |= {"ws": np.float32([0.01, 0.02, 0.03]), "wz": np.zeros(3, np.int8)}
    inputs = {"x": codes(2, 4)} | ({} if constant else {"s": np.asarray(weights.pop("s"))})
    nodes = [node(MS + "QGemm", "x,s,o,w,ws,wz,c" + output, "y", transB=1, alpha=0.5)]
    assert check(onnx_model(nodes, inputs, ["y"], weights), inputs, tolerance) == ["Gemm" if constant else MS + "QGemm"]


@pytest.mark.parametrize(
    ("op", "x", "reads", "attributes"),
    [
        ("DynamicQuantizeMatMul", floats(2, 3, 4), "x,w,s,o,b", {}),
        ("MatMulIntegerToFloat", codes(2, 3, 4), "x,w,t,s,z,o,b", {}),
        ("QAttention", codes(2, 3, 4), "x,w,b,s,s,lengths,o,o", {"num_heads": 2}),
    ],
)
def test_integer_products_with_float_results(op, x, reads, attributes):
    weights = {**PARAMETERS, "w": codes(4, 12), "b": floats(12), "lengths": np.int32([3, 2])}
    check(onnx_model([node(MS + op, reads, "y", **attributes)], {"x": x}, ["y"], weights), {"x": x}, 1e-3)


@pytest.mark.parametrize("reads", ["x,w,s", "x,w,s,z"])
def test_four_bit_weights(reads):
    weights = {"w": codes(5, 3, 8) * 3, "s": floats(15), "z": codes(10) * 3}
    inputs = {"x": floats(2, 40)}
    nodes = [node(MS + "MatMulNBits", reads, "y", K=40, N=5, bits=4, block_size=16)]
    check(onnx_model(nodes, inputs, ["y"], weights), inputs, 1e-3)

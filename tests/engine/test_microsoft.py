"""The float com.microsoft operators, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from app.engine.executable import check_runnable
from app.errors import NotRunnable
from tests.support.documents import onnx_model, resolved, run

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int32)


def model_of(op, inputs, outputs, attributes):
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    feeds = {name: value for name, value in zip(names, inputs, strict=True) if name}
    node = helper.make_node(op, names, outputs.split(","), domain="com.microsoft", **attributes)
    return onnx_model([node], feeds, list(filter(None, node.output))), feeds


X, OTHER, ROW = floats(2, 3, 8), floats(2, 3, 8), floats(8)
PROJECTED = [X, floats(8, 24) / 3, floats(24)]
CROSS = [X, floats(2, 4, 8), floats(2, 4, 6)]
PAST = floats(2, 2, 2, 2, 4)
MASK = ints([1, 1, 0], [0, 1, 1])
IDS, SEGMENTS = ints([4, 0, 2], [1, 1, 3]), ints([0, 0, 1], [0, 1, 1])
WORDS, POSITIONS = floats(5, 8), floats(4, 8)
GEMM = [floats(3, 4), floats(4, 5), floats(5)]
HEADS = {"num_heads": 2}
CAUSAL = {"num_heads": 2, "unidirectional": 1}

CASES = [
    ("FusedConv", [floats(1, 2, 5, 5), floats(3, 2, 3, 3), floats(3)], "y", {"activation": "Relu"}),
    ("FusedGemm", GEMM, "y", {"activation": "Tanh", "alpha": 0.5, "beta": 2.0}),
    ("FusedGemm", GEMM, "y", {"activation": "LeakyRelu", "activation_alpha": 0.2}),
    ("FusedGemm", GEMM, "y", {"activation": "Selu", "activation_alpha": 0.2, "activation_gamma": 2.0}),
    ("FusedGemm", [floats(4, 3), floats(5, 4)], "y", {"activation": "Relu", "transA": 1, "transB": 1}),
    ("FusedMatMul", [X, OTHER], "y", {"transB": 1, "alpha": 0.25}),
    ("FusedMatMul", [X, floats(3, 5)], "y", {"transA": 1}),
    ("FusedMatMul", [ROW, OTHER], "y", {"transA": 1, "transB": 1}),
    ("FusedMatMul", [floats(4, 2, 3, 5), floats(2, 3, 5, 6)], "y", {"transBatchA": 1}),
    ("FusedMatMul", [X, OTHER], "y", {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
    ("Gelu", [X], "y", {}),
    ("BiasGelu", [X, ROW], "y", {}),
    ("FastGelu", [X], "y", {}),
    ("FastGelu", [X, ROW], "y", {}),
    ("QuickGelu", [X], "y", {}),
    ("QuickGelu", [X], "y", {"alpha": 1.0}),
    ("SkipLayerNormalization", [X, OTHER[0], ROW], "y", {}),
    ("SkipLayerNormalization", [X, OTHER, ROW, floats(8), floats(8)], "y,,,sum", {"epsilon": 0.1}),
    ("SkipLayerNormalization", [X, OTHER, ROW], "y,mean,inverse,sum", {"epsilon": 0.1}),
    ("SkipSimplifiedLayerNormalization", [X, OTHER, ROW, floats(8)], "y,,,sum", {"epsilon": 0.1}),
    ("SkipSimplifiedLayerNormalization", [X, OTHER, ROW], "y,mean,inverse,sum", {"epsilon": 0.1}),
    ("EmbedLayerNormalization", [IDS, SEGMENTS, WORDS, POSITIONS, floats(2, 8), ROW, ROW, MASK], "y,n,sum", {}),
    ("EmbedLayerNormalization", [IDS, None, WORDS, POSITIONS, None, ROW, ROW, None, ints([3, 1, 0])], "y,n", {}),
    ("Attention", PROJECTED, "y", HEADS),
    ("Attention", [*PROJECTED, MASK], "y", HEADS | {"scale": 0.3, "mask_filter_value": -2.0}),
    ("Attention", [*PROJECTED, MASK], "y", CAUSAL | {"mask_filter_value": -2.0}),
    ("Attention", [*PROJECTED, ints(2, 3)], "y", HEADS),
    ("Attention", [*PROJECTED, ints(2, 3, 0, 1)], "y", HEADS),
    ("Attention", [*PROJECTED, np.tri(3, dtype=np.int32)[None].repeat(2, 0)], "y", HEADS),
    ("Attention", [*PROJECTED, None, None, floats(1, 2, 3, 3)], "y", HEADS),
    ("Attention", [*PROJECTED, None, PAST], "y,present", CAUSAL),
    ("Attention", PROJECTED, "y", HEADS | {"qkv_hidden_sizes": [6, 6, 12]}),
    ("MultiHeadAttention", [*CROSS, floats(22)], "y", HEADS),
    ("MultiHeadAttention", [*CROSS, None, ints(2, 4), floats(2, 2, 3, 4)], "y", HEADS),
    ("MultiHeadAttention", [X, OTHER, OTHER, None, MASK], "y", HEADS),
    ("MultiHeadAttention", [X, floats(2, 2, 5, 4), floats(2, 2, 5, 4)], "y", HEADS),
    ("MultiHeadAttention", [X, OTHER, X, floats(24), None, None, *PAST], "y,keys,values", CAUSAL),
]


@pytest.mark.parametrize(("op", "inputs", "outputs", "attributes"), CASES)
def test_matches_onnx_runtime(op, inputs, outputs, attributes):
    model, feeds = model_of(op, inputs, outputs, attributes)
    oracle = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    for got, expected in zip(run(model, **feeds).values(), oracle.run(None, feeds), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5, strict=True)


def test_attention_runs_with_sizes_known_only_at_run_time():
    model, feeds = model_of("Attention", [*PROJECTED, MASK], "y", HEADS)
    expected = run(model, **feeds)["y"]
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "sequence"
    np.testing.assert_allclose(run(model, **feeds)["y"], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("FusedGemm", GEMM, {"activation": "Transpose"}, "'activation' must be one of"),
        ("Attention", PROJECTED, HEADS | {"do_rotary": 1}, "rotary"),
        ("Attention", PROJECTED, {"num_heads": 3}, "must divide the hidden size"),
        ("Attention", [*PROJECTED, np.ones((2, 1, 3, 3), np.int32)], HEADS, "mask of the shape"),
        ("MultiHeadAttention", [floats(2, 3, 2, 3, 4)], HEADS, "packed"),
        ("MultiHeadAttention", CROSS, CAUSAL, "of one length"),
        ("EmbedLayerNormalization", [IDS, None, WORDS, POSITIONS[:2], None, ROW, ROW], {}, "too few rows"),
    ],
)
def test_forms_that_are_not_covered_are_not_run(op, inputs, attributes, cause):
    with pytest.raises(NotRunnable, match=cause):
        check_runnable(resolved(model_of(op, inputs, "y", attributes)[0]))

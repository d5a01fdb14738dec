"""Holds the operators outside the tuned kernels against ONNX Runtime, on seeded random attributes and shapes."""

import numpy as np
import pytest

from tests.support import classical_cases, declined_cases, runtime_cases, standard_cases  # noqa: F401 (fill GENERATORS)
from tests.support.documents import run
from tests.support.operator_cases import CASES_EACH, GENERATORS, random_operation, runtime_outputs, single_operation

# ONNX Runtime refuses some forms, and those are passed over.
TRIES_FOR_A_CASE = 10


def tolerance(op, expected):
    if expected.dtype == np.uint8 and "Bit" not in op and "Pool" not in op:
        return 1
    # ONNX Runtime quantizes the state too, at every step.
    return 1e-2 if op.endswith("DynamicQuantizeLSTM") else 1e-3


def open_input_sizes(model):
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            dim.dim_param = "open"


def accepted_cases(op):
    for seed in range(CASES_EACH * TRIES_FOR_A_CASE):
        model, feeds = random_operation(op, seed)
        try:
            expected = runtime_outputs(model, feeds)
        except Exception:
            continue
        yield seed, model, feeds, expected


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("op", GENERATORS)
def test_matches_onnx_runtime(op):
    count = 0
    for count, (seed, model, feeds, outputs) in enumerate(accepted_cases(op), 1):
        if seed % 2:
            open_input_sizes(model)
        for actual, expected in zip(run(model, **feeds).values(), outputs, strict=True):
            atol = tolerance(op, expected)
            np.testing.assert_allclose(actual, expected, 1e-3, atol, err_msg=f"seed {seed}", strict=True)
        if count == CASES_EACH:
            break
    assert count


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_ceil_mode_drops_a_window_that_starts_past_the_input(op):
    attributes = {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    model, feeds = single_operation(op, [np.ones((1, 1, 5), "f")], attributes, opset=19)
    assert run(model, **feeds)["y0"].shape == (1, 1, 3)


def test_max_pool_indices_count_from_the_start_of_the_whole_input():
    model, feeds = single_operation("MaxPool", [np.float32([[[1, 3, 2], [6, 4, 5]]])], {"kernel_shape": [2]}, 2)
    assert run(model, **feeds)["y1"].tolist() == [[[1, 1], [3, 5]]]


def test_a_binary_tree_with_a_negative_leaf_gives_margins():
    nodes = {"treeids": [0, 0, 0], "nodeids": [0, 1, 2], "featureids": [0, 0, 0], "values": [0.0, 0.0, 0.0]}
    nodes |= {"modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0]}
    leaves = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 0], "weights": [-0.5, 0.25]}
    attributes = {f"nodes_{key}": x for key, x in nodes.items()} | {f"class_{key}": x for key, x in leaves.items()}
    attributes["classlabels_int64s"] = [4, 7]
    model, feeds = single_operation("ai.onnx.ml.TreeEnsembleClassifier", [np.float32([[-1], [1]])], attributes, 2, 3)
    labels, scores = run(model, **feeds).values()
    assert (labels.tolist(), scores.tolist()) == ([4, 7], [[0.5, -0.5], [-0.25, 0.25]])


def test_resize_takes_sizes_of_an_open_length():
    inputs = [np.float32([[1, 2]]), np.float32([]), np.float32([]), np.array([1, 4])]
    model, feeds = single_operation("Resize", inputs, {}, opset=11)
    open_input_sizes(model)
    assert run(model, **feeds)["y0"].tolist() == [[1, 1, 2, 2]]


def test_bernoulli_gives_ones_with_the_stated_probability():
    model, feeds = single_operation("Bernoulli", [np.full(20000, 0.2, "f")], {"seed": 1.0})
    assert run(model, **feeds)["y0"].mean() == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("RandomNormal", [], {"shape": [40, 500], "mean": 2.0, "scale": 0.5}),
        ("RandomUniform", [], {"shape": [40, 500], "low": -1.0, "high": 2.0, "dtype": 11}),
        ("RandomNormalLike", [np.zeros((40, 500), "f")], {"mean": -1.0}),
        ("RandomUniformLike", [np.zeros((40, 500), "f")], {"low": 1.0, "high": 3.0}),
        ("Multinomial", [np.float32([[0, 2, -np.inf, 1]] * 2)], {"sample_size": 10000}),
    ],
)
def test_a_random_operator_has_the_runtimes_type_shape_and_moments(op, inputs, attributes):
    model, feeds = single_operation(op, inputs, attributes | {"seed": 1.5}, opset=17)
    actual, expected = run(model, **feeds)["y0"], runtime_outputs(model, feeds)[0]
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose([actual.mean(), actual.std()], [expected.mean(), expected.std()], atol=0.05)

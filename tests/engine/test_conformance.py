"""ONNX's own node tests, through the standard backend interface."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

from app import onnx_backend
from app.errors import MusterError
from tests.support.documents import onnx_model

PLAIN = {"bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))}
# Their expected values come from one random generator, or from an image library.
UNCHECKABLE = ("training_dropout", "bernoulli", "random", "image_decoder")
KNOWN_FAILURES = {
    "test_scan_sum": "Scan had a batch axis in opset 8. That form is refused.",
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "The test and onnx.reference count cells beyond the padding in the divisor. Muster follows onnxruntime."
    ),
}


def plain_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some cases overflow on purpose as they are generated.
        cases = load_model_tests(kind="node")
    for case in cases:
        inputs, outputs = (
            [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in side]
            for side in case.data_sets[0]
        )
        plain = all(isinstance(x, np.ndarray | np.generic) and x.dtype.name in PLAIN for x in inputs + outputs)
        standard = all(node.domain in ("", "ai.onnx") for node in case.model.graph.node)
        if plain and standard and not any(word in case.name for word in UNCHECKABLE):
            yield case, inputs, outputs


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_only_the_known_node_tests_fail():
    failures, count = {}, 0
    for case, inputs, outputs in plain_cases():
        count += 1
        try:
            for actual, expected in zip(onnx_backend.run_model(case.model, inputs), outputs, strict=True):
                least = 2e-3 if expected.dtype == np.float16 else 1e-5
                rtol, atol = max(case.rtol, least), max(case.atol, least)
                np.testing.assert_allclose(actual, np.asarray(expected), rtol, atol, strict=True)
        except (AssertionError, MusterError) as error:
            failures[case.name] = str(error)[:300]
    assert count > 1000
    assert {name: why for name, why in failures.items() if name not in KNOWN_FAILURES} == {}
    assert failures.keys() == KNOWN_FAILURES.keys()


def test_a_prepared_model_takes_inputs_in_each_usual_form():
    x = np.float32([-1, 2])
    prepared = onnx_backend.prepare(onnx_model([helper.make_node("Relu", ["x"], ["y"])], {"x": x}, ["y"]))
    for inputs in (x, [x], {"x": x}):
        results = prepared.run(inputs)
        assert results[0].tolist() == results["y"].tolist() == [0, 2]
    for wrong in ([], [x, x], {"z": x}, x.astype(np.int32), x[:1]):
        with pytest.raises(MusterError):
            prepared.run(wrong)


def test_a_node_runs_alone():
    node = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert onnx_backend.run_node(node, [np.float32([1, 5]), np.float32(2)])[0].tolist() == [1, 2]


def test_only_the_cpu_is_offered():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA:0")
    with pytest.raises(MusterError, match="CUDA"):
        onnx_backend.run_node(helper.make_node("Relu", ["x"], ["y"]), [np.float32([1])], "CUDA")

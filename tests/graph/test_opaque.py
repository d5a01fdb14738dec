"""What Muster cannot work out is kept for a runtime, and what no runtime could run is refused."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node

from app.errors import InvalidGraph, NoDevice, NotRunnable
from app.graph.samples import random_inputs
from tests.support.documents import capabilities, device, graph, onnx_model, plan, resolved, run
from tests.support.tflite_models import Model

X = np.ones((2, 3), np.float32)
WEIGHTS = {"two": np.array(2), "w": np.ones((4, 5), np.float32), "five": [5]}
FLAT_STFT = make_node("STFT", ["x", "two", "", "two"], ["t"])
EARLY_MISH = make_node("Mish", ["x"], ["t"])
ANYTHING = device("cpu", capabilities())
RUNTIME = device("runtime", capabilities(runtime={"formats": ["onnx", "tflite"]}))


def onnx_around(node, opset=21):
    model = onnx_model([node, make_node("Relu", ["t"], ["y"])], {"x": X}, ["y"], WEIGHTS | {"go": True}, opset)
    model.graph.input.append(helper.make_tensor_value_info("flag", TensorProto.BOOL, []))
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    return model


def branching(op, condition, **fields):
    branch = helper.make_graph([EARLY_MISH], "branch", [], [helper.make_empty_tensor_value_info("t")])
    return make_node(op, [condition], ["t"], then_branch=branch, else_branch=branch, **fields)


def tflite_weights_of_a_future_type():
    model = Model()
    model.op("ADD", [model.input(X), model.constant(X, type=99)], [model.tensor("float32", X.shape)])
    return model.content()


@pytest.mark.parametrize(
    ("model", "doubt"),
    [
        (onnx_around(FLAT_STFT), "must have rank 3"),
        (onnx_around(branching("If", "flag"), 12), "does not exist"),
        (onnx_around(branching("If", "go"), 12), "does not exist"),
        (onnx_around(branching("Choose", "flag", domain="com.example")), "holds subgraphs"),
        (onnx_around(EARLY_MISH, 12), "does not exist in opset 12"),
        (onnx_around(make_node("MemcpyToHost", ["x"], ["t"])), "not a standard operator"),
        (onnx_around(make_node("Neg", ["x"], ["t"]), 999), "Upgrade onnx"),
        (
            onnx_around(make_node("FusedGemm", ["x", "x"], ["t"], domain="com.microsoft", transB=1, activation="New")),
            "one of",
        ),
        (tflite_weights_of_a_future_type(), "whose type Muster cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_is_read_and_placed_only_on_a_runtime(model, doubt):
    read = resolved(model)
    assert read.operands[read.outputs[0]].dtype is not None
    answer = plan(model, ANYTHING, RUNTIME)
    assert (answer.device, answer.checked, answer.estimated_us) == ("runtime", False, None)
    with pytest.raises(NoDevice, match=doubt) as refusal:
        plan(model, ANYTHING)
    assert refusal.value.extra["rejected"][0]["reasons"][0]["code"] == "NOT_UNDERSTOOD"
    with pytest.raises(NotRunnable, match=doubt):
        run(model, **random_inputs(read, np.random.default_rng(0)))


@pytest.mark.parametrize(
    "node",
    [
        make_node("MatMul", ["x", "w"], ["t"]),
        make_node("Add", ["x", "w"], ["t"]),
        make_node("Reshape", ["x", "five"], ["t"]),
        make_node("Add", ["x", "two"], ["t"]),
        make_node("Add", ["x"], ["t"]),
        make_node("Cast", ["x"], ["t"]),
        make_node("If", ["flag"], ["t"]),
        make_node("Add", ["x", "missing"], ["t"]),
        make_node("Add", ["x", "y"], ["t"]),
        make_node("", ["x"], ["t"]),
    ],
    ids=lambda node: f"{node.op_type}({','.join(node.input)})",
)
def test_a_malformed_file_is_refused(node):
    with pytest.raises(InvalidGraph):
        resolved(onnx_around(node))


def test_a_json_graph_has_no_runtime_to_fall_back_on():
    with pytest.raises(InvalidGraph, match="rank"):
        resolved(graph("y=Det(x)", shape=[3]))

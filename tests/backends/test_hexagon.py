from importlib.util import find_spec

import numpy as np
import pytest
from onnx import TensorProto, helper

from app.backends.interface import BackendConfig
from app.backends.table import open_backend, open_for_measuring
from app.errors import Invalid

pytestmark = pytest.mark.skipif(not find_spec("onnxruntime_qnn"), reason="It needs the proprietary extra 'qnn'.")
X = np.float32([[-1, 0.5, 2, 3]])


def hexagon(soc_model="57"):
    return BackendConfig("onnxruntime:QNN", options={"soc_model": soc_model})


def compiled(folder, *operators, batch=1):
    nodes = [helper.make_node(op, [f"t{at}"], [f"t{at + 1}"]) for at, op in enumerate(operators)]
    x, y = (helper.make_tensor_value_info(f"t{at}", TensorProto.FLOAT, [batch, 4]) for at in (0, len(nodes)))
    graph = helper.make_graph(nodes, "chain", [x], [y])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return open_for_measuring(hexagon()).compile(folder / "model.onnx", [X])


def test_the_simulator_gives_verdicts_and_outputs_but_no_time(tmp_path):
    compilation = compiled(tmp_path, "Relu", "Asinh", "Tanh")
    result = compilation.result
    assert [(x.accelerated, bool(x.reason)) for x in result.operations] == [(True, False), (False, True), (True, False)]
    assert (result.latency, result.accelerator_us, result.details["partitions"]) == (None, None, "2")
    np.testing.assert_allclose(compilation.simulate()[0], np.tanh(np.arcsinh(np.maximum(X, 0))), atol=0.01)


def test_an_open_size_gets_nothing(tmp_path):
    result = compiled(tmp_path, "Relu", batch="n").result
    assert result.status == "UNSUPPORTED" and result.operations[0].accelerated is False


@pytest.mark.parametrize("soc_model", ["", "9999"])
def test_it_needs_a_chip_that_qnn_knows(soc_model):
    with pytest.raises(Invalid, match="soc_model=57"):
        open_for_measuring(hexagon(soc_model)).check_options()


@pytest.mark.parametrize("soc_model", ["35", "57"])
def test_chips_with_and_without_floats_start(soc_model):
    open_for_measuring(hexagon(soc_model)).check_options()


def test_a_worker_refuses_the_simulator():
    with pytest.raises(Invalid, match="is a compiler"):
        open_backend(hexagon())

"""An ONNX input that has a default."""

import numpy as np
import pytest
from onnx.helper import make_node

from app.client import outputs_of
from app.errors import Invalid
from tests.support.documents import onnx_model

ONE = np.float32([1])


def scaled_and_shifted():
    nodes = [make_node("Mul", ["x", "scale"], ["t"]), make_node("Add", ["t", "shift"], ["y"])]
    return onnx_model(nodes, {"x": ONE, "scale": ONE, "shift": ONE}, ["y"], {"scale": ONE * 2, "shift": ONE})


def test_each_default_holds_unless_a_value_is_given(server, name):
    client = server.client
    assert [x.name for x in client.add_model(name, scaled_and_shifted().SerializeToString()).inputs] == ["x"]
    for given, expected in [({}, 21), ({"shift": [5]}, 25), ({"shift": [6]}, 26), ({"scale": [3]}, 31), ({}, 21)]:
        run = client.run({"x": [10], **given}, model=name, devices=["local-0"]).run
        assert outputs_of(run)["y"].item() == expected


def test_the_weights_of_an_old_file_are_no_inputs(server, name):
    model = scaled_and_shifted()
    model.ir_version = 3
    server.client.add_model(name, model.SerializeToString())
    with pytest.raises(Invalid, match="no input 'shift'"):
        server.client.run({"x": [10], "shift": [5]}, model=name)

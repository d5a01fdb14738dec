"""A TFLite file with several entry points."""

import hashlib

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from app.client import outputs_of
from app.errors import Invalid
from tests.support.agents import ManualAgent
from tests.support.tflite_models import with_signatures

FILE = with_signatures("decode", "serving_default", "encode")


def result(client, name, version=None):
    return outputs_of(client.run({"x": [10]}, model=name, version=version, devices=["local-0"]).run)["out"].item()


def test_the_default_runs_unless_another_is_chosen(server, name):
    client = server.client
    stored = client.add_model(name, FILE)
    assert (stored.signatures, stored.signature) == (["decode", "serving_default", "encode"], "serving_default")
    assert (stored.inputs[0].name, stored.inputs[0].alias) == ("serving_default_x:0", "x")
    assert client.add_model(name, FILE).version == 1
    assert [client.add_model(name, FILE, signature=key).version for key in ("decode", "encode")] == [2, 3]
    assert [result(client, name, version) for version in (1, 2, 3)] == [12, 11, 13]
    assert (client.model_file(name), stored.digest) == (FILE, hashlib.sha256(FILE).hexdigest())
    with pytest.raises(Invalid, match="Did you mean 'encode'"):
        client.add_model(name, FILE, signature="encoder")


def test_without_a_default_the_first_subgraph_runs(sqlite_server, name):
    assert sqlite_server.client.add_model(name, with_signatures("a", "b")).signature == "a"
    assert result(sqlite_server.client, name) == 11


def test_a_runtime_is_handed_the_chosen_signature(sqlite_server, name):
    sqlite_server.client.add_model(name, FILE, signature="encode")
    agent = ManualAgent(sqlite_server, name)
    sqlite_server.client.start_benchmark([name], devices=[name], shapes={"x": [1]})
    interpreter = Interpreter(model_content=b"".join(agent.source.download(agent.take())))
    interpreter.allocate_tensors()
    assert [tensor["name"] for tensor in interpreter.get_input_details()] == ["encode_x:0"]
    assert interpreter.get_signature_runner()(x=np.float32([10]))["y"].item() == 13

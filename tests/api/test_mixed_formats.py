"""A lab whose runtimes take different formats: who is asked when no device is chosen."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper

from app.cli.demo.models import models
from app.schemas.measurements import ErrorCode, Result
from tests.support.agents import ManualAgent, timed
from tests.support.documents import onnx_model
from tests.support.in_process import InProcessServer
from tests.support.pages import submitted
from tests.support.processes import eventually

ONNX = onnx_model([helper.make_node("Relu", ["x"], ["y"])], {"x": np.ones(4, np.float32)}, ["y"]).SerializeToString()
FORMATS = {"lite": ["tflite"], "ort": ["onnx"], "both": ["onnx", "tflite"], "vendor": ["rknn"], "numpy": []}
REFUSED = Result.failure(ErrorCode.REFUSED, "It takes another format.")


@pytest.fixture(scope="module")
def files():
    return models()


@pytest.fixture
def server(tmp_path, files):
    with InProcessServer(tmp_path, workers=0) as server:
        server.agents = [ManualAgent(server, x, formats=FORMATS[x], labels={"lab": "a"}) for x in FORMATS]
        server.client.add_model("relu", ONNX)
        server.client.add_model("cnn", files["cnn-float32.tflite"])
        yield server


def asked(server, started):
    """The devices, by model."""
    found = {}
    for measurement in server.client.benchmark(started.id).measurements:
        found.setdefault(measurement.model, set()).add(measurement.device)
    return found


def answer_all(server):
    for agent in server.agents:
        while work := agent.take():
            is_taken = work.task.format in (FORMATS[agent.name] or ("onnx", "tflite"))
            agent.source.report(work, timed(1000) if is_taken else REFUSED)


def test_each_model_goes_to_the_devices_that_take_it(server):
    client = server.client
    client.add_model("compiled", b"A vendor's file", format="rknn")
    expected = {"relu": {"ort", "both", "numpy"}, "cnn": {"lite", "both", "numpy"}, "compiled": {"vendor"}}
    assert asked(server, client.start_benchmark(list(expected))) == expected
    assert asked(server, client.start_tuning(list(expected))) == expected
    submitted(server, "/benchmarks", model="relu", q="o")
    assert asked(server, next(client.benchmarks())) == {"relu": {"ort", "both"}}


def test_chosen_devices_are_asked_and_so_are_all_if_none_takes_the_file(server):
    client = server.client
    client.add_model("firmware", b"A vendor's file", format="hex")
    assert asked(server, client.start_benchmark(["relu"], devices=["lite", "ort"])) == {"relu": {"lite", "ort"}}
    assert asked(server, client.start_benchmark(["relu"], selector="lab=a")) == {"relu": set(FORMATS)}
    assert asked(server, client.start_benchmark(["firmware"])) == {"firmware": set(FORMATS)}


def test_an_unchanged_file_passes_and_a_change_of_format_fails_where_it_loses_a_device(server, files):
    client = server.client

    def checked(file):
        check = client.start_check(client.add_draft(files[file], "cnn").id, against="cnn")
        answer_all(server)
        return {row.device: row.passed for row in client.check(check.id).devices}

    assert checked("cnn-float32.tflite") == {"lite": True, "both": True, "numpy": True}
    changed = checked("cnn-onnx.onnx")
    assert (set(changed), changed["lite"]) == ({"lite", "ort", "both", "numpy"}, False)


def test_a_lab_with_overrides_chooses_as_the_server_does(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "relu.onnx").write_bytes(ONNX)
    overrides = '[[overrides]]\ndevices = ["lite", "ort"]\nbudgets = ["medianUs<=1s"]'
    (tmp_path / "muster.toml").write_text(f'[models.relu]\nfile = "relu.onnx"\n{overrides}')
    with ThreadPoolExecutor(1) as pool:
        bench = pool.submit(server.cli, "bench")
        eventually(lambda: answer_all(server) or bench.done())
    assert bench.result().returncode == 0
    assert {x.device for x in server.client.measurements()} == {"ort", "both", "numpy"}

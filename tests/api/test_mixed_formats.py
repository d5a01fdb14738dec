"""A lab whose runtimes take different formats: who is asked when no device is chosen."""

import hashlib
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
REFUSED = Result.failure(ErrorCode.REFUSED, "It does not take this file.")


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


def answer_all(server, too_large=()):
    """The device `lite` also refuses the files with those digests."""
    for agent in server.agents:
        while work := agent.take():
            is_taken = work.task.format in (FORMATS[agent.name] or ("onnx", "tflite"))
            fits = agent.name != "lite" or work.task.digest not in too_large
            agent.source.report(work, timed(1000) if is_taken and fits else REFUSED)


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
    assert checked("cnn-onnx.onnx") == {"lite": False, "ort": True, "both": True, "numpy": True}


@pytest.mark.parametrize(
    ("refused", "chosen", "expected"),
    [
        (["old", "new"], {}, None),
        (["old", "new"], {"devices": ["lite", "both"]}, False),
        (["old", "new"], {"selector": "lab=a"}, False),
        (["new"], {}, False),
        (["old"], {}, True),
    ],
)
def test_a_refusal_fails_if_it_is_new_or_the_device_was_chosen(server, files, refused, chosen, expected):
    client = server.client
    draft = client.add_draft(files["cnn-int8.tflite"], "cnn")
    digests = {"old": client.model("cnn").digest, "new": draft.digest}
    started = client.start_check(draft.id, against="cnn", **chosen)
    answer_all(server, [digests[each] for each in refused])
    check = client.check(started.id)
    assert {row.device: row.passed for row in check.devices}.get("lite") is expected
    assert check.passed is (expected is not False)


def test_a_check_that_every_device_refuses_fails(server):
    client = server.client
    client.add_model("firmware", b"Old", format="hex")
    started = client.start_check(client.add_draft(b"New", "firmware", format="hex").id, against="firmware")
    answer_all(server)
    assert (client.check(started.id).status, client.check(started.id).passed) == ("FINISHED", False)


def test_a_lab_with_overrides_chooses_as_the_server_does(server, files, tmp_path, monkeypatch):
    def run(command):
        too_large = [hashlib.sha256(content).hexdigest() for content in files.values()]
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(server.cli, command)
            eventually(lambda: answer_all(server, too_large) or running.done())
        return running.result()

    monkeypatch.chdir(tmp_path)
    (tmp_path / "cnn.tflite").write_bytes(files["cnn-float32.tflite"])
    overrides = '[[overrides]]\ndevices = ["lite", "ort"]\nthreshold = 0.5'
    (tmp_path / "muster.toml").write_text(f'[models.cnn]\nfile = "cnn.tflite"\n{overrides}')
    assert run("bench").returncode == 0
    assert {x.device for x in server.client.measurements()} == {"lite", "both", "numpy"}
    (tmp_path / "cnn.tflite").write_bytes(files["cnn-int8.tflite"])
    checked = run("check")
    assert (checked.returncode, "both" in checked.stdout, "lite" in checked.stdout) == (0, True, False), checked

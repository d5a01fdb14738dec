"""`muster place` and `muster run`."""

import json

import numpy as np
import pytest

from app.api import examples
from app.cli.demo.models import models
from app.errors import Invalid
from tests.support.agents import relu_graph
from tests.support.documents import capabilities, graph


def test_run_reads_and_writes_numpy_files(sqlite_server, name, tmp_path):
    (tmp_path / f"{name}.json").write_text(json.dumps(examples.GRAPH))
    np.save(tmp_path / "x.npy", [-5.0, 0, 5])
    arguments = ["--input", f"x={tmp_path}/x.npy", "-o", tmp_path / "out.npz", "--require-worker"]
    assert "Best: local-0" in sqlite_server.cli("run", tmp_path / f"{name}.json", *arguments).stdout
    assert np.load(tmp_path / "out.npz")["y"].tolist() == [0, 1, 6]
    assert "SUCCEEDED" in sqlite_server.cli("run", f"{name}@1", "--random").stdout


def test_a_file_replaces_the_served_model_only_on_purpose(sqlite_server, name, tmp_path):
    sqlite_server.client.add_model(name, relu_graph())
    file = tmp_path / f"{name}.json"
    file.write_bytes(relu_graph(label="changed"))
    assert sqlite_server.cli("run", file, "--random").returncode == 0
    placed = json.loads(sqlite_server.cli("place", file, "--no-store", "--json").stdout)
    assert (placed["steps"][0]["operations"], sqlite_server.client.model(name).version) == (["changed"], 1)
    assert "--store would replace it" in sqlite_server.cli("bench", file, "-d", "local-0", "--seconds", 0.1).stderr
    assert sqlite_server.client.model(name).version == 1
    assert f"as {name}, version 2" in sqlite_server.cli("place", file, "--store").stderr
    assert sqlite_server.cli("place", file).stderr == ""


def test_a_missed_deadline_names_the_best_time(sqlite_server, name):
    sqlite_server.add(name, capabilities())
    sqlite_server.client.add_model(name, relu_graph(label=name))
    sqlite_server.client.observe(name, model=name, samples_us=[2500])
    missed = sqlite_server.cli("place", name, "-d", name, "--deadline-us", 1000)
    assert (missed.returncode, f"The best is 2.5 ms (measured), on {name}." in missed.stderr) == (2, True)


def test_verify_says_when_it_compared_numpy_with_itself(sqlite_server, name):
    def verify(device, **options):
        return sqlite_server.client.run({"x": [1, 2]}, model=name, devices=[device], verify=True, **options).run

    sqlite_server.add(name, capabilities(relaxed=0.1, floatingPoint={"half": {"supported": True}}))
    sqlite_server.client.add_model(name, json.dumps(graph("y=Tanh(x)", shape=[2])).encode())
    assert verify(name).accuracy.independent is False
    assert verify(name, relaxed=True).accuracy.independent
    printed = sqlite_server.cli("run", name, "-d", "local-0", "--random", "--verify").stdout
    assert "only compared numpy with itself" in printed


def test_a_quantized_model_takes_and_gives_floats(sqlite_server, name, tmp_path):
    def run(file, *flags):
        sqlite_server.client.add_model(name, models()[file])
        arguments = ("-d", "local-0", "-i", tmp_path / "image.npy", "-o", tmp_path / "out.npy")
        return sqlite_server.cli("run", name, *arguments, *flags)

    np.save(tmp_path / "image.npy", np.random.default_rng(0).random((1, 96, 96, 3)))
    run("cnn-float32.tflite")
    expected = np.load(tmp_path / "out.npy")
    assert "--float converts" in run("cnn-int8.tflite").stderr.replace("`", "")
    assert run("cnn-int8.tflite", "--float").returncode == 0
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=0.05)


def test_files_of_other_kinds_in_and_out(sqlite_server, name, tmp_path):
    (tmp_path / "relu.json").write_bytes(relu_graph((2, 2)))
    sqlite_server.client.add_model(name, tmp_path / "relu.json")
    (tmp_path / "x.json").write_text("[[1.5, -1], [0, 2]]")
    sqlite_server.cli("run", name, "-d", "local-0", "-i", tmp_path / "x.json", "-o", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "1.5,0\n0,2\n"
    (tmp_path / "cat.jpg").write_bytes(b"\xff\xd8\xff\xe0")
    refused = sqlite_server.cli("run", name, "-i", tmp_path / "cat.jpg", "--json")
    assert "resize and scale the image" in json.loads(refused.stdout)["detail"]


def test_runs_are_listed_and_cancelled_and_a_bare_array_is_explained(sqlite_server, name, monkeypatch):
    client = sqlite_server.client
    client.add_model(name, relu_graph())
    with pytest.raises(Invalid, match="by name"):
        client.run(np.ones((1, 4), np.float32), model=name)
    run = client.run({"x": [1, 2, 3, 4]}, model=name, devices=["local-0"]).run
    assert [each.id for each in client.runs(model=name)] == [run.id]
    monkeypatch.setenv("COLUMNS", "80")  # The time wraps, and the id stays whole.
    assert run.id in sqlite_server.cli("runs", "--status", "succeeded", "--limit", 1).stdout
    assert sqlite_server.cli("runs", "cancel", run.id).stdout == "The run is SUCCEEDED.\n"
    assert "No device matches" in sqlite_server.cli("devices", "-l", name).stdout

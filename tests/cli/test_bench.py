"""`muster bench` with a real server, a real agent and a real runtime."""

import csv
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from app.cli.demo.models import models
from tests.support.processes import TOKEN, Process, Server, eventually


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with Server(folder / "server", workers=0) as server:
        for file, content in models().items():
            server.client.add_model(file.partition(".")[0], content)
        flags = ("--name", "pi", "--backend", "litert", "--label", "lab=east")
        with Process(folder / "agent", "agent", *flags, url=server.url, token=server.token("agent", "pi")) as agent:
            eventually(lambda: "pi is ready" in agent.log, 60)
            yield server


def test_the_table_and_its_reports(lab, tmp_path):
    reports = [f"--report={tmp_path}/table.{suffix}" for suffix in ("csv", "md", "json")]
    done = lab.cli("bench", "cnn-int8", "cnn-onnx@1", "-l", "lab=east", "--seconds", 0.2, *reports)
    assert done.returncode == 0, done.stderr
    assert re.search(r"cnn-int8@1 +pi +~?[\d.]+ [µm]s .* of 25 +agree", done.stdout)
    assert "litert takes only tflite files" in done.stdout
    measured, refused = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert (measured["outputs_agree"], refused["status"]) == ("True", "UNSUPPORTED")
    assert "| UNSUPPORTED |" in (tmp_path / "table.md").read_text()
    assert json.loads((tmp_path / "table.json").read_text())["status"] == "FINISHED"
    assert lab.client.place(model="cnn-int8").estimated_us == pytest.approx(float(measured["median_us"]), 1e-4)
    assert re.search("CONV_2D +yes", lab.cli("measurements", "show", measured["id"]).stdout)
    assert measured["id"] in lab.cli("measurements", "-d", "pi").stdout
    assert re.search("pi +online", lab.cli("agents").stdout)


def test_inputs_are_kept_and_a_benchmark_outlives_the_server(lab, tmp_path):
    (tensor,) = lab.client.model("cnn-float32").inputs
    np.savez(tmp_path / "inputs.npz", np.zeros(tensor.shape))
    started = lab.cli("bench", "cnn-float32", "--inputs", tmp_path / "inputs.npz", "--seconds", 1, "--detach")
    benchmark = started.stdout.strip()
    eventually(lambda: lab.client.benchmark(benchmark).status != "QUEUED", 120)
    lab.kill()
    lab.start()
    (measurement,) = lab.client.wait_for_benchmark(benchmark).measurements
    assert (measurement.status, measurement.own_inputs) == ("SUCCEEDED", True)


def test_an_agent_for_one_job(lab):
    lab.client.register("runner", "CPU")
    benchmark = lab.client.start_benchmark(["cnn-onnx"], devices=["runner"], seconds=0.1)
    done = lab.cli("agent", "--name", "runner", "--backend", "onnxruntime", "--once")
    assert done.returncode == 0, done.stderr
    assert lab.client.benchmark(benchmark.id).measurements[0].latency


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("agent", "--backend", "litrt"), "litert"),
        (("agent", "--backend", "litert", "--option", "xnpack=false"), "xnnpack"),
        (("agent", "--name", "a/b", "--once"), "name"),
        (("bench", "cnn-int8", "--report", "table.xlsx"), ".csv"),
        (("bench", "cnn-int8@9"), "its latest is 1"),
    ],
)
def test_mistakes_are_named(lab, arguments, words):
    done = lab.cli(*arguments)
    assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr


def test_a_device_that_stays_away_fails_the_command(lab):
    lab.client.register("away", "CPU")
    done = lab.cli("bench", "cnn-int8", "-d", "away", "--wait", 0)
    assert (done.returncode, "did not come online within 0 s" in done.stdout) == (1, True)


def test_a_driver_that_loses_its_delegate_fails_the_gate(lab, tmp_path):
    def bench(*options):
        lab.client.register("board", "CPU")
        flags = ("--name", "board", "--backend", "litert", *options)
        with Process(tmp_path / f"agent{len(options)}", "agent", *flags, url=lab.url, token=TOKEN) as agent:
            eventually(lambda: "board is ready" in agent.log, 60)
            gate = ("--fail-on", "regression", "--pin", "--report", tmp_path / "gate.xml")
            return lab.cli("bench", "cnn-float32", "-d", "board", "--seconds", 0.1, *gate)

    first = bench()
    assert (first.returncode, "no baseline" in first.stderr) == (0, True)
    second = bench("--option", "xnnpack=false")
    assert (second.returncode, "REGRESSION" in second.stdout) == (1, True)
    assert "Fallbacks went from 0 to" in ElementTree.parse(tmp_path / "gate.xml").find(".//failure").text


def test_the_table_fits_a_terminal_of_80_columns(lab, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    heading, row, note, *_ = lab.cli("bench", "cnn-float32", "-d", "pi", "--seconds", 0.2).stdout.splitlines()
    assert len(heading) <= 80 and {"Model", "Device", "Median", "Outputs", "Gate"} <= set(heading.split())
    assert re.match(r"cnn-float32@1 +pi +~?[\d.]+ [µm]s .* agree", row)
    assert note.startswith("A wider terminal also shows") and "p99" in note

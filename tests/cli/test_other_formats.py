"""A vendor's file, as the manual's example has it: stored by name, and measured by a command that prints JSON."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from app.errors import MusterError
from tests.support.documents import onnx_model
from tests.support.processes import TOKEN, Process, eventually

SCRIPT = Path(__file__).parents[2] / "examples" / "measure_ort.py"


def write_ort(path):
    model = onnx_model([helper.make_node("Relu", ["x"], ["y"])], {"x": np.ones(4, np.float32)}, ["y"])
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(model.SerializeToString(), options)


def test_it_is_stored_measured_gated_placed_and_shown(sqlite_server, name, tmp_path, monkeypatch):
    server, file = sqlite_server, tmp_path / f"{name}.ort"
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    write_ort(file)
    assert "reads no graph" in server.cli("models", "add", file, "--format", "ort").stdout
    flags = "--name", name, "--backend", "command", "--option", "format=ort"
    run = "--option", f"run={sys.executable} {SCRIPT} {{model}} {{seconds}}"
    with Process(tmp_path, "agent", *flags, *run, url=server.url, token=TOKEN) as agent:
        eventually(lambda: "is ready" in agent.log)
        started = server.client.start_benchmark([name], devices=[name], seconds=0.1)
        (measurement,) = server.client.wait_for_benchmark(started.id).measurements
        assert measurement.latency.runs > 1 and measurement.accuracy is None, measurement
        done = server.cli("check", file, "--format", "ort", "-d", name, "--seconds", 0.1, "--budget", "medianUs<=0.01")
        assert (done.returncode, "may be at most" in done.stdout) == (1, True), done
        placement = server.client.place(model=name)
    assert (placement.device, placement.evidence) == (name, "measured")
    assert placement.estimated_us == pytest.approx(measurement.latency.median_us)
    for path in (f"/models/{name}", f"/measurements/{measurement.id}", f"/placements/{placement.id}"):
        page = server.http.get(path)
        assert (page.status_code, name in page.text, "opaque" in page.text) == (200, True, False), path
    for needs_a_graph in (
        lambda: server.client.run({}, model=name),
        lambda: server.client.start_check(
            server.client.add_draft(file, name, format="ort").id, against=name, layers=True
        ),
    ):
        with pytest.raises(MusterError, match="graph"):
            needs_a_graph()

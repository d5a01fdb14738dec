"""Real exports: read, run, measured, gated and served. One file holds it all, as exporting takes a while."""

import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from app.backends.interface import BackendConfig
from app.backends.table import open_backend
from app.client import outputs_of
from app.errors import Invalid, MusterError, NotRunnable, TooLarge
from app.formats.table import read
from app.graph.resolve import resolve
from tests.support.in_process import InProcessServer
from tests.support.processes import Process, eventually

EXPORTER = Path(__file__).parents[1] / "support/pte_exports.py"
QUICKLY = ("--seconds", 0.1)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pte")
    subprocess.run([sys.executable, "-P", EXPORTER, folder], check=True)
    return {path.stem: path for path in folder.iterdir()}


@pytest.fixture(scope="module")
def expected(files):
    with np.load(files["expected"]) as arrays:
        return dict(arrays)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with InProcessServer(folder, workers=0) as server:
        flags = ("--name", "pi", "--backend", "executorch")
        with Process(folder / "agent", "agent", *flags, url=server.url, token=server.token("agent", "pi")) as agent:
            eventually(lambda: "pi is ready" in agent.log, 90)
            yield server


def opened(path, threads=1):
    return open_backend(BackendConfig("executorch", threads)).open(path)


def run(model, *inputs):
    model.bind(inputs)
    model.invoke()
    return model.outputs()


def test_the_reader_names_delegates_and_what_they_left(files):
    graph = read(files["open"].read_bytes())
    assert [x.op for x in graph.file_operations] == ["XnnpackBackend", "aten::cumsum.out"]
    assert (graph.facts["delegates"], graph.facts["portable operators"]) == ("XnnpackBackend", "aten::cumsum.out")
    assert read(files["portable"].read_bytes()).facts["delegates"] == "none"


def test_the_reader_imports_no_pytorch(files):
    code = "import sys; from app.formats.table import read; read(sys.stdin.buffer.read()); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-P", "-c", code], input=files["open"].read_bytes()).split()
    assert {b"torch", b"executorch"}.isdisjoint(modules)


def test_what_cannot_be_stored_is_refused_in_words(files):
    with pytest.raises(Invalid, match=r"\.ptd file"):
        read(files["external"].read_bytes())
    with pytest.raises(TooLarge, match="values, and Muster reads at most 8"):
        read(files["portable"].read_bytes(), max_operations=2)


@pytest.mark.parametrize("name", ["open", "portable", "mixed"])
def test_damage_is_refused_or_read_and_never_crashes(files, name):
    content, rng = files[name].read_bytes(), np.random.default_rng(0)
    refused = 0
    for _ in range(500):
        damaged = bytearray(content)
        for at in rng.integers(8, min(len(content), 2500), rng.integers(1, 6)):
            damaged[at] = rng.choice([0, 1, 127, 128, 255, rng.integers(256)])
        try:
            assert resolve(read(bytes(damaged))).outputs
        except MusterError:
            refused += 1
    assert 0 < refused < 500


def test_a_file_that_is_cut_short_is_refused(files):
    content = files["open"].read_bytes()
    for length in (*range(8, len(content), 37), len(content) - 1):
        with pytest.raises(Invalid, match="cut short"):
            read(content[:length])


def test_fixed_arguments_channels_last_and_results_that_are_no_tensors(files):
    graph = read(files["mixed"].read_bytes())
    assert (graph.inputs, graph.outputs) == (("input_0", "input_2"), ("output_0", "output_2", "output_3"))
    assert (graph.facts["method"], graph.facts["other methods"]) == ("scale", "get_size")
    image = np.arange(12, dtype="f").reshape(1, 3, 2, 2)
    scaled, seven, doubled = run(opened(files["mixed"]), image, np.array([1, 3], ml_dtypes.bfloat16))
    assert np.array_equal(scaled, 2 * image)
    assert (seven.tolist(), doubled.tolist(), doubled.dtype) == (7, [2, 6], ml_dtypes.bfloat16)


def test_state_starts_afresh_with_new_inputs(files):
    model = opened(files["counter"])
    assert [run(model, np.ones(2, "f"))[0].tolist() for _ in range(2)] == [[2, 2], [2, 2]]
    model.invoke()
    assert model.outputs()[0].tolist() == [3, 3]


def test_models_with_different_threads_share_a_process(files, expected):
    models = [opened(files["open"], threads) for threads in (2, 1, 3)]
    for model in models * 2:
        assert np.allclose(run(model, expected["x"])[0], expected["summed"], atol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b"XnnpackBackend", b"CoreMLDelegate", "exported for CoreMLDelegate"),
        (b"aten::cumsum", b"mine::cumsum", "no kernel for mine::cumsum.out"),
        (b"XN01", b"XN99", "cannot load the model: .*XNN"),
    ],
)
def test_what_the_runtime_cannot_load_is_refused_in_words(files, tmp_path, old, new, words):
    (tmp_path / "other.pte").write_bytes(files["open"].read_bytes().replace(old, new))
    with pytest.raises(NotRunnable, match=words):
        opened(tmp_path / "other.pte")


def test_an_open_batch_is_measured_at_one_and_placed_on_that(lab, files, name):
    lab.client.add_model(name, files["open"].read_bytes())
    assert lab.cli("bench", name, "-d", "pi", *QUICKLY).returncode == 0
    (found,) = lab.client.measurements(model=name)
    assert found.shapes == {"input_0": [1, 16]}
    assert [x.op for x in found.operations if x.accelerated is False] == ["aten::cumsum.out"]
    assert found.accuracy is None and "no reference for pte files" in found.notes[0]
    # PyTorch alone takes some hundred megabytes.
    assert found.peak_bytes < 50 * 2**20
    plan = lab.client.place(model=name)
    assert (plan.device, plan.evidence) == ("pi", "measured")
    done = lab.cli("bench", name, "-d", "pi", "--shape", "input_0=9,16")
    assert (done.returncode, "up to [8, 16]" in done.stderr) == (2, True), done.stderr


def test_a_draft_that_lost_its_delegate_fails_though_its_outputs_agree(lab, files, expected, tmp_path):
    np.savez(tmp_path / "data.npz", input_0=expected["x"], best=expected["dense"].argmax(1))
    data = ("--inputs", tmp_path / "data.npz", "--labels", "best", "--report", tmp_path / "gate.json")
    done = lab.cli("check", files["portable"], "--against", files["delegated"], *data, *QUICKLY)
    assert (done.returncode, "aten::addmm.out" in done.stdout) == (1, True), done
    (row,) = json.loads((tmp_path / "gate.json").read_text())["devices"]
    metrics = row["measurement"]["metrics"]
    assert (metrics["top1"], metrics["agreement"]) == (1, 1)


def test_a_version_that_lost_its_delegate_is_a_regression(lab, files, name):
    for export in ("delegated", "portable"):
        lab.client.add_model(name, files[export].read_bytes())
        done = lab.cli("bench", name, "-d", "pi", "--fail-on", "regression", *QUICKLY)
    assert (done.returncode, "aten::addmm.out" in done.stdout) == (1, True), done


def test_a_worker_gives_pytorchs_outputs_through_v1_and_v2(files, expected, tmp_path):
    with InProcessServer(tmp_path, workers=0) as server, server.worker("et", open_backend(BackendConfig("executorch"))):
        server.client.add_model("open", files["open"].read_bytes())
        x, y = expected["x"], expected["summed"]
        for rows in (1, 8, 3):
            placement = server.client.run({"input_0": x[:rows]}, model="open")
            assert np.allclose(outputs_of(placement.run)["output_0"], y[:rows], atol=1e-5)
        tensor = {"name": "input_0", "datatype": "FP32", "shape": [2, 16], "data": x[:2].ravel().tolist()}
        answer = server.http.post("/v2/models/open/infer", json={"inputs": [tensor]}).json()
        assert np.allclose(answer["outputs"][0]["data"], y[:2].ravel(), atol=1e-5)
        with pytest.raises(Invalid, match=r"up to \[8, 16\]"):
            server.client.run({"input_0": np.zeros((9, 16), "f")}, model="open")

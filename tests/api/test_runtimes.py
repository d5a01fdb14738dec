"""Serving a model's own file on a worker whose back end is a vendor's runtime."""

import re

import httpx
import numpy as np
import onnxruntime
import pytest
from onnx.helper import make_node

from app.backends.interface import BackendConfig
from app.backends.table import open_backend
from app.client import outputs_of
from app.errors import NotRunnable
from app.services.models import graphs
from tests.support.documents import capabilities, graph, onnx_model
from tests.support.in_process import InProcessServer
from tests.support.processes import TOKEN, eventually
from tests.support.tflite_models import Model

RNG = np.random.default_rng(0)


def with_open_rows(nodes, weights):
    model = onnx_model(nodes, {"x": np.zeros((1, 16), "f")}, ["y"], weights)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return model.SerializeToString()


def dense():
    nodes = [make_node("MatMul", ["x", "w"], ["t"]), make_node("Tanh", ["t"], ["y"])]
    return with_open_rows(nodes, {"w": RNG.standard_normal((16, 16), "f")})


def for_a_runtime_alone():
    """ONNX Runtime has MemcpyToHost, and ONNX does not. The gain makes each file a new one."""
    nodes = [make_node("Mul", ["x", "gain"], ["t"]), make_node("MemcpyToHost", ["t"], ["y"])]
    return with_open_rows(nodes, {"gain": RNG.standard_normal(16, "f")})


def rows(count):
    return {"x": RNG.standard_normal((count, 16), "f")}


def direct(content, inputs):
    return onnxruntime.InferenceSession(content).run(None, inputs)[0]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A server with its numpy worker, `ort` and `lite`. Its `opened` lists the files that `ort` has loaded."""
    ort, lite = (open_backend(BackendConfig(name)) for name in ("onnxruntime:CPU", "litert"))
    with (
        InProcessServer(tmp_path_factory.mktemp("lab")) as server,
        server.worker("ort", ort),
        server.worker("lite", lite),
    ):
        server.opened, real_open = [], ort.open
        ort.open = lambda path, numerics: server.opened.append(path.read_bytes()) or real_open(path, numerics)
        yield server


def test_one_loaded_file_serves_every_shape_with_no_graph_resolved_for_it(lab, name, monkeypatch):
    content = dense()
    lab.client.add_model(name, content)
    monkeypatch.setattr(graphs, "resolve", None)
    steps = []
    for count in (1, 2, 2, 7):
        inputs = rows(count)
        placement = lab.client.run(inputs, model=name, devices=["ort"])
        assert np.array_equal(outputs_of(placement.run)["y"], direct(content, inputs))
        assert placement.options["shapes"] == {"x": [count, 16]}
        steps += placement.run.steps
    assert [x.caveats for x in steps] == [["cold"], ["cold"], [], ["cold"]]
    assert lab.opened.count(content) == 1
    assert placement.estimated_us is None


def test_among_several_devices_the_choice_follows_the_size(lab, name):
    lab.client.add_model(name, dense())
    lab.add(name, capabilities(1e-3, launchUs=2000))
    placements = [lab.client.run(rows(count), model=name, devices=["ort", name]) for count in (5, 6, 250_000)]
    assert [(x.device, x.estimated_us is None) for x in placements] == [("ort", False), ("ort", True), (name, False)]


def test_litert_gives_its_own_bits_through_v1_and_v2(lab, name):
    model = Model()
    x = model.input(RNG.integers(-128, 128, (1, 64), np.int8), scale=0.07, zero=3)
    model.op("LOGISTIC", [x], [model.tensor("int8", [1, 64], scale=1 / 256, zero=-128)])
    lab.client.add_model(name, model.content())
    expected = model.expected()["t1"]
    run = lab.client.run(model.feed, model=name, devices=["lite"], fallback=False, verify=True).run
    assert np.array_equal(outputs_of(run)["t1"], expected) and run.accuracy.passed
    tensor = {"name": "t0", "datatype": "INT8", "shape": [1, 64], "data": model.feed["t0"].ravel().tolist()}
    answer = lab.http.post(
        f"/v2/models/{name}/infer", json={"inputs": [tensor], "parameters": {"devices": ["lite"]}}
    ).json()
    assert answer["outputs"][0]["data"] == expected.ravel().tolist()
    assert {"device": "lite", "cold": False, "reexported": False}.items() <= answer["parameters"].items()


def test_a_model_that_muster_cannot_work_out_is_served_by_a_runtime_alone(lab, sqlite_server, name):
    content = for_a_runtime_alone()
    inputs = rows(3)
    for server, status in ((lab, 200), (sqlite_server, 400)):
        assert server.client.add_model(name, content).unrunnable == ["opaque.MemcpyToHost"]
        assert server.http.get(f"/v2/models/{name}/ready").status_code == status
    lab.add(name, capabilities(runtime={"formats": ["onnx"]}))
    placement = lab.client.run(inputs, model=name)
    assert np.array_equal(outputs_of(placement.run)["y"], direct(content, inputs))
    reasons = {x.device: x.reasons[0].code for x in placement.rejected}
    assert (reasons["local-0"], reasons[name]) == ("NOT_UNDERSTOOD", "NO_WORKER")
    for server, options in ((sqlite_server, {}), (lab, {"verify": True})):
        with pytest.raises(NotRunnable, match="runtime takes onnx files"):
            server.client.run(inputs, model=name, **options)


def test_a_runtimes_refusal_is_not_hidden_by_a_fallback_that_cannot_work(lab, name):
    lab.client.add_model(name, with_open_rows([make_node("Missing", ["x"], ["y"], domain="com.microsoft")], {}))
    run = lab.client.run(rows(2), model=name).run
    assert (run.status, run.fallbacks) == ("FAILED", [])
    assert "CPUExecutionProvider" in run.error.detail


def test_a_profile_names_the_files_operations(lab, name):
    lab.client.add_model(name, dense())
    run = lab.client.run(rows(64), model=name, devices=["ort"], profile=True).run
    assert not run.steps[0].reexported
    assert run.profile and {x.op for x in run.profile} <= {"MatMul", "Tanh"}


def test_only_a_warm_run_of_the_file_becomes_the_devices_time(lab, name):
    exported = {"graph": graph("y=Tanh(x)", shape=[2, 16]), "devices": ["ort"]}
    own_file = {"model": name, "devices": ["ort"]}
    lab.client.add_model(name, dense())
    steps = [lab.client.run(rows(2), **exported).run.steps[0] for _ in range(2)]
    assert [x.caveats for x in steps] == [["cold", "re-exported"], ["re-exported"]]
    _, _, warm = (lab.client.run(rows(count), **own_file).run.steps[0] for count in (3, 2, 2))
    eventually(lambda: lab.client.place(**own_file, shapes={"x": [2, 16]}).evidence == "measured")
    assert lab.client.place(**own_file, shapes={"x": [2, 16]}).estimated_us == pytest.approx(warm.us, abs=0.1)
    assert lab.client.place(**own_file, shapes={"x": [3, 16]}).evidence != "measured"
    assert lab.client.place(**exported).evidence != "measured"


def test_the_dashboard_shows_and_runs_what_only_a_runtime_can(lab, name):
    lab.client.add_model(name, for_a_runtime_alone())
    placement = lab.client.run(rows(3), model=name)
    with httpx.Client(base_url=lab.url, trust_env=False, follow_redirects=True) as browser:

        def submit(path, **form):
            csrf = re.search(r'name="csrf" content="(\w+)"', browser.get("/").text)
            return browser.post(path, data=form | {"csrf": csrf[1] if csrf else ""})

        submit("/sign-in", token=TOKEN)
        for path, words in {
            "/models": "unknown",
            f"/models/{name}": "opaque.MemcpyToHost",
            f"/placements/{placement.id}": "support unknown",
            f"/runs/{placement.run.id}": "a first run",
            "/runs": ">cold<",
        }.items():
            assert words in browser.get(path).raise_for_status().text, path
        again = submit(f"/placements/{placement.id}/run").raise_for_status()
    assert lab.client.wait(again.url.path.removeprefix("/runs/")).status == "SUCCEEDED"

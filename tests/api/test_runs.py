import json

import numpy as np
import pytest

from app.api import examples
from app.client import outputs_of
from app.errors import Invalid, InvalidGraph, NoDevice, NotRunnable, TooLarge
from tests.support.documents import F32, capabilities, graph, tensor

SQUARE = graph("y=Mul(x,x)", shape=[2])


def test_a_graph_runs_on_the_local_worker_and_is_recorded(server):
    answer = server.http.post("/v1/placements", json=examples.RUN | {"requireWorker": True}).json()
    assert answer["run"]["outputs"] == {"y": {"dtype": "float32", "shape": [3], "data": [0, 1, 6]}}
    assert [(x["worker"], x["emulated"]) for x in answer["run"]["steps"]] == [("local-0", False)]
    assert server.http.get(f"/v1/runs/{answer['run']['id']}").json() == answer["run"]
    assert server.http.get(f"/v1/placements/{answer['id']}").json()["revisions"] == answer["revisions"]


def test_the_local_worker_measured_itself(server):
    document = server.client.capabilities("local-0").capabilities
    assert document["sources"]["performance"] == "measured"
    assert {"DENORM", "INF_NAN", "ROUND_TO_NEAREST"} <= set(document["floatingPoint"]["single"]["measured"])


@pytest.mark.parametrize("kind", ["postgres", "process"])
def test_an_async_run_with_large_tensors(kind, request):
    server = request.getfixturevalue(f"{kind}_server")
    x = np.random.default_rng(0).standard_normal((600, 600), np.float32)
    accepted = server.client.run({"x": x}, wait=False, graph=graph("y=Neg(x)", shape=x.shape), require_worker=True)
    assert accepted.run.outputs is None
    assert np.array_equal(outputs_of(server.client.wait(accepted.run.id))["y"], -x)


def test_a_device_without_a_worker_is_imitated(server, name):
    server.add(name, capabilities(floatingPoint={"single": {"supported": True, "flags": ["INF_NAN"]}}))
    strict = server.client.run({"x": [1e-20, 300]}, graph=SQUARE, devices=[name]).run
    relaxed = server.client.run({"x": [1.0003, 300]}, graph=SQUARE, devices=[name], relaxed=True, encoding="data").run
    assert outputs_of(strict)["y"].tolist() == [0, 90000]
    assert relaxed.outputs["y"].data == [1, "Infinity"]
    assert strict.steps[0].emulated


def test_models_are_versioned_by_content_and_take_any_size(server, name):
    double, negate = (json.dumps(graph(text, shape=[None])).encode() for text in ("y=Add(x,x)", "y=Neg(x)"))
    assert [server.client.add_model(name, content).version for content in (double, double, negate)] == [1, 1, 2]
    for version, x, y in [(1, [1, 2, 3], [2, 4, 6]), (1, [5], [10]), (None, [1, 2], [-1, -2])]:
        run = server.client.run({"x": x}, model=name, version=version, require_worker=True).run
        assert outputs_of(run)["y"].tolist() == y
    assert server.client.place(model=name, require_worker=True).estimated_us is None
    assert server.client.place(model=name, require_worker=True, shapes={"x": [9]}).estimated_us > 0


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "is missing"),
        ({"x": [1, 2], "z": [1]}, "no input 'z'"),
        ({"x": [1, 2, 3]}, r"must be \[2\]"),
        ({"x": [[1], [2, 3]]}, "rectangular"),
        ({"x": [1, None]}, "not a float32"),
        ({"x": {"dtype": "int8", "shape": [2], "data": [1, 2]}}, "must be float32"),
        ({"x": {"dtype": "float32", "shape": [2], "base64": "AAAA"}}, "base64"),
    ],
)
def test_bad_inputs_are_refused(sqlite_server, inputs, message):
    with pytest.raises(Invalid, match=message):
        sqlite_server.client.run(inputs, graph=SQUARE)


def test_refusals(sqlite_server, name):
    client, custom = sqlite_server.client, graph("y=com.example.Fft(x)", shape=[2], y=tensor(2))
    sqlite_server.add(name, capabilities(ops="com.example.Fft"))
    with pytest.raises(InvalidGraph) as cycle:
        client.place(graph=graph("a=Add(x,b) b=Relu(a)"))
    assert cycle.value.faults[0].pointer.startswith("/graph/operations/")
    with pytest.raises(NoDevice) as none:
        client.place(graph=SQUARE, devices=[name])
    assert none.value.extra["rejected"][0]["reasons"][0]["operation"] == "y"
    assert client.place(graph=custom, devices=[name, "local-0"]).device == name
    with pytest.raises(NotRunnable, match=r"com\.example\.Fft"):
        client.run({"x": [1, 2]}, graph=custom)
    with pytest.raises(TooLarge, match="MUSTER_MAX_RUN_BYTES"):
        outer = graph("y=Add(a,b)", a=tensor(100_000, 1), b=tensor(1, 100_000, type=F32))
        client.run({"a": np.zeros((100_000, 1), "f"), "b": np.zeros((1, 100_000), "f")}, graph=outer)


def test_a_failed_run_names_its_operation(sqlite_server):
    lookup = graph("y=Gather(x,i)", shape=[2], i=tensor(1, type="TENSOR_INT64"))
    run = sqlite_server.client.run({"x": [1, 2], "i": [5]}, graph=lookup, require_worker=True).run
    assert (run.status, run.error.code) == ("FAILED", "RUN_FAILED")
    assert "'y'" in run.error.detail


@pytest.mark.parametrize(
    ("x", "passed", "findings"),
    [
        ([1, 2], True, []),
        ([300, 2], False, [("overflow", "square"), ("tolerance", "square")]),
        ([1e-5, 2], True, [("flush", "square")]),
    ],
)
def test_verify_names_the_first_operation_in_trouble(sqlite_server, name, x, passed, findings):
    sqlite_server.add(name, capabilities())
    model = graph("size=Abs(x) square=Mul(size,size) y=Sqrt(square)", shape=[2])
    run = sqlite_server.client.run({"x": x}, graph=model, devices=[name], relaxed=True, verify=True, profile=True).run
    assert (run.accuracy.passed, [(x.kind, x.operation) for x in run.accuracy.findings]) == (passed, findings)
    assert [(x.operation, x.emulated, x.us > 0) for x in run.profile] == [
        (x, True, True) for x in ("size", "square", "y")
    ]


def test_like_requests_each_get_their_own_placement_and_notice_a_change(server, name):
    def run(x):
        return server.client.run({"x": x}, model=name, devices=["local-0"])

    server.client.add_model(name, json.dumps(graph("y=Relu(x)", shape=[None, 2])))
    placements = [run([[-1, number]]) for number in range(6)]
    assert [outputs_of(x.run)["y"].tolist() for x in placements] == [[[0, number]] for number in range(6)]
    assert [server.http.get(f"/v1/placements/{x.id}").json()["run"]["id"] for x in placements] == [
        x.run.id for x in placements
    ]
    for wrong in ([1, 2], [[1, "two"]], {"dtype": "int32", "shape": [1, 2], "data": [1, 2]}):
        assert server.http.post("/v1/placements", json={"model": name, "inputs": {"x": wrong}}).status_code == 422
    twice = {"json": {"model": name, "inputs": {"x": [[1, 2]]}}, "headers": {"Idempotency-Key": name}}
    assert len({server.http.post("/v1/placements", **twice).json()["run"]["id"] for _ in range(5)}) == 1
    assert run([[1, 2], [3, 4]]).run.outputs["y"].shape == [2, 2]
    server.client.add_model(name, json.dumps(graph("y=Neg(x)", shape=[None, 2])))
    assert outputs_of(run([[-1, 5]]).run)["y"].tolist() == [[1, -5]]

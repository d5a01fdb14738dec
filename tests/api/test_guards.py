"""What the server refuses, so that one request cannot undo or outlast another."""

import json

import pytest

from app.client import Client
from app.errors import Conflict, Forbidden, Invalid, Unavailable
from tests.support.documents import capabilities, graph
from tests.support.in_process import InProcessServer
from tests.support.processes import bearer, eventually

RELU = graph("y=Relu(x)", shape=[2])


def test_a_live_workers_device_cannot_be_removed(sqlite_server):
    with pytest.raises(Conflict, match="Stop the worker"):
        sqlite_server.client.remove_device("local-0")


def test_a_device_that_is_registered_again_inherits_no_verdict(server, name):
    server.add(name, capabilities())
    server.client.observe(name, op="Relu", wrong="all zeros")
    server.client.remove_device(name)
    server.add(name, capabilities())
    assert server.client.place(graph=RELU, devices=[name]).device == name


def test_accepting_an_old_revision_leaves_the_baseline(sqlite_server, name):
    sqlite_server.add(name, capabilities(1))
    sqlite_server.client.upload(name, capabilities(2))
    sqlite_server.client.pin_baseline(name, 2)
    sqlite_server.client.accept(name, 1)
    assert sqlite_server.client.device(name).baseline == 2


def test_a_limited_admin_revokes_only_its_own_kind(sqlite_server, name):
    sqlite_server.client.create_token(name, "admin")
    with Client(sqlite_server.url, sqlite_server.token("admin", "ci-*")) as limited:
        limited.revoke_token(limited.create_token(f"{name}-ci", "read", "ci-*").name)
        with pytest.raises(Forbidden, match="same limit"):
            limited.revoke_token(name)


@pytest.mark.parametrize("key", ["operandPerformance", "extensions", "timings", "transfers"])
def test_an_endless_list_is_refused_for_its_length_alone(sqlite_server, name, key):
    sqlite_server.add(name, capabilities())
    with pytest.raises(Invalid) as caught:
        sqlite_server.client.upload(name, capabilities() | {key: [{}] * 200_000})
    assert [fault.pointer for fault in caught.value.faults] == [f"/{key}"]


def test_the_inference_protocol_spells_infinity_as_json_can(sqlite_server, name):
    sqlite_server.client.add_model(name, json.dumps(graph("y=Exp(x)", shape=[2])).encode())
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [2], "data": [0, 1000]}]}
    answers = [
        sqlite_server.http.post(f"/v2/models/{name}/infer", json=body | {"parameters": parameters})
        for parameters in ({"devices": "local-0"}, {"timeout": 10**400})
    ]
    assert answers[0].json()["outputs"][0]["data"] == [1, "Infinity"]
    assert answers[1].status_code == 422


def test_a_quarantined_worker_imitates_no_other_device(tmp_path):
    def runs():
        try:
            return server.client.run({"x": [1, 2]}, graph=RELU, devices=["gpu"]).run.status == "SUCCEEDED"
        except Unavailable:
            return False

    with InProcessServer(tmp_path) as server:
        server.add("gpu", capabilities())
        server.client.quarantine("local-0", "Bad memory")
        body = {"graph": RELU, "inputs": {"x": [1, 2]}, "devices": ["gpu"]}
        eventually(lambda: server.http.post("/v1/placements", json=body).status_code == 503)
        server.client.quarantine("local-0", None)
        eventually(runs)


def test_sample_inputs_are_made_only_for_a_run_that_may_happen(sqlite_server):
    huge = sqlite_server.client.place(graph=graph("y=Relu(x)", shape=[10**7, 10**7]), devices=["local-0"])
    answers = [
        sqlite_server.http.post(f"/placements/{huge.id}/run", headers=bearer(sqlite_server.token(role)))
        for role in ("read", "run")
    ]
    assert [answer.status_code for answer in answers] == [403, 413]


def test_an_old_placement_is_not_planned_again_on_another_model_of_its_name(sqlite_server, name):
    client = sqlite_server.client
    client.add_model(name, json.dumps(RELU).encode())
    old = client.place(model=name, devices=["local-0"])
    client.remove_model(name)
    client.add_model(name, json.dumps(graph("y=Abs(x)")).encode())
    assert sqlite_server.http.post(f"/placements/{old.id}/again").status_code == 404

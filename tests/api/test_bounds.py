"""Small requests cost little, and a route does what its query says."""

import gzip
import json
import socket
from urllib.parse import urlsplit

import numpy as np
import pytest

from app.api import bodies, connections
from app.errors import Forbidden, NotFound
from tests.support.agents import relu_graph
from tests.support.documents import capabilities
from tests.support.processes import Server, bearer

# A read token may send these a body.
READ_ONLY = {"/v1/placements", "/v1/rankings", "/v1/devices/{name}/support", "/v1/imports"}


def writing_routes(server):
    for path, methods in server.http.get("/openapi.json").json()["paths"].items():
        for method, route in methods.items():
            if method != "get":
                yield method, path, route


def filled(path):
    query = "?bytes=1" if path == "/v1/uploads/{digest}" else ""
    return (path + query).format_map(
        dict.fromkeys(["name", "id", "revision", "version", "model"], "1") | {"digest": "0" * 64}
    )


def test_every_route_checks_the_role_before_it_reads_a_body(sqlite_server):
    headers = bearer(sqlite_server.token("read")) | {"Content-Encoding": "gzip"}
    statuses = {
        (method, path): sqlite_server.http.request(method, filled(path), content=b"?", headers=headers).status_code
        for method, path, route in writing_routes(sqlite_server)
        if "requestBody" in route
    }
    assert statuses == {(method, path): 400 if path in READ_ONLY else 403 for method, path in statuses}


def test_every_route_that_writes_refuses_an_unknown_query_key(sqlite_server):
    for method, path, route in writing_routes(sqlite_server):
        content = route.get("requestBody", {}).get("content", {}).get("application/json")
        body = next(iter(content["examples"].values()))["value"] if content and "examples" in content else None
        if path.startswith("/v1") and (body or not content):
            answer = sqlite_server.http.request(method, filled(path), params={"dryRum": 1}, json=body)
            assert (answer.status_code, "Unknown query key 'dryRum'" in answer.text) == (422, True), path


@pytest.mark.parametrize(("piece", "count"), [(b"[],", 3e6), (b"{},", 1e6), (b"[[0]],", 2e6), (b"1.5,", 1e7)])
@pytest.mark.parametrize("path", ["/v1/placements", "/v1/imports"])
def test_a_small_body_that_would_take_much_memory_is_refused(sqlite_server, path, piece, count):
    body = gzip.compress(b"[" + piece * int(count) + b"0]", 6)
    assert sqlite_server.http.post(path, content=body, headers={"Content-Encoding": "gzip"}).status_code == 413


def test_a_large_tensor_as_nested_lists_still_runs(sqlite_server, name):
    sqlite_server.client.add_model(name, relu_graph((1, 512, 512, 3)))
    request = {"model": name, "devices": ["local-0"], "encoding": "base64"}
    body = gzip.compress(json.dumps(request | {"inputs": {"x": np.zeros((1, 512, 512, 3)).tolist()}}).encode())
    answer = sqlite_server.http.post("/v1/placements", content=body, headers={"Content-Encoding": "gzip"})
    assert answer.json()["run"]["status"] == "SUCCEEDED"


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"", b""),
        (b"POST /v1/devices HTTP/1.1\r\nHost: a\r\nAuth", b""),
        (b"POST /sign-in HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: 9\r\n\r\nto", b"HTTP/1.1 400"),
    ],
)
def test_a_half_sent_request_is_given_up(sqlite_server, monkeypatch, sent, answer):
    monkeypatch.setattr(connections, "FIRST_HEAD_SECONDS", 0.2)
    monkeypatch.setattr(bodies, "_PATIENCE_SECONDS", 0.2)
    with socket.create_connection(("127.0.0.1", urlsplit(sqlite_server.url).port), timeout=20) as connection:
        connection.sendall(sent)
        assert connection.makefile("rb").read()[:12] == answer


def test_a_dry_run_of_a_batch_judges_and_stores_nothing(server, name):
    server.add(name, capabilities(1))
    devices = [{"name": name, "host": "new", "capabilities": capabilities(9)}, {"name": f"{name}-2", "type": "CPU"}]
    answer = server.http.post("/v1/devices?dryRun=true", json={"devices": devices}).json()
    assert (answer["regressions"], [item["host"] for item in answer["items"]]) == ([name], ["new", None])
    assert (server.client.device(name).revision, server.client.device(name).host) == (1, None)
    assert server.http.get(f"/v1/devices/{name}-2").status_code == 404


def test_one_version_is_removed_and_no_number_or_placement_is_inherited(server, name):
    def add(label):
        return client.add_model(name, relu_graph(label=label)).version

    client = server.client
    assert [add("a"), add("b"), add("c")] == [1, 2, 3]
    client.run({"x": [1, 2, 3, 4]}, model=name, devices=["local-0"])
    client.remove_model(name, 3)
    assert (client.model(name).version, add("d"), len(list(client.runs(model=name)))) == (2, 4, 1)
    with pytest.raises(NotFound):
        client.remove_model(name, 3)
    client.remove_model(name)
    assert add("e") == 5
    assert server.http.get("/v1/placements", params={"model": name}).json()["items"] == []
    assert list(client.runs(model=name)) == []


def test_a_token_can_be_limited_by_model_and_a_worker_removes_no_device(sqlite_server, name):
    admin = sqlite_server.client
    admin.add_model(name, relu_graph())
    limited = sqlite_server.client_with(admin.create_token(f"{name}-ci", "admin", models="pr-*").token)
    assert limited.add_model(f"pr-{name}", relu_graph()).version == 1
    for forbidden in (
        lambda: limited.add_model(name, relu_graph(label="other")),
        lambda: limited.keep_inputs(name, None),
        lambda: limited.remove_model(name),
        lambda: limited.create_token(f"{name}-wider", "run"),
    ):
        with pytest.raises(Forbidden):
            forbidden()

    worker = admin.create_token(f"{name}-worker", "worker")
    assert "muster agent" in worker.warning
    admin.register(name, "CPU")
    with pytest.raises(Forbidden, match="remove devices"):
        sqlite_server.client_with(worker.token).remove_device(name)


def test_a_second_server_leaves_the_first_ones_address(tmp_path):
    with Server(tmp_path / "first", workers=0) as first:
        folder = tmp_path / "first/data"
        with Server(tmp_path / "second", workers=0, data_dir=folder) as second:
            assert "Another server uses this data folder" in second.log
            assert (folder / "url").read_text().strip() == first.url

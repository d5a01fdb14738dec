from concurrent.futures import ThreadPoolExecutor

import pytest

from app.api import examples
from app.errors import Invalid, NotFound, StaleRevision
from tests.support.documents import capabilities
from tests.support.processes import bearer


def test_a_device_is_registered_updated_and_removed(server, name):
    url = f"/v1/devices/{name}"
    assert server.http.put(url, json=examples.DEVICE).status_code == 201
    updated = server.http.put(url, json={"type": "cpu", "vendor": None})
    assert updated.status_code == 200
    assert [updated.json()[key] for key in ("type", "vendor", "host")] == ["CPU", None, "phone-1"]
    server.client.upload(name, examples.CAPABILITIES)
    server.client.remove_device(name)
    assert server.http.get(url).json()["code"] == "NOT_FOUND"
    assert server.client.register(name, "GPU").revision is None
    assert server.client.upload(name, examples.CAPABILITIES).revision == 2


def test_revisions_are_immutable_and_never_repeat(server, name):
    assert server.add(name, capabilities(1)).revision == 1
    assert not server.client.upload(name, capabilities({3: 1.0})).stored
    assert not server.client.upload(name, capabilities(3), dry_run=True).stored
    assert server.client.upload(name, capabilities(2), if_revision=1).revision == 2
    with pytest.raises(StaleRevision):
        server.client.upload(name, capabilities(4), if_revision=1)
    with pytest.raises(Invalid):
        server.client.upload(name, capabilities(0))
    assert server.client.capabilities(name, 1).capabilities == capabilities(1)
    assert [x.revision for x in server.client.revisions(name)] == [2, 1]
    url = f"/v1/devices/{name}/capabilities"
    assert server.http.get(url, headers={"If-None-Match": server.http.get(url).headers["etag"]}).status_code == 304


def test_concurrent_uploads_all_land(server, name):
    server.client.register(name, "GPU")
    with ThreadPoolExecutor(8) as pool:
        numbers = list(pool.map(lambda n: server.client.upload(name, capabilities(n)).revision, range(1, 25)))
    assert sorted(numbers) == list(range(1, 25))
    assert all(server.client.capabilities(name, at).capabilities == capabilities(n) for n, at in enumerate(numbers, 1))


def test_a_batch_is_all_or_none_and_lists_page(server, name):
    batch = [{"name": f"{name}-{n}", "type": "GPU", "labels": {name: str(n % 2)}} for n in range(7)]
    with pytest.raises(Invalid) as refused:
        server.client.register_many([*batch, {"name": name, "type": "GPU", "capabilities": capabilities(0)}])
    assert refused.value.faults[0].pointer.startswith("/devices/7/capabilities/operandPerformance/0")
    with pytest.raises(NotFound):
        server.client.device(f"{name}-0")
    server.client.register_many(batch)
    first = server.http.get("/v1/devices", params={"selector": f"{name}=0", "limit": 3}).json()
    rest = server.http.get("/v1/devices", params={"selector": f"{name}=0", "cursor": first["next"]}).json()
    assert [x["name"][-1] for x in first["items"] + rest["items"]] == list("0246")
    assert rest["next"] is None


@pytest.mark.parametrize(
    ("role", "allowed"),
    {
        "read": "",
        "run": "run model",
        "upload": "device model",
        "worker": "device",
        "admin": "run device model token",
    }.items(),
)
def test_each_role_has_its_rights_and_no_more(server, name, role, allowed):
    headers = bearer(server.token(role))
    answers = {
        "run": server.http.post("/v1/placements", json=examples.RUN, headers=headers),
        "device": server.http.put(f"/v1/devices/{name}", json=examples.DEVICE, headers=headers),
        "model": server.http.put(f"/v1/models/{name}", json=examples.GRAPH, headers=headers),
        "token": server.http.post("/v1/tokens", json={"name": name, "role": "read"}, headers=headers),
    }
    assert {key: x.is_success or x.status_code for key, x in answers.items()} == {
        key: key in allowed or 403 for key in answers
    }
    assert server.http.post("/v1/placements", json=examples.PLACE, headers=headers).is_success


def test_a_pattern_limits_a_token_and_revoking_ends_it(server, name):
    headers = bearer(server.client.create_token(name, "upload", f"{name}-*").token)
    batch = {"devices": [{"name": f"{name}-1", "type": "GPU"}, {"name": "other", "type": "GPU"}]}
    assert server.http.post("/v1/devices", json=batch, headers=headers).status_code == 403
    assert server.http.put(f"/v1/devices/{name}-1", json={"type": "GPU"}, headers=headers).status_code == 201
    server.client.revoke_token(name)
    assert server.http.get("/v1/devices", headers=headers).status_code == 401


def test_every_v1_route_is_closed_without_a_token(sqlite_server):
    paths = sqlite_server.http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path, item in paths.items() if path.startswith("/v1") for method in item]
    assert len(routes) > 15
    for method, path in routes:
        answer = sqlite_server.http.request(method, path.replace("{", "").replace("}", ""), headers=bearer("wrong"))
        assert (answer.status_code, answer.headers["content-type"]) == (401, "application/problem+json"), path

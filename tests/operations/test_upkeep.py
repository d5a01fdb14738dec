import gzip
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

from app.api import examples
from app.errors import NoDevice
from app.store.files import Files
from tests.support.documents import capabilities, graph
from tests.support.in_process import InProcessServer
from tests.support.processes import TOKEN, Server, bearer, eventually
from tests.support.work import ENDLESS, counting


def test_a_backup_moves_everything_from_sqlite_to_postgresql(tmp_path, postgres):
    big = np.ones(100_000, np.float32)
    with Server(tmp_path / "old") as old:
        for ratio in (1, 2):
            old.add("board", capabilities(ratio, driverVersion="é"), labels={"lab": "a"})
        old.client.add_model("m", json.dumps(graph("y=Neg(x)", shape=[None])).encode())
        runs = [old.client.run({"x": x}, model="m", devices=["board"]).run for x in (big, big[:2])]
        paths = ["devices/board", "devices/board/revisions", "devices/board/capabilities", "models", "audit", "tokens"]
        paths += [f"runs/{run.id}" for run in runs] + [f"placements/{runs[0].placement}"]
        draft = old.client.add_draft(json.dumps(graph("y=Abs(x)")).encode())
        paths.append(f"checks/{old.client.start_check(draft.id, selector='lab=none', fully_accelerated=True).id}")
        reader = bearer(old.token("read"))
        before = [old.http.get(f"/v1/{path}").json() for path in paths]
        assert old.cli("backup", tmp_path / "all.zip").returncode == 0
    new = Server(tmp_path / "new", database_url=(url := postgres.new_database()))
    assert [new.cli("restore", tmp_path / "all.zip", database_url=url).returncode for _ in range(2)] == [0, 2]
    with new:
        assert [new.http.get(f"/v1/{path}", headers=None).json() for path in paths] == before
        assert new.http.get("/v1/devices", headers=reader).is_success
        assert new.add("another", capabilities()).revision == 1
        assert new.client.run({"x": [1]}, model="m").run.status == "SUCCEEDED"


def test_old_runs_and_their_files_expire_but_models_stay(tmp_path):
    with Server(tmp_path, retention_days=1e-9) as server:
        model = server.client.add_model("m", json.dumps(graph("y=Abs(x)")).encode())
        run = server.client.run({"x": np.ones(100_000, "f")}, graph=graph("y=Neg(x)", shape=[None])).run
        server.kill()
        for path in (files := tmp_path / "data/files").iterdir():
            os.utime(path, (0, 0))
        server.start()
        eventually(lambda: [path.name for path in files.iterdir()] == [model.digest])
        assert server.http.get(f"/v1/runs/{run.id}").status_code == 404


def test_replicas_can_share_object_storage(tmp_path, name):
    first, second = (Files(f"memory://{name}", tmp_path / replica) for replica in "ab")
    assert bytes(second.get(first.put(b"weights"))) == b"weights"


def test_each_limit_is_a_clear_refusal(tmp_path):
    limits = {"max_body_bytes": 5000, "max_model_bytes": 9000, "max_operations": 3, "max_queued_runs": 1}
    with InProcessServer(tmp_path, max_requests_per_minute=30, **limits) as server:
        http, packed = server.http, {"Content-Encoding": "gzip"}
        answers = {
            "MUSTER_MAX_BODY_BYTES": http.post("/v1/placements", content=gzip.compress(b" " * 10**6), headers=packed),
            "MUSTER_MAX_MODEL_BYTES": http.put("/v1/models/m", content=iter([b"0" * 5000] * 2)),
            "MUSTER_MAX_OPERATIONS": http.put("/v1/models/m", json=graph("a=Abs(x) b=Abs(a) c=Abs(b) d=Abs(c)")),
            "64 levels": http.post("/v1/placements", content="[" * 4000),
        }
        assert {words: x.status_code for words, x in answers.items() if words in x.text} == dict.fromkeys(answers, 413)
        counting(server, ENDLESS)
        assert http.post("/v1/placements", json=examples.RUN).status_code == 503
        reader = bearer(server.token("read"))
        assert [http.get("/v1/workers", headers=reader).status_code for _ in range(45)].count(429) > 5
        assert http.get("/v1/workers").is_success


def test_quarantine_and_the_audit_trail(server, name):
    server.add(name, capabilities())
    server.client.quarantine(name, "Overheats")
    with pytest.raises(NoDevice, match="quarantined: Overheats"):
        server.client.place(graph=examples.GRAPH, devices=[name])
    server.client.quarantine(name, None)
    trail = server.http.get("/v1/audit", params={"subject": name}).json()["items"]
    actions = ["release device", "quarantine device", "upload capabilities", "register device"]
    assert [(x["actor"], x["action"]) for x in trail] == [("admin", action) for action in actions]


def test_metrics_and_logs_hold_no_names_and_no_tokens(process_server, name):
    process_server.client.run({"x": [1, 2, 3]}, graph=examples.GRAPH)
    assert (
        process_server.http.get(f"/v1/devices/{name}", headers={"X-Request-Id": name}).headers["x-request-id"] == name
    )
    metrics = process_server.http.get("/metrics").text
    grafana = (Path(__file__).parents[2] / "examples/grafana.json").read_text()
    assert name not in metrics
    assert [metric for metric in re.findall(r"muster_\w+", grafana) if metric not in metrics] == []
    line = json.loads(eventually(lambda: next((x for x in process_server.log.splitlines() if name in x), None)))
    assert (line["requestId"], line["status"], line["actor"]) == (name, 404, "admin")
    assert TOKEN not in process_server.log

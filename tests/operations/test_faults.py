"""Real processes are killed, starved and cut off. Nothing acknowledged may be lost, and every accepted run must end."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from onnx.helper import make_node

from app.api import examples
from app.client import outputs_of
from tests.support.documents import capabilities, onnx_model
from tests.support.processes import TOKEN, Postgres, Process, Server, eventually
from tests.support.work import A_SECOND_OR_TWO, ENDLESS, counted, counting


def kill_the_busy_worker(server, spare=()):
    pid = eventually(lambda: next((x.pid for x in server.client.workers() if x.load and x.pid not in spare), None))
    worker = psutil.Process(pid)
    before = sum(worker.cpu_times()[:2])
    eventually(lambda: sum(worker.cpu_times()[:2]) > before + 0.2)
    worker.kill()
    return pid


def test_a_step_falls_back_when_its_worker_dies_unless_that_is_forbidden(tmp_path):
    with Server(tmp_path, workers=2) as server:
        run = counting(server, A_SECOND_OR_TWO, devices=["local-0"])
        kill_the_busy_worker(server)
        assert counted(server, run) == A_SECOND_OR_TWO
        ended = server.client.get_run(run.id)
        assert (ended.steps[0].device, ended.fallbacks[0].cause.code) == ("local-1", "WORKER_LOST")
        run = counting(server, A_SECOND_OR_TWO, devices=["local-1"], fallback=False)
        kill_the_busy_worker(server)
        ended = server.client.wait(run.id)
        assert (ended.status, ended.steps[0].device, ended.fallbacks) == ("SUCCEEDED", "local-1", [])


def test_a_run_that_kills_its_workers_fails_alone(tmp_path):
    with Server(tmp_path, max_run_attempts=2) as server:
        killer = counting(server, ENDLESS)
        others = [counting(server, trips) for trips in (5, 6)]
        first = kill_the_busy_worker(server)
        assert [counted(server, run) for run in others] == [5, 6]
        kill_the_busy_worker(server, spare=[first])
        assert server.client.wait(killer.id).error.code == "WORKER_LOST"


def test_a_runtime_that_crashes_costs_one_run(tmp_path):
    slow = onnx_model([make_node("MatMul", ["x", "x"], ["y"])], {"x": np.ones((1, 1), "f")}, ["y"])
    for dim in slow.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = "size"
    with Server(tmp_path, workers=0, max_run_attempts=1) as server:
        flags = "--name", "ort", "--backend", "onnxruntime:CPU", "--quick"
        with Process(tmp_path / "worker", "worker", *flags, url=server.url, token=TOKEN):
            server.client.add_model("square", slow.SerializeToString())
            eventually(lambda: list(server.client.workers()), 90)
            run = server.client.run({"x": np.ones((4000, 4000), "f")}, model="square", wait=False).run
            kill_the_busy_worker(server)
            assert server.client.wait(run.id).error.code == "WORKER_LOST"
            eventually(lambda: list(server.client.workers()), 90)
            assert outputs_of(server.client.run({"x": [[3]]}, model="square").run)["y"].tolist() == [[9]]


def test_runs_and_uploads_outlive_the_service(tmp_path):
    with Server(tmp_path) as server:
        runs = [counting(server, trips) for trips in (A_SECOND_OR_TWO, 7)]
        server.add("board", capabilities(0.25))
        server.kill()
        server.start()
        assert [counted(server, run) for run in runs] == [A_SECOND_OR_TWO, 7]
        assert server.client.capabilities("board").capabilities == capabilities(0.25)
        assert server.client.device("local-0").revision == 1


def test_postgresql_restarts_under_a_run(tmp_path):
    with Postgres() as postgres, Server(tmp_path, database_url=postgres.new_database()) as server:
        run = counting(server, A_SECOND_OR_TWO)
        postgres.stop()
        refused = server.http.put("/v1/devices/board", json={"type": "GPU"})
        assert (refused.status_code, "retry-after" in refused.headers) == (503, True)
        assert (server.http.get("/readyz").status_code, server.http.get("/healthz").status_code) == (503, 200)
        postgres.start()
        assert counted(server, run) == A_SECOND_OR_TWO


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs Linux")
def test_a_full_disk_refuses_writes_and_loses_nothing(tmp_path):
    with Server(tmp_path, workers=0, log_level="error") as server:
        server.add("board", capabilities(1))
        unlimited = server.process.rlimit(psutil.RLIMIT_FSIZE)
        server.process.rlimit(psutil.RLIMIT_FSIZE, (10, unlimited[1]))
        answers = [
            server.http.put("/v1/devices/board/capabilities", json=capabilities(2)),
            server.http.put("/v1/models/m", json=examples.GRAPH),
        ]
        assert [(x.status_code, x.headers["retry-after"]) for x in answers] == [(503, "2")] * 2
        server.process.rlimit(psutil.RLIMIT_FSIZE, unlimited)
        assert server.client.upload("board", capabilities(3)).revision == 2
        assert server.client.add_model("m", json.dumps(examples.GRAPH).encode()).version == 1


def test_an_endless_loop_ends_by_deadline_or_by_cancelling(process_server):
    server = process_server
    assert (
        counting(server, ENDLESS, wait=True, timeout_seconds=0.3, require_worker=True).error.code == "DEADLINE_EXCEEDED"
    )
    running, queued = (counting(server, ENDLESS, require_worker=True) for _ in range(2))
    assert [server.client.cancel(run.id).status for run in (queued, running)] == ["CANCELLED"] * 2
    done = counting(server, 3, wait=True, require_worker=True)
    assert server.client.cancel(done.id).status == "SUCCEEDED"


def test_a_repeated_request_runs_once(server, name):
    def post(body):
        return server.http.post("/v1/placements", json=body, headers={"Idempotency-Key": name})

    with ThreadPoolExecutor(6) as pool:
        runs = [answer.json()["run"] for answer in pool.map(post, [examples.RUN] * 6)]
    assert runs == [runs[0]] * 6
    assert (runs[0]["outputs"]["y"]["data"], post(examples.PLACE).status_code) == ([0, 1, 6], 409)

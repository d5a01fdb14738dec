"""Tunings and variants, through the API."""

from datetime import timedelta

import numpy as np
import pytest
from onnx import helper

from app.errors import Forbidden, Invalid, NotFound
from app.schemas.measurements import ErrorCode, Result
from app.store.database import Database, now
from app.store.upkeep.expiry import expire
from tests.support.agents import ManualAgent, relu_graph, timed
from tests.support.documents import onnx_model
from tests.support.in_process import InProcessServer
from tests.support.processes import TOKEN, Process, Server, eventually

OFFER = {"threads": ["1", "2", "4", "8"], "mode": ["a", "b"]}
BEST = {"threads": "4", "mode": "b"}


def board(variant):
    if variant == {"threads": "8", "mode": "a"}:
        return Result.failure(ErrorCode.CRASHED, "Out of memory.")
    by_threads = {"1": 400, "2": 200, "4": 100, "8": 150}
    return timed(by_threads[variant.get("threads", "1")] * (1 if variant.get("mode") == "b" else 2))


def work(agent, device=board):
    """Until nothing is left. Returns the tasks."""
    tasks = []
    while assignment := agent.take():
        agent.source.report(assignment, device(assignment.task.variant))
        tasks.append(assignment.task)
    return tasks


def attach(server, name):
    server.client.add_model(name, relu_graph(label=name))
    return ManualAgent(server, name, variants=OFFER)


def tune(server, agent, device=board, **request):
    started = server.client.start_tuning([agent.name], devices=[agent.name], **request)
    work(agent, device)
    (result,) = server.client.tuning(started.id).results
    return result


@pytest.fixture
def agent(server, name):
    return attach(server, name)


def test_the_winner_is_used_by_benchmarks_checks_and_later_versions(server, agent, name):
    client = server.client
    result = tune(server, agent)
    assert (result.best.variant, result.speed_up, result.best.kind) == (BEST, 8, "benchmark")
    assert [x.error.detail for x in result.tried if x.error] == ["Out of memory."]
    assert list(client.measurements(device=name, open=True)) == []
    (choice,) = client.variants(model=name)
    assert (choice.variant, choice.speed_up, choice.metric) == (BEST, 8, "medianUs")

    client.add_model(name, relu_graph(label="later"))
    benchmark = client.start_benchmark([name], devices=[name])
    client.start_check(client.add_draft(relu_graph(label="draft")).id, devices=[name], against=name)
    assert [task.variant for task in work(agent)] == [BEST] * 3
    assert client.benchmark(benchmark.id).measurements[0].verdict.compared_with == result.best.id


def test_a_slow_variant_is_a_series_of_its_own(server, agent, name):
    outcomes = []
    for variant in (BEST, {}, {"threads": "1"}):
        benchmark = server.client.start_benchmark([name], devices=[name], variant=variant)
        work(agent)
        outcomes.append(server.client.benchmark(benchmark.id).measurements[0].outcome)
    assert outcomes == ["NO_BASELINE", "NO_BASELINE", "PASSED"]


@pytest.mark.parametrize("variant", [{"run": "true"}, {"mode": "c"}])
def test_only_what_is_offered_can_be_chosen(server, agent, name, variant):
    with pytest.raises(Invalid, match="offers"):
        server.client.start_benchmark([name], devices=[name], variant=variant)
    with pytest.raises(Invalid, match="offers"):
        server.client.set_variant(name, name, variant)


def test_a_variant_is_set_and_cleared_and_lapses_with_its_offer(server, agent, name):
    client = server.client
    assert client.offered_variants(name) == OFFER
    assert client.set_variant(name, name, {"threads": "2"}).variant == {"threads": "2", "mode": "a"}
    agent = ManualAgent(server, name, variants={"threads": ["1", "4"]})
    client.start_benchmark([name], devices=[name])
    assert ([x.variant for x in work(agent)], next(client.variants(device=name)).is_offered) == ([{}], False)
    client.clear_variant(name, name)
    with pytest.raises(NotFound):
        client.clear_variant(name, name)


@pytest.mark.parametrize(("device", "kept"), [(board, [BEST]), (lambda _: timed(100), [])])
def test_a_new_driver_has_the_winner_confirmed(server, agent, name, device, kept):
    tune(server, agent)
    tasks = work(ManualAgent(server, name, driver="2", variants=OFFER), device)
    assert not any(task.is_screening for task in tasks)
    assert [(x.variant, x.driver_version) for x in server.client.variants(model=name)] == [(x, "2") for x in kept]
    assert work(ManualAgent(server, name, driver="2", variants=OFFER)) == []


def test_a_cancelled_tuning_keeps_its_trials_and_changes_nothing(server, agent, name):
    started = server.client.start_tuning([name], devices=[name])
    agent.answer(timed(800))
    server.client.cancel_benchmark(started.id)
    tuning = server.client.tuning(started.id)
    (result,) = tuning.results
    assert (tuning.status, result.is_finished, result.best, agent.take()) == ("CANCELLED", True, None, None)
    assert "cancelled" in result.reason and result.tried[0].screening
    assert list(server.client.variants(model=name)) == []


def test_bad_requests_are_refused_before_anything_is_measured(server, agent, name):
    for request, words in (
        ({"metric": "medianMs"}, "medianUs"),
        ({"metric": "missedShare"}, "--scenario paced"),
        ({"budgets": ["fast"]}, "no budget"),
        ({"shapes": [{"x": [1, 4]}, {"x": [2, 4]}]}, "one variant"),
    ):
        with pytest.raises(Invalid, match=words):
            server.client.start_tuning([name], devices=[name], **request)
    limited = server.client_with(server.client.create_token(name, "upload", models="other*").token)
    with pytest.raises(Forbidden):
        limited.start_tuning([name], devices=[name])
    with pytest.raises(Forbidden):
        limited.set_variant(name, name, BEST)
    assert agent.take() is None


def test_trials_expire_except_those_behind_a_variant_in_use(tmp_path, database_url):
    with InProcessServer(tmp_path, database_url=database_url) as server:
        agent = attach(server, "m")
        first, second = (tune(server, agent).best for _ in range(2))
        database = Database(database_url)
        with database.write() as connection:
            expire(connection, now() + timedelta(seconds=1))
        database.close()
        assert server.client.tuning(second.benchmark).results[0].default
        assert [x.id for x in server.client.measurements() if x.benchmark == first.benchmark] == [first.id]


def test_the_commands_tune_show_set_and_clear(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = tmp_path / "board.sh"
    script.write_text(
        'echo "Inference timings in us: Init: 1, First inference: 1, Warmup (avg): 1, Inference (avg): $1"'
    )
    flags = "--name", "board", "--backend", "command", "--vary", "us=900,300,600"
    options = "--option", f"run=sh {script} {{us}} {{model}}", "--option", "driver=1"
    relu = helper.make_node("Relu", ["x"], ["y"])
    with Server(tmp_path, workers=0) as server:
        server.client.add_model("m", onnx_model([relu], {"x": np.ones(4, np.float32)}, ["y"]).SerializeToString())
        with Process(tmp_path / "agent", "agent", *flags, *options, url=server.url, token=TOKEN) as process:
            eventually(lambda: "is ready" in process.log)
            done = server.cli("tune", "m")
            assert (done.returncode, "3.00x" in done.stdout, "us=300" in done.stdout) == (0, True, True), done
            done = server.cli("tune", "m", "--budget", "medianUs<=100")
            assert (done.returncode, "No variant will do" in done.stdout) == (1, True), done
        tuning = next(server.client.variants()).tuning
        assert "quick look" in server.cli("variants", "show", tuning).stdout
        assert "900" in server.cli("variants", "offered", "board").stdout
        assert server.cli("variants", "set", "m", "us=600", "-d", "board").returncode == 0
        assert "us=600" in server.cli("variants").stdout
        assert server.cli("variants", "clear", "m", "-d", "board").returncode == 0
        assert list(server.client.variants()) == []

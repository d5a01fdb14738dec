"""The variant in use decides where a model stands, and is the one that plans name and runs use."""

import contextlib
import json
import threading

import pytest

from app.backends.interface import STRICT, BackendConfig
from app.backends.table import BACKENDS, Family
from app.client import outputs_of
from app.errors import Conflict, NoDevice
from app.schemas.measurements import ErrorCode, Result
from tests.support.agents import ManualAgent, relu_graph, timed
from tests.support.backends import HalfPrecisionBackend
from tests.support.documents import capabilities, graph
from tests.support.in_process import InProcessServer
from tests.support.metered import measure
from tests.support.pages import csv_rows, text_of
from tests.support.processes import eventually

OFFER = {"threads": ["1", "2", "4"], "mode": ["a", "b"]}
FOUR = {"threads": "4", "mode": "a"}


def board(server, name):
    server.client.add_model(name, relu_graph((300, 300), name))
    return ManualAgent(server, name, variants=OFFER)


def stands(server, name, **request):
    """Placement and the table must agree."""
    plan = server.client.place(model=name, devices=[name], **request)
    (row,) = csv_rows(server, "/models.csv", model=name, q=name)
    assert (row["evidence"], float(row["time_us"])) == (plan.evidence, pytest.approx(plan.estimated_us))
    (host,) = server.client.rank(model=name, devices=[name]).items
    assert plan.variant == plan.candidates[0].variant == host.variant
    return plan.evidence, round(plan.estimated_us), plan.variant


def test_only_the_variant_in_use_has_a_say(server, name):
    agent = board(server, name)
    measure(server, name, agent, timed(4000))
    measure(server, name, agent, timed(1000), variant={"threads": "4"})
    measure(server, name, agent, Result.failure(ErrorCode.CRASHED, "Bus error"), variant={"mode": "b"})
    assert stands(server, name) == ("measured", 4000, {})
    server.client.set_variant(name, name, {"threads": "4"})
    assert stands(server, name) == ("measured", 1000, FOUR)
    assert 'with threads=4">1 ms' in server.http.get("/models", params={"model": name, "q": name}).text
    printed = server.cli("place", name, "-d", name).stdout
    assert printed.count("threads=4 mode=a") == 2
    server.client.set_variant(name, name, {"mode": "b"})
    with pytest.raises(NoDevice, match="Bus error"):
        server.client.place(model=name, devices=[name])
    server.client.clear_variant(name, name)
    assert stands(server, name) == ("measured", 4000, {})
    server.client.set_variant(name, name, {"threads": "4"})
    ManualAgent(server, name, variants={"threads": ["1", "2"]})
    assert stands(server, name) == ("measured", 4000, {})


def test_a_variant_without_a_result_has_only_an_estimate(sqlite_server, name):
    agent = board(sqlite_server, name)
    measure(sqlite_server, name, agent, timed(4000))
    sqlite_server.client.set_variant(name, name, FOUR)
    plan = sqlite_server.client.place(model=name, devices=[name])
    assert (plan.evidence, plan.source, plan.next_measurement.device) == ("fitted", "estimated", name)
    assert f"not measured with threads=4 mode=a on {name}" in " ".join(plan.notes)
    measure(sqlite_server, name, agent, timed(1000))
    assert stands(sqlite_server, name) == ("measured", 1000, FOUR)
    sqlite_server.client.add_model(name, relu_graph((300, 300), f"{name}2"))
    assert stands(sqlite_server, name) == ("fitted", 4000, FOUR)


def test_a_choice_is_for_one_name_and_teaches_no_estimate(sqlite_server, name):
    client = sqlite_server.client
    agent = board(sqlite_server, name)
    measure(sqlite_server, name, agent, timed(4000))
    client.set_variant(name, name, FOUR)
    measure(sqlite_server, name, agent, timed(1000))
    client.add_model(f"twin-{name}", relu_graph((300, 300), name))
    client.add_model(f"other-{name}", relu_graph((300, 300), f"other{name}"))
    asked = [{"model": f"twin-{name}"}, {"graph": json.loads(relu_graph((300, 300), name))}, {"model": f"other-{name}"}]
    plans = [client.place(devices=[name], **each) for each in asked]
    assert [(round(plan.estimated_us), plan.variant) for plan in plans] == [(4000, {})] * 3


def test_a_tunings_trials_change_nothing_until_one_has_won(sqlite_server, name):
    agent = board(sqlite_server, name)
    measure(sqlite_server, name, agent, timed(4000))
    sqlite_server.client.start_tuning([name], devices=[name])
    while assignment := agent.take():
        assert stands(sqlite_server, name) == ("measured", 4000, {})
        agent.source.report(assignment, timed(6000 / int(assignment.task.variant["threads"])))
    assert stands(sqlite_server, name) == ("measured", 1500, FOUR)


def test_a_check_is_held_to_the_last_version_that_passed_with_the_variant_in_use(sqlite_server, name):
    client = sqlite_server.client
    agent = board(sqlite_server, name)
    measure(sqlite_server, name, agent, timed(4000))
    client.add_model(name, relu_graph((300, 300), f"{name}2"))
    measure(sqlite_server, name, agent, timed(4000))
    measure(sqlite_server, name, agent, Result.failure(ErrorCode.CRASHED, "Bus error"), variant={"mode": "b"})
    draft = client.add_draft(relu_graph((300, 300), f"{name}3"), name)
    client.start_check(draft.id, against=name, devices=[name])
    assert [x.model_version for x in client.measurements(model=name, status="QUEUED")] == [2]


def test_a_split_plan_has_the_defaults(sqlite_server, name):
    client = sqlite_server.client
    client.add_model(name, json.dumps(graph(f"{name}=Relu(x) y=Abs({name})", shape=[4])))
    with scaling_worker(sqlite_server, name):
        sqlite_server.add(f"{name}-abs", capabilities(ops="Abs"), host=client.device(name).host)
        client.set_variant(name, name, {"factor": "3"})
        plan = client.run({"x": [1, 2, 3, 4]}, model=name, devices=[name, f"{name}-abs"])
    assert (len(plan.steps), plan.variant, outputs_of(plan.run)["y"].tolist()) == (2, {}, [1, 2, 3, 4])
    assert "factor=3 only for the whole model" in " ".join(plan.notes)


@pytest.mark.parametrize("is_tuned", [True, False])
@pytest.mark.parametrize("four_us", [100_000, 300_000, 800_000])
def test_a_split_is_priced_by_the_defaults_that_it_runs_with(server, name, four_us, is_tuned):
    client = server.client
    client.add_model(name, json.dumps(graph(f"{name}=Abs(x) y=Relu({name})", shape=[300, 300])))
    agent = ManualAgent(server, name, variants={"threads": ["1", "4"]})
    server.add(f"{name}-relu", capabilities(0.01, ops="Relu"), host=client.device(name).host)
    client.upload(name, capabilities() | {"driverVersion": "1"})
    results = {"1": timed(400_000, peak_bytes=9000), "4": timed(four_us, peak_bytes=1000)}
    if is_tuned:
        client.start_tuning([name], devices=[name], metric="peakBytes")
        while assignment := agent.take():
            agent.source.report(assignment, results[assignment.task.variant["threads"]])
    else:
        measure(server, name, agent, results["1"])
        client.set_variant(name, name, {"threads": "4"})
        measure(server, name, agent, results["4"])
    assert client.place(model=name, devices=[name]).estimated_us == pytest.approx(four_us)
    plan = client.place(model=name, devices=[name, f"{name}-relu"])
    # A split leaves half of the defaults' time.
    assert plan.estimated_us == pytest.approx(min(four_us, 200_000), rel=0.05)
    assert len(plan.steps) == (1 if four_us < 200_000 else 2)


class ScalingBackend(HalfPrecisionBackend):
    """Its outputs show both the variant that it was loaded with and the one that is in effect."""

    name = "scaling"
    may_go_on = threading.Event()
    _thread = threading.local()

    def __init__(self, config):
        super().__init__()
        self._factor = int(config.options.get("factor", 1))

    def settings(self, config):
        return {"factor": ["1", "2", "3"]}

    @contextlib.contextmanager
    def in_effect(self, config):
        self._thread.factor = int(config.options.get("factor", 1))
        yield
        del self._thread.factor

    def load(self, graph, numerics=STRICT):
        loaded = super().load(graph, numerics)
        run = loaded.run

        def scaled(*arguments):
            assert self.may_go_on.wait(30)
            factor = self._factor * getattr(self._thread, "factor", 1)
            return {key: factor * value for key, value in run(*arguments).items()}

        loaded.run = scaled
        return loaded


@pytest.fixture(autouse=True)
def _scaling_is_a_back_end(monkeypatch):
    monkeypatch.setitem(
        BACKENDS, "scaling", Family(f"{__name__}:ScalingBackend", options={"factor": "Scales the outputs"})
    )
    ScalingBackend.may_go_on.set()


def scaling_worker(server, name):
    return server.worker(name, ScalingBackend(BackendConfig("scaling")))


def test_runs_follow_the_choice_and_their_times_are_filed_under_it(server, name):
    client = server.client
    client.add_model(name, relu_graph([1], name))
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}], "parameters": {"devices": name}}

    def answers():
        """Later calls share a plan, and then take the quick path."""
        inferred = [server.http.post(f"/v2/models/{name}/infer", json=body).json() for _ in range(5)]
        run = client.run({"x": [1]}, model=name, devices=[name]).run
        return {each["outputs"][0]["data"][0] for each in inferred} | {outputs_of(run)["y"][0]}

    with scaling_worker(server, name):
        assert answers() == {1}
        earlier = client.place(model=name, devices=[name])
        for factor in (2, 3):
            client.set_variant(name, name, {"factor": str(factor)})
            assert answers() == {factor * factor}
        refusal = server.http.post(f"/placements/{earlier.id}/run")
        assert (refusal.status_code, "another variant" in text_of(refusal)) == (409, True)
        client.clear_variant(name, name)
        assert answers() == {1}
        eventually(lambda: {x.variant.get("factor") for x in client.measurements(model=name)} == {None, "2", "3"})


def test_a_run_that_is_taken_over_keeps_its_variant(tmp_path):
    with InProcessServer(tmp_path, workers=0) as first, scaling_worker(first, "board"):
        first.client.add_model("m", relu_graph([1]))
        first.client.set_variant("m", "board", {"factor": "3"})
        ScalingBackend.may_go_on.clear()
        run = first.client.run({"x": [1]}, wait=False, model="m", fallback=False).run
        first.client.clear_variant("m", "board")
    ScalingBackend.may_go_on.set()
    with InProcessServer(tmp_path, workers=0) as second, scaling_worker(second, "board"):
        assert outputs_of(second.client.wait(run.id))["y"].tolist() == [9]


def test_a_live_workers_offer_is_the_devices(sqlite_server, name):
    ManualAgent(sqlite_server, name, variants=OFFER)
    with scaling_worker(sqlite_server, name):
        with pytest.raises(Conflict):
            ManualAgent(sqlite_server, name, variants=OFFER)
        assert sqlite_server.client.offered_variants(name) == {"factor": ["1", "2", "3"]}

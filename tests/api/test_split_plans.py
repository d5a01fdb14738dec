import numpy as np
import pytest

from app.client import outputs_of
from tests.support.documents import capabilities, graph, tensor

FORK = graph("a=Tanh(x) b=Abs(x) c=Neg(b) y=Add(a,c)", "y,b", shape=[4])
X = np.float32([-1, 0, 2, 3])


@pytest.fixture
def pair(sqlite_server, name):
    for suffix, ops in (("a", "Tanh Add Gather"), ("b", "Abs Neg")):
        sqlite_server.add(name + suffix, capabilities(ops=ops), host=name)
    return [name + "a", name + "b"]


@pytest.mark.parametrize("executor", ["linear", "dataflow", "parallel"])
@pytest.mark.parametrize("strategy", ["auto", "nnapi", "heft"])
def test_a_split_run_gives_the_unsplit_outputs(sqlite_server, pair, strategy, executor):
    placement = sqlite_server.client.run({"x": X}, graph=FORK, devices=pair, strategy=strategy, executor=executor)
    whole = outputs_of(sqlite_server.client.run({"x": X}, graph=FORK, require_worker=True).run)
    assert {step.device for step in placement.run.steps} == set(pair)
    assert all(np.array_equal(array, whole[name]) for name, array in outputs_of(placement.run).items())


@pytest.mark.parametrize(
    ("options", "scopes"),
    [({}, ["step", "graph"]), ({"fallback": False}, []), ({"partitioning": "withoutFallback"}, [])],
)
def test_fallback_tries_the_step_and_then_the_graph(sqlite_server, pair, options, scopes):
    model = graph("t=Abs(x) y=Gather(t,i)", shape=[4], i=tensor(1, type="TENSOR_INT64"))
    run = sqlite_server.client.run({"x": X, "i": [9]}, graph=model, devices=pair, **options).run
    assert (run.status, [x.scope for x in run.fallbacks]) == ("FAILED", scopes)


def test_the_whole_graph_succeeds_where_one_step_handed_the_next_a_bad_value(sqlite_server, name):
    """In float16 the index 2051 becomes 2052, which is past the end on whichever worker looks it up."""
    operations = [("t", "Relu", "x", {}), ("i", "Cast", "t", {"to": 7}), ("y", "Gather", "table,i", {})]
    model = graph(operations, shape=[1], table=tensor(2052))
    sqlite_server.add(f"{name}-half", capabilities(relaxed=0.1, ops="Relu"), host=name)
    sqlite_server.add(f"{name}-rest", capabilities(ops="Cast Gather"), host=name)
    inputs = {"x": [2051], "table": np.arange(2052, dtype="f")}
    run = sqlite_server.client.run(inputs, graph=model, devices=[f"{name}-half", f"{name}-rest"], relaxed=True).run
    assert (run.status, [x.scope for x in run.fallbacks]) == ("SUCCEEDED", ["step", "graph"])
    assert (outputs_of(run)["y"].tolist(), run.steps[-1].device) == ([2051], "local-0")


def test_a_dataflow_run_starts_with_the_longest_path(sqlite_server, pair):
    placement = sqlite_server.client.run({"x": X}, graph=FORK, devices=pair, executor="dataflow", strategy="nnapi")
    by_rank = sorted(placement.steps, key=lambda step: -step.rank)
    assert [step.device for step in placement.run.steps] == [step.device for step in by_rank]


def test_support_ranking_and_advice(sqlite_server, pair, name):
    report = sqlite_server.client.support(pair[1], graph=FORK)
    assert [(x.operation, [y.code for y in x.reasons]) for x in report.operations if not x.supported] == [
        (operation, ["OPERATOR_UNSUPPORTED"]) for operation in "ay"
    ]
    (host,) = sqlite_server.client.rank(graph=FORK, devices=pair).items
    assert (host.host, set(host.shares), sum(host.shares.values())) == (name, set(pair), pytest.approx(1))
    refused = sqlite_server.http.post(
        "/v1/placements", json={"graph": graph("y=Elu(x)"), "devices": pair, "advice": True}
    )
    assert refused.json()["advice"][0]["op"] == "Elu"

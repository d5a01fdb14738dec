"""If and Loop, partitioned inside as NNAPI does it: planned, priced and run."""

import numpy as np
import pytest

from app.client import outputs_of
from tests.support.documents import capabilities, constant, device, graph, plan, tensor

FLAG = tensor(type="TENSOR_BOOL8")
COUNT = tensor(type="TENSOR_INT64")
DEVICES = [device("cpu", capabilities(1.0), "CPU"), device("npu", capabilities(0.01, ops="Mul Neg"))]


def subgraph(operations, outputs, inputs=()):
    return {"operations": graph(operations)["operations"], "inputs": list(inputs), "outputs": outputs.split(",")}


def branching(size=2):
    branches = {"then_branch": subgraph("p=Mul(x,w)", "p"), "else_branch": subgraph("t=Neg(x) r=Add(t,w)", "r")}
    operands = {"c": FLAG, "x": tensor(size), "w": constant([3.0])}
    return graph([("y", "If", "c", branches)], **operands) | {"inputs": ["c", "x"]}


def looping():
    """Multiplies by x on every pass, negates or not by a nested If, and stops once past 100."""
    branches = {"then_branch": subgraph("p=Mul(s,x)", "p"), "else_branch": subgraph("r=Neg(s)", "r")}
    operations = [("u", "If", "c", branches), ("v", "Add", "u,x", {}), ("again", "Less", "v,top", {})]
    loop = ("y", "Loop", "n,,x", {"body": subgraph(operations, "again,v", ["i", "go", "s"])})
    return graph([loop], n=COUNT, c=FLAG, x=tensor(), top=constant(100.0)) | {"inputs": ["n", "c", "x"]}


def inside(step):
    return {key: [(x.device, *x.operations) for x in each.steps] for key, each in step.subgraphs.items()}


@pytest.fixture
def names(sqlite_server, name):
    sqlite_server.add(f"{name}-cpu", capabilities(1.0), type="CPU")
    sqlite_server.add(f"{name}-npu", capabilities(0.01, ops="Mul Neg"))
    return [f"{name}-cpu", f"{name}-npu"]


def test_the_branches_of_an_if_that_the_cpu_wins_are_partitioned_and_priced():
    answer = plan(branching(), *DEVICES, strategy="nnapi")
    [step] = answer.steps
    assert inside(step) == {"then_branch": [("npu", "p")], "else_branch": [("npu", "t"), ("cpu", "r")]}
    then = step.subgraphs["then_branch"]
    assert [(x.tensor, x.from_, x.to) for x in then.movements] == [("x", "cpu", "npu"), ("p", "npu", "cpu")]
    assert then.estimated_us == pytest.approx(then.steps[0].estimated_us + 2 * 20.002)
    assert answer.estimated_us == pytest.approx(np.mean([x.estimated_us for x in step.subgraphs.values()]))
    assert answer.revisions.keys() == {"cpu", "npu"}


@pytest.mark.parametrize(
    ("size", "options"), [(None, {}), (2, {"pin": {"y": "cpu"}}), (2, {"exclude": {"If": ["npu"]}})]
)
def test_it_stays_whole_with_unknown_sizes_or_by_request(size, options):
    assert plan(branching(size), *DEVICES, strategy="nnapi", **options).is_on_one_device


def test_auto_partitions_inside_only_where_that_pays():
    assert plan(branching(), *DEVICES).is_on_one_device
    links = [{"to": to, "bytes": 2**24, "us": 1} for to in ("cpu", "npu")]
    cpu = device("cpu", capabilities(1.0, transfers=links), "CPU")
    npu = device("npu", capabilities(0.01, ops="Mul Neg", transfers=links))
    assert not plan(branching(2**20), cpu, npu).is_on_one_device


@pytest.mark.parametrize(("c", "y", "ran_on"), [(True, [3, 6], ["npu"]), (False, [2, 1], ["npu", "cpu"])])
def test_only_the_branch_taken_runs_and_on_its_devices(sqlite_server, names, c, y, ran_on):
    run = sqlite_server.client.run(
        {"c": c, "x": [1, 2]}, graph=branching(), devices=names, strategy="nnapi", verify=True
    ).run
    assert outputs_of(run)["y"].tolist() == y
    assert [step.device[-3:] for step in run.steps] == ran_on
    assert run.accuracy.passed


@pytest.mark.parametrize("executor", ["linear", "dataflow", "parallel"])
@pytest.mark.parametrize(
    ("n", "c", "y", "passes"), [(0, True, 2, 0), (3, True, 30, 3), (50, True, 126, 5), (3, False, 0, 3)]
)
def test_a_loop_runs_its_nested_plan_on_every_pass(sqlite_server, names, executor, n, c, y, passes):
    options = {"devices": names, "strategy": "nnapi", "executor": executor}
    run = sqlite_server.client.run({"n": n, "c": c, "x": 2}, graph=looping(), **options).run
    assert outputs_of(run)["y"].tolist() == y
    assert sum(step.passes for step in run.steps if step.device.endswith("npu")) == passes


def test_an_endless_loop_ends_at_the_deadline(sqlite_server, names):
    options = {"devices": names, "strategy": "nnapi", "timeout_seconds": 0.2}
    run = sqlite_server.client.run({"n": 2**62, "c": False, "x": 2}, graph=looping(), **options).run
    assert run.error.code == "DEADLINE_EXCEEDED"

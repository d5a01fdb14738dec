"""The scenarios of Samsung ONE's scheduler tests."""

import pytest

from app.capability.curves import Curve
from app.planning.cost.model import CostModel
from app.planning.cost.workload import Workload
from app.planning.strategies.heft import Heft, exec_time
from app.schemas.plan_options import PlanOptions
from tests.support.documents import F32, capabilities, device, graph, plan, resolved

BYTES, BACKENDS, EXECUTORS = 4 * 268203, ("cpu", "gpu", "npu"), ("linear", "dataflow", "parallel")
STRAIGHT = graph("add=Add(a,b) sub=Sub(add,c) mul=Mul(sub,d)", shape=[268203])
# Div stands in for ONE's FullyConnected, so that every tensor has one size.
BRANCHED = graph(
    "add=Add(a,b) mul1=Mul(add,c) mul2=Mul(mul1,d) fc1=Div(add,e) fc2=Div(fc1,f) sub=Sub(mul2,fc2)", shape=[268203]
)
ONE_EACH = {"cpu": {"Add": 1}, "gpu": {"Sub": 1}, "npu": {"Mul": 1}}
FAST_NPU = {"npu": dict.fromkeys(("Add", "Sub", "Mul", "Div"), 5000)}


def backends(times, transfer, usual=10000):
    def document(name):
        own = {"Add": usual, "Sub": usual, "Mul": usual + (usual > 10000), "Div": usual} | times.get(name, {})
        timings = [{"op": op, "type": F32, "bytes": 3 * BYTES, "us": us} for op, us in own.items() if us]
        transfers = [{"to": to, "bytes": BYTES, "us": transfer} for to in BACKENDS if transfer and to != name]
        return capabilities(timings=timings, transfers=transfers)

    return [device(name, document(name), "CPU" if name == "cpu" else "GPU") for name in BACKENDS]


def placed(model, devices, executor, **options):
    steps = plan(model, *devices, strategy="heft", executor=executor, **options).steps
    return {name: step.device for step in steps for name in step.operations}


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_straight_graph_follows_the_times_unless_transfers_are_dear(executor):
    assert placed(STRAIGHT, backends(ONE_EACH, 1), executor) == {"add": "cpu", "sub": "gpu", "mul": "npu"}
    assert set(placed(STRAIGHT, backends(ONE_EACH, 100_000), executor).values()) == {"cpu"}


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_branch_moves_only_in_parallel_and_only_if_that_pays(executor):
    found = placed(BRANCHED, backends(FAST_NPU | {"gpu": {"Mul": 6000, "Div": 6000}}, 1000), executor)
    moved = {name for name, backend in found.items() if backend != "npu"}
    assert moved in ([{"mul1", "mul2"}, {"fc1", "fc2"}] if executor == "parallel" else [set()])
    assert {found[name] for name in moved} <= {"gpu"}
    assert set(
        placed(BRANCHED, backends(FAST_NPU | {"gpu": {"Mul": 15001, "Div": 15001}}, 1000), executor).values()
    ) == {"npu"}


def test_profiling_fills_the_gaps_and_then_measures_transfers():
    gaps = {"cpu": {"Sub": None}, "npu": {"Mul": None}, "gpu": {"Div": None}}
    found = placed(BRANCHED, backends(gaps, None, 100_000), "dataflow", profiling=True)
    assert [found[name] for name in ("mul1", "mul2", "fc1", "fc2", "sub")] == ["npu", "npu", "gpu", "gpu", "cpu"]
    found = placed(BRANCHED, backends({}, None, 100_000), "dataflow", profiling=True)
    assert found == {"add": "cpu", "mul1": "gpu", "fc1": "npu", "mul2": "cpu", "fc2": "gpu", "sub": "npu"}


def test_ranks_and_finish_times_in_ones_arithmetic():
    def scheduled(model, devices):
        heft = Heft(CostModel(Workload(resolved(model)), devices, PlanOptions(executor="parallel")))
        heft.steps()
        return heft

    straight = scheduled(STRAIGHT, backends(ONE_EACH, 1))
    assert (straight.ranks, straight.finishes) == ([94264717, 62843144, 31421571], [2, 2005, 4008])
    branched = scheduled(BRANCHED, backends(FAST_NPU | {"gpu": {"Mul": 6000, "Div": 6000}}, 1000))
    assert sorted(branched.finishes) == [5000, 10000, 14000, 15000, 20000, 28000]


@pytest.mark.parametrize(
    ("records", "size", "us"),
    [
        *(([(100, 100), (200, 200)], size, us) for size, us in ((150, 150), (400, 400), (0, 1), (200, 200))),
        *(([(100, 300), (200, 100)], size, us) for size, us in ((400, 300), (250, 1))),
        ([(100, 888)], 5, 888),
        ([(0, 10), (3, 9)], 1, 10),
    ],
)
def test_exec_time(records, size, us):
    assert exec_time(Curve(records), size) == us

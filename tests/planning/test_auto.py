import itertools
import random

import numpy as np
import pytest

from app.errors import Invalid, NoDevice
from app.fleet.snapshot import Fleet
from app.planning.cost.checker import InvalidPlan, price
from app.planning.cost.model import CostModel, Step
from app.planning.cost.workload import Workload
from app.planning.eligible import EligibleDevices
from app.planning.evidence import FleetEvidence, WholeTime
from app.planning.place import place
from app.planning.ranking import rank_hosts
from app.planning.search.plan_selector import PlanSelector
from app.schemas.plan_options import PlanOptions, Strategy
from tests.planning.cases import random_case
from tests.support.documents import F16, F32, capabilities, constant, device, graph, plan, resolved, tensor

EDGES = [(1, 2), (1, 3), (1, 4), (1, 5), (1, 6), (2, 8), (2, 9), (3, 7), (4, 8), (4, 9), (5, 9), (6, 8)]
EDGES += [(7, 10), (8, 10), (9, 10)]
# Topcuoglu, Hariri and Wu (2002), and Arabnejad and Barbosa (2014): each processor's times, then the edges' costs.
PUBLISHED = {
    73: ("14 13 11 13 12 13 7 5 18 21", "16 19 13 8 13 16 15 11 12 7", "9 18 19 17 10 9 11 14 20 16"),
    113: ("22 22 32 7 29 26 14 29 15 13", "21 18 27 10 27 17 25 23 21 16", "36 18 43 4 35 24 30 36 8 33"),
}
EDGE_COSTS = {73: "18 12 9 11 14 19 16 23 27 23 13 15 17 11 13", 113: "17 31 29 13 7 3 30 16 11 7 57 5 9 42 7"}


@pytest.mark.parametrize("optimum", PUBLISHED)
def test_the_published_examples_reach_their_optima(optimum):
    tensors = {f"e{a}_{b}": tensor(int(cost)) for (a, b), cost in zip(EDGES, EDGE_COSTS[optimum].split(), strict=True)}

    def edges(task, end, otherwise):
        return ",".join(f"e{a}_{b}" for a, b in EDGES if (a, b)[end] == task) or otherwise

    model = graph(
        [(edges(n, 0, "y"), f"task.T{n}", edges(n, 1, "x"), {}) for n in range(1, 11)], **tensors, y=tensor(1)
    )
    links = [{"to": f"p{to}", "bytes": 4 * us, "us": us} for to in range(3) for us in (1, 100)]
    devices = []
    for at, row in enumerate(PUBLISHED[optimum]):
        timings = [
            {"op": f"task.T{n}", "type": F32, "bytes": 10**6, "us": int(us)} for n, us in enumerate(row.split(), 1)
        ]
        devices.append(
            device(f"p{at}", capabilities(ops={x["op"]: {} for x in timings}, timings=timings, transfers=links))
        )
    answer = plan(model, *devices, executor="parallel")
    assert (answer.estimated_us, answer.search) == (optimum, "exact")


@pytest.mark.parametrize("seed", range(24))
def test_small_graphs_match_exhaustive_search(seed):
    rng = random.Random(seed)
    model, fleet = random_case(rng, 6, 3)
    preference = ["FAST_SINGLE_ANSWER", "LOW_POWER", "SUSTAINED_SPEED"][seed % 3]
    limits = [{}, {"maxSteps": 2}, {"deadlineUs": plan(model, *fleet).estimated_us * 1.2}][seed // 3 % 3]
    options = PlanOptions.parse({"preference": preference, **limits})
    workload = Workload(resolved(model))
    costs = CostModel(workload, fleet, options)
    exhaustive = PlanSelector(options)
    searched = PlanSelector(options)
    for assignment in itertools.product(range(3), repeat=6):
        exhaustive.consider_assignment(costs, assignment)
    steps = place(workload, Fleet.of(*fleet), options).steps
    searched.consider(costs, [Step(int(x.device[1:]), tuple(map(workload.index.get, x.operations))) for x in steps])
    assert searched.bound == pytest.approx(exhaustive.bound)


@pytest.mark.parametrize("seed", range(12))
def test_auto_is_never_worse_and_always_the_same(seed):
    rng = random.Random(seed)
    model, fleet = random_case(rng, 60, *[(4, 1), (12, 1), (24, 6)][seed % 3])
    options = {"executor": ["linear", "dataflow", "parallel"][seed // 3 % 3], "acrossHosts": seed > 8}
    best = plan(model, *fleet, **options)
    assert best == plan(model, *fleet, **options)
    for strategy in Strategy:
        assert best.estimated_us <= plan(model, *fleet, strategy=strategy, **options).estimated_us + 1e-6
    if options["executor"] != "parallel":
        parts = [x.estimated_us for x in best.steps + best.movements]
        assert best.estimated_us == pytest.approx(sum(parts), abs=0.1)


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ([(0, (0,))], "not placed"),
        ([(0, (1, 0))], "before its input"),
        ([(0, (0, 1, 1))], "twice"),
        ([(1, (0, 1))], "cannot"),
    ],
)
def test_the_checker_refuses_a_bad_plan(steps, fault):
    devices = [device("a", capabilities()), device("b", capabilities(ops="Relu"))]
    with pytest.raises(InvalidPlan, match=fault):
        price(
            CostModel(Workload(resolved(graph("t=Relu(x) y=Abs(t)"))), devices, PlanOptions()),
            [Step(*x) for x in steps],
        )


IMAGE = graph("t=Relu(x) y=Tanh(t)", shape=[1, 8, 64, 64])


def test_a_layout_boundary_needs_a_device_that_permutes():
    pair = [device("a", capabilities(ops="Relu", layout="NCHW")), device("b", capabilities(ops="Tanh", layout="NHWC"))]
    with pytest.raises(NoDevice, match="permute"):
        plan(IMAGE, *pair)
    answer = plan(IMAGE, *pair, device("c", capabilities(ops="Abs", supportsPermutation=True)))
    assert [(x.kind, x.on) for x in answer.movements] == [("transfer", None), ("permute", "c")]


def test_a_plan_stays_on_one_host_unless_told_otherwise():
    pair = [device("a", capabilities(ops="Relu"), host="one"), device("b", capabilities(ops="Tanh"), host="two")]
    with pytest.raises(NoDevice):
        plan(IMAGE, *pair)
    (move,) = plan(IMAGE, *pair, acrossHosts=True).movements
    assert (move.estimated_us, move.source) == (pytest.approx(500 + 8 * 64 * 64 * 4 / 100), "estimated")


def test_host_transfers_are_charged_for_inputs_and_outputs():
    plain, linked = (plan(IMAGE, device("a", capabilities(transfers=x))) for x in ([], [{"bytes": 10**9, "us": 7}]))
    assert linked.estimated_us == linked.candidates[0].estimated_us == pytest.approx(plain.estimated_us + 14)


def test_sub_tensors_make_a_concat_free():
    model = graph([("a", "Relu", "x", {}), ("b", "Abs", "x", {}), ("y", "Concat", "a,b", {"axis": 0})])
    with_views = plan(model, device("d", capabilities(supportsSubTensorAlloc=True))).estimated_us
    assert with_views == plan(graph("a=Relu(x) b=Abs(x)", "a,b"), device("d", capabilities())).estimated_us


def test_float16_is_widened_but_float32_is_narrowed_only_when_relaxed():
    single = device("d", capabilities(floatingPoint={"half": {"supported": False}}))
    answer = plan(graph("t=Relu(x) y=Abs(t)", type=F16), single)
    assert [(x.kind, x.tensor) for x in answer.movements] == [("conversion", "x"), ("conversion", "y")]
    assert answer.estimated_us == answer.candidates[0].estimated_us
    half = device("d", capabilities({F16: 1}, relaxed=1, floatingPoint={"single": {"supported": False}}))
    assert plan(IMAGE, half, relaxed=True).device == "d"
    with pytest.raises(NoDevice):
        plan(IMAGE, half)


def test_a_model_too_large_for_one_device_is_spread():
    weights = {f"w{n}": constant(np.zeros((32, 32))) for n in range(20)}
    model = graph(" ".join(f"t{n + 1}=MatMul(t{n},w{n})" for n in range(20)), shape=[1, 32], **weights)
    answer = plan(model, *(device(name, capabilities(memory={"totalBytes": 50_000})) for name in "ab"))
    assert (len(answer.shares), answer.rejected[0].reasons[0].code) == (2, "MEMORY_EXCEEDED")


def test_pins_and_exclusions():
    fleet = [device("fast", capabilities(0.1)), device("slow", capabilities(1))]
    for options in ({"pin": {"y": "slow", "relu": "fast"}}, {"exclude": {"Tanh": ["fast"], "t": ["slow"]}}):
        answer = plan(IMAGE, *fleet, **options)
        assert [x.device for x in answer.steps] == ["fast", "slow"]
        assert answer.rejected[0].reasons[0].code == "EXCLUDED"
    with pytest.raises(Invalid, match="Did you mean 'Tanh'"):
        plan(IMAGE, *fleet, pin={"Tanhh": "fast"})


def test_among_equal_workers_load_decides():
    fleet = [device("a", capabilities(1)), device("b", capabilities(1.05)), device("c", capabilities(2))]
    assert plan(IMAGE, *fleet, evidence=FleetEvidence({"a": 0, "b": 0, "c": 0})).device == "a"
    assert plan(IMAGE, *fleet, evidence=FleetEvidence({"a": 2, "b": 1, "c": 0})).device == "b"


def test_hosts_are_ranked_as_if_each_were_planned_alone():
    model, fleet = random_case(random.Random(0), 20, 18, 6)
    eligible = EligibleDevices(
        Workload(resolved(model)),
        Fleet.of(*fleet, device("x", capabilities(ops="Elu"), host="z")),
        PlanOptions(),
        FleetEvidence(),
    )
    alone = sorted(plan(model, *fleet[at::6]).estimated_us for at in range(6))
    found, total = rank_hosts(eligible, 10)
    assert ([x.estimated_us for x in found], total) == ([*alone, None], 7)
    assert found[-1].blockers[0].code == "OPERATOR_UNSUPPORTED"
    assert rank_hosts(eligible, 2)[0] == found[:2]


def test_a_split_cannot_escape_a_bad_measurement():
    model = graph([(f"t{n + 1}", "Tanh", f"t{n}", {}) for n in range(9)], shape=(512, 512))
    fleet = device("cpu", capabilities(1.0), "CPU"), device("gpu", capabilities(0.1, launchUs=100))
    assert plan(model, *fleet).device == "gpu"
    slow = FleetEvidence(measured={"gpu": WholeTime(*[20 * plan(model, fleet[0]).estimated_us] * 3)})
    assert [step.device for step in plan(model, *fleet, evidence=slow).steps] == ["cpu"]


@pytest.mark.parametrize("seed", range(6))
def test_a_workload_that_was_placed_before_gets_the_answer_of_a_fresh_one(seed):
    rng = random.Random(seed)
    model, devices = random_case(rng, 30, 6, 2)
    _, changed_devices = random_case(rng, 30, 6, 2)
    workload = Workload(resolved(model))
    fleet = Fleet.of(*devices)
    for version in range(2, 30):
        if rng.random() < 0.3:
            changed = rng.choice(changed_devices)
            fleet = fleet.updated({changed.name: changed}, version)
        options = PlanOptions.parse(rng.choice([{}, {}, {"maxSteps": 3}, {"exclude": {"t3": ["d2", "d3"]}}]))
        measured = {"measured": {"d2": WholeTime(9000, 8000, 9900)}}
        evidence = FleetEvidence(**rng.choice([{}, {}, {"live": {"d0": 0, "d2": 0}}, measured]))
        assert place(workload, fleet, options, evidence) == place(Workload(resolved(model)), fleet, options, evidence)

"""The cases of NNAPI's own partitioning tests."""

import pytest

from app.errors import NoDevice
from app.graph.types import OperandType
from tests.support.documents import capabilities, device, graph, info, plan, tensor

CPU = device("cpu", capabilities(1.0), "CPU")
PAIR = graph("t=Add(a,b) y=Mul(t,c)")
OEM = "com.example.Oem"


def steps(model, *drivers, cpu=CPU, **options):
    # The CPU is registered first, to show that it is still asked last.
    devices = [cpu, *(device(f"d{at}", document) for at, document in enumerate(drivers))]
    return [(x.device, " ".join(x.operations)) for x in plan(model, *devices, strategy="nnapi", **options).steps]


def test_the_best_device_takes_everything():
    assert steps(PAIR, capabilities(0.9), capabilities(0.5)) == [("d1", "t y")]


def test_ties_go_to_the_cpu_then_to_an_updatable_driver_then_to_the_earliest():
    assert steps(PAIR, capabilities(1.1), capabilities(1.0 - 1e-9)) == [("cpu", "t y")]
    assert steps(PAIR, capabilities(0.5), capabilities(0.5)) == [("d0", "t y")]
    assert steps(PAIR, capabilities(0.5), *[capabilities(0.5, updatable=True)] * 2) == [("d1", "t y")]


def test_each_operation_is_decided_alone():
    assert steps(PAIR, capabilities(0.9, ops="Add"), capabilities(0.5, ops="Mul")) == [("d0", "t"), ("d1", "y")]


def test_a_device_can_own_several_steps():
    model = graph("t1=Add(a,b) t2=Add(a,t1) t3=Mul(a,t2) t4=Mul(t1,t3) t5=Add(t2,t4) t6=Add(c,t5)", "t3,t6")
    assert steps(model, capabilities(0.5, ops="Add")) == [("d0", "t1 t2"), ("cpu", "t3 t4"), ("d0", "t5 t6")]


@pytest.mark.parametrize("operand", [tensor(2), {"type": "FLOAT32"}])
def test_relaxed_reads_the_relaxed_field(operand):
    drivers = [capabilities({operand["type"]: strict}, relaxed) for strict, relaxed in ((0.8, 0.9), (0.9, 0.8))]
    assert [steps(graph("y=Relu(x)", x=operand), *drivers, relaxed=x)[0][0] for x in (False, True)] == ["d0", "d1"]


def test_the_cpu_takes_no_oem_operation():
    model, lacking = graph(f"y={OEM}(x)"), capabilities(0.5, ops="Add")
    assert steps(model, capabilities(1.5, ops=OEM), lacking, capabilities(1.2, ops=OEM)) == [("d2", "y")]
    assert steps(model, lacking, capabilities({}, ops=OEM)) == [("d1", "y")]
    for drivers in ([lacking], []):
        with pytest.raises(NoDevice):
            steps(model, *drivers)


@pytest.mark.parametrize("kind", [kind for kind in OperandType if kind.name != "SUBGRAPH"], ids=lambda kind: kind.name)
def test_the_first_inputs_type_picks_the_row(kind):
    more = {"scales": [1], "channelDim": 0} if "PER_CHANNEL" in kind.name else {"scale": 1} if kind.is_quantized else {}
    model = graph(f"y={OEM}(x,z)", x=tensor(*([] if kind.is_scalar else [1]), type=kind.name, **more))
    base = {each.name: 0.5 for each in OperandType if each.name != "SUBGRAPH"}
    for ratio, winner in ((0.25, "d1"), (0.75, "d0")):
        assert (
            steps(model, capabilities(base, ops=OEM), capabilities(base | {kind.name: ratio}, ops=OEM))[0][0] == winner
        )


@pytest.mark.parametrize(
    ("ratios", "expected"),
    [
        ((0.8, 0.7, 0.6, 0.5), [("d3", "p q r s u")]),
        ((0.6, 0.7, 0.8, 0.9), [("d1", "r"), ("d0", "p q"), ("d3", "u"), ("d2", "s")]),
    ],
)
def test_drivers_of_four_versions(ratios, expected):
    model, ops = graph("p=Add(a,b) q=Add(a,b) r=Sub(a,b) s=Max(p,q) u=Elu(p)", "r,s,u"), ["Add", "Sub", "Max", "Elu"]
    assert steps(model, *(capabilities(x, ops=" ".join(ops[: at + 1])) for at, x in enumerate(ratios))) == expected


@pytest.mark.parametrize(("own", "winner"), [(1.4, "d0"), (1.6, "cpu"), (None, "cpu")])
def test_an_if_costs_its_own_ratio_and_half_of_each_branch(own, winner):
    branch = {"operations": [{"op": "Neg", "inputs": ["x"], "outputs": ["r"]}], "outputs": ["r"]}
    model = graph([("y", "If", "c", {"then_branch": branch, "else_branch": branch})], c={"type": "BOOL"}, x=tensor(2))
    driver = capabilities(0.5, **({"ifPerformance": info(own)} if own else {}))
    assert steps(model | {"inputs": ["c", "x"]}, driver) == [(winner, "y")]


@pytest.mark.parametrize(("size", "winner"), [(2, "d0"), (None, "cpu")])
def test_a_loop_with_unknown_sizes_stays_on_the_cpu(size, winner):
    body = {"operations": [{"op": "Neg", "inputs": ["s"], "outputs": ["r"]}], "inputs": ["i", "go", "s"]}
    loop = ("y", "Loop", "n,,x", {"body": body | {"outputs": ["go", "r"]}})
    model = graph([loop], n=tensor(type="TENSOR_INT64"), x=tensor(size))
    assert steps(model, capabilities(0.5, whilePerformance=info(0.5))) == [(winner, "y")]


def test_many_drivers_on_one_host():
    drivers = [capabilities(0.9 - at / 1000, ops="Add" if at % 2 else "Mul") for at in range(40)]
    assert steps(PAIR, *drivers) == [("d39", "t"), ("d38", "y")]


@pytest.mark.parametrize("with_reference", [True, False])
def test_a_cpu_driver_wins_no_tie(with_reference):
    gpu, tuned = device("gpu", capabilities(0.5)), device("tuned", capabilities(0.5), "CPU")
    reference = [CPU] if with_reference else []
    assert plan(PAIR, *reference, gpu, tuned, strategy="nnapi").device == "gpu"
    assert plan(PAIR, *reference, tuned, gpu, strategy="nnapi").device == "tuned"


def test_a_type_without_any_ratio_goes_to_the_cpu():
    devices = device("gpu", capabilities(0.5)), device("tuned", capabilities(0.7), "CPU")
    assert plan(graph("y=Neg(x)", type="TENSOR_INT64"), *devices, strategy="nnapi").device == "tuned"


@pytest.mark.parametrize("strategy", ["auto", "single", "nnapi", "heft"])
def test_without_partitioning_all_is_on_the_reference_cpu(strategy):
    gpu, tuned = device("gpu", capabilities(0.1)), device("tuned", capabilities(0.5), "CPU")
    assert plan(PAIR, gpu, tuned, CPU, strategy=strategy, partitioning="none").shares == {"cpu": 1}
    assert plan(PAIR, gpu, tuned, strategy=strategy, partitioning="none").shares == {"tuned": 1}
    with pytest.raises(NoDevice, match="partitioning is off"):
        plan(PAIR, gpu, strategy=strategy, partitioning="none")


def test_a_partition_that_fails_falls_back_to_the_cpu_unless_that_is_forbidden():
    cramped = capabilities(0.5, memory={"totalBytes": 1})
    assert steps(PAIR, cramped) == [("cpu", "t y")]
    with pytest.raises(NoDevice, match="too little memory"):
        steps(PAIR, cramped, partitioning="withoutFallback")

"""Which of a device's timings price an operation, and what a run pays beside them."""

import numpy as np
import pytest
from onnx import helper

from app.capability.document import UNSUPPORTED_US
from app.errors import NoDevice
from tests.support.documents import F32, capabilities, constant, device, graph, onnx_model, plan, tensor

GROUPED = graph([("y", "Conv", "x,w", {"group": 2})], shape=[1, 8, 8, 8], w=constant(np.ones((8, 4, 1, 1))))


def row(op, us, variant=None, type=F32):
    """Larger than any operation here, so that its time is used as it is."""
    return {"op": op, "type": type, "variant": variant, "bytes": 2**30, "us": us}


def estimate(model, *timings, **fields):
    return plan(model, device("d", capabilities(timings=list(timings), **fields))).estimated_us


@pytest.mark.parametrize(
    ("timed", "us"),
    [
        ({None: 10, "pointwise": 20, "pointwise/grouped": 30}, 30),
        ({None: 10, "pointwise": 20, "pointwise/few-rows": 30}, 20),
        ({None: 10, "depthwise": 20}, 10),
        ({None: UNSUPPORTED_US, "pointwise": 20}, 20),
    ],
)
def test_the_narrowest_variant_that_was_timed_sets_the_price(timed, us):
    assert estimate(GROUPED, *(row("Conv", time, variant) for variant, time in timed.items())) == us


def test_a_marker_covers_narrower_variants():
    with pytest.raises(NoDevice):
        estimate(GROUPED, row("Conv", 10), row("Conv", UNSUPPORTED_US, "pointwise"))


def test_a_first_use_is_paid_once_for_each_operator_that_runs_code():
    model = graph("a=Relu(x) b=Tanh(a) c=Relu(b) d=Relu(c) y=Identity(d)")
    timings = row("Relu", 10), row("Tanh", 20), row("Identity", 0)
    assert estimate(model, *timings, firstUseUs=7) == pytest.approx(estimate(model, *timings) + 2 * 7)


@pytest.mark.parametrize(("steps", "us"), [(4, 40), (6, 60), (32, 160), (320, 1600)])
def test_a_recurrent_layer_scales_from_the_nearest_timed_length(steps, us):
    weights = constant(np.ones((1, 12, 4)))
    model = graph([("y", "GRU", "x,w,r", {"hidden_size": 4})], x=tensor(steps, 1, 4), w=weights, r=weights)
    assert estimate(model, row("GRU", 40, "steps-4"), row("GRU", 160, "steps-32")) == pytest.approx(us)


def test_an_if_costs_its_entry_and_the_mean_of_its_branches():
    def branch(op):
        return helper.make_graph([helper.make_node(op, ["x"], [op])], op, [], [helper.make_empty_tensor_value_info(op)])

    choice = helper.make_node("If", ["c"], ["y"], then_branch=branch("Relu"), else_branch=branch("Tanh"))
    model = onnx_model([choice], {"c": np.array(True), "x": np.ones(4, np.float32)}, ["y"])
    branches = row("Relu", 10), row("Tanh", 30)
    assert estimate(model, *branches) == 20
    assert estimate(model, *branches, row("If", 5, "entry", type="TENSOR_BOOL8")) == 25
    assert estimate(model, *branches, row("If", 5, "entry", type="TENSOR_BOOL8") | {"bytes": 5}) == 25


@pytest.mark.parametrize("seed", range(5))
def test_a_device_costs_the_same_alone_as_among_others(seed):
    rng = np.random.default_rng(seed)
    model = graph("a=MatMul(x,z) b=Relu(a) y=Tanh(b)", shape=[int(rng.integers(2, 300))] * 2)

    def probed(name, sizes):
        rows = [{"op": op, "type": F32, "bytes": size} for op in ("Relu", "Tanh") for size in sizes]
        rows += [{"op": "MatMul", "type": F32, "bytes": size, "flops": size**1.5} for size in sizes]
        timings = [each | {"us": rng.uniform(0.5, 2) * (1 + each["bytes"] / 1000)} for each in rows]
        return device(name, capabilities(timings=timings))

    devices = [probed(f"d{n}", [2**8, 2**12, 2**16, 2**20][n % 2 :]) for n in range(8)]
    together = {each.device: each.estimated_us for each in plan(model, *devices, strategy="single").candidates}
    assert together == pytest.approx({each.name: plan(model, each).estimated_us for each in devices})

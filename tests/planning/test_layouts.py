"""Permutes at a graph's inputs and outputs."""

import pytest

from tests.support.documents import capabilities, device, graph, plan

POOL = graph([("y", "MaxPool", "x", {"kernel_shape": [2, 2]})], shape=[1, 8, 32, 32])


@pytest.mark.parametrize(("permutes", "on"), [(True, "d"), (False, None)])
def test_a_device_of_another_layout_pays_at_both_ends(permutes, on):
    same = plan(POOL, device("d", capabilities(0.5, layout="NCHW")))
    other = plan(POOL, device("d", capabilities(0.5, layout="NHWC", supportsPermutation=permutes)))
    assert not same.movements
    assert [(x.kind, x.tensor, x.on) for x in other.movements] == [("permute", "x", on), ("permute", "y", on)]
    permutes_us = sum(move.estimated_us for move in other.movements)
    assert other.estimated_us == pytest.approx(same.estimated_us + permutes_us, abs=0.01)
    assert other.candidates[0].estimated_us == pytest.approx(other.estimated_us)


def test_the_permutes_can_decide_the_device():
    devices = device("nhwc", capabilities(0.5, layout="NHWC")), device("nchw", capabilities(0.51, layout="NCHW"))
    assert plan(POOL, *devices).device == "nchw"


def test_an_elementwise_graph_has_no_layout():
    assert not plan(graph("y=Relu(x)", shape=[1, 2, 3, 4]), device("d", capabilities(layout="NHWC"))).movements

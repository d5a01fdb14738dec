import asyncio

import pytest

from app.backends.interface import STRICT
from app.graph.ir import Graph
from app.schemas.plan_options import Executor
from app.services.runs.executors import run_steps
from app.services.runs.steps import RunnableStep


def step(name, reads, rank):
    return RunnableStep(name, Graph({}, (), tuple(reads), (name,)), name, STRICT, emulated=False, rank=rank)


@pytest.mark.parametrize(
    ("executor", "busy", "expected"), [("linear", "", "abcd"), ("dataflow", "", "bcad"), ("dataflow", "b", "abcd")]
)
def test_dataflow_takes_the_highest_ready_step_whose_worker_is_idle(executor, busy, expected):
    steps = [step("a", "x", 2), step("b", "x", 9), step("c", "b", 5), step("d", "ac", 99)]
    order = []

    async def run(each):
        order.append(each.device)

    asyncio.run(run_steps(Executor(executor), steps, run, lambda each: each.device != busy))
    assert "".join(order) == expected

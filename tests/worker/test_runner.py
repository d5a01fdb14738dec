import asyncio
from dataclasses import replace
from pathlib import Path

import numpy as np

from app.backends.interface import BackendConfig
from app.backends.table import open_backend
from app.worker.messages import StepCall, WorkerConfig
from app.worker.runner import StepRunner
from tests.support.documents import graph, resolved

CALL = StepCall("run", "key", {"x": np.float32([1, -2])}, 10, graph=resolved(graph("y=Abs(x)", shape=[2])))


def new_runner():
    config = WorkerConfig("w", BackendConfig(), prepared_bytes=2**20, shared=True, files_dir=Path())
    return StepRunner(config, open_backend(config.backend), on_stuck=None)


def test_a_graph_is_needed_once_and_only_later_runs_are_warm():
    async def scenario():
        runner = new_runner()
        without_graph = replace(CALL, graph=None)
        return [await runner.step(call) for call in (without_graph, CALL, without_graph)]

    replies = asyncio.run(scenario())
    assert [(x.status, x.warm) for x in replies] == [("needs_graph", False), ("done", False), ("done", True)]
    assert replies[-1].outputs["y"].tolist() == [1, 2]


def test_a_stop_that_overtakes_its_step_still_stops_it_and_no_other():
    async def scenario():
        runner = new_runner()
        await runner.stop(CALL.id)
        return await runner.step(CALL), await runner.step(replace(CALL, id="taken over"))

    stopped, taken_over = asyncio.run(scenario())
    assert (stopped.error[0], taken_over.status) == ("CANCELLED", "done")

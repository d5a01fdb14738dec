import asyncio
import hashlib
from dataclasses import replace

import numpy as np
import threadpoolctl
from onnx.helper import make_node

from app.backends.interface import BackendConfig
from app.backends.table import open_backend
from app.base.file_cache import FileCache
from app.engine.executable import Executable
from app.serving.messages import ModelFile, StepCall, WorkerConfig
from app.serving.runner import StepRunner
from tests.support.documents import graph, onnx_model, resolved

CALL = StepCall("run", "key", {"x": np.float32([1, -2])}, 10, graph=resolved(graph("y=Abs(x)", shape=[2])))


def new_runner():
    config = WorkerConfig("w", BackendConfig(), prepared_bytes=2**20, shared=True, files=None)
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


def test_a_runtime_needs_a_file_once_even_across_a_restart_and_keeps_no_damaged_one(tmp_path):
    content = onnx_model([make_node("Abs", ["x"], ["y"])], CALL.inputs, ["y"]).SerializeToString()
    named = ModelFile(hashlib.sha256(content).hexdigest(), "onnx", ("x",), ("y",))
    damaged, whole = (replace(named, content=np.frombuffer(x, np.uint8)) for x in (content[:-1], content))
    config = WorkerConfig("w", BackendConfig("onnxruntime:CPU"), 2**20, shared=False, files=FileCache(tmp_path, 2**20))

    async def in_a_new_runner(file):
        runner = StepRunner(config, open_backend(config.backend), on_stuck=None)
        return await runner.step(replace(CALL, graph=None, file=file))

    replies = [asyncio.run(in_a_new_runner(file)) for file in (damaged, named, whole, named)]
    assert [x.status for x in replies] == ["failed", "needs_file", "done", "done"]
    assert replies[-1].outputs["y"].tolist() == [1, 2]


def test_a_file_is_loaded_once_for_each_variant_and_only_for_those_offered(tmp_path):
    content = onnx_model([make_node("Abs", ["x"], ["y"])], CALL.inputs, ["y"]).SerializeToString()
    file = ModelFile(hashlib.sha256(content).hexdigest(), "onnx", ("x",), ("y",), np.frombuffer(content, np.uint8))
    backend = BackendConfig("onnxruntime:CPU", varied={"threads": ["1", "3"]})
    config = WorkerConfig("w", backend, 2**30, shared=False, files=FileCache(tmp_path, 2**20))
    variants = [{}, {"threads": "3"}, {"threads": "3"}, {}, {"threads": "5"}, {"library": "other.so"}]

    async def scenario():
        runner = StepRunner(config, open_backend(backend), on_stuck=None)
        return [await runner.step(replace(CALL, graph=None, file=file, variant=each)) for each in variants]

    *done, wrong_value, wrong_setting = asyncio.run(scenario())
    assert [(x.status, x.warm) for x in done] == [("done", False), ("done", False), ("done", True), ("done", True)]
    assert "not as '5'" in wrong_value.error[1]
    assert "no setting 'library'" in wrong_setting.error[1]


def test_numpys_threads_follow_the_variant_in_whichever_thread_the_step_runs(monkeypatch):
    run, threads = Executable.run, []

    def noting_threads(*arguments):
        threads.append(max(x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"))
        return run(*arguments)

    monkeypatch.setattr(Executable, "run", noting_threads)
    backend = BackendConfig(varied={"threads": ["1", "2", "3"]})
    asked = [2, 2, 2, 1, 3, 2, 1]

    async def scenario():
        runner = StepRunner(WorkerConfig("w", backend, 2**30, True, None), open_backend(backend), on_stuck=None)
        for count in asked:
            await runner.step(replace(CALL, variant={"threads": str(count)}))

    asyncio.run(scenario())
    assert threads == asked

"""Outputs that come back over `ssh` and `adb`, and their comparison."""

import hashlib
import shlex
import sys
from functools import partial

import numpy as np
import pytest
from onnx import TensorProto, helper

from app.backends.interface import BackendConfig, SensorOptions
from app.backends.table import open_for_measuring
from app.formats.table import read
from app.measuring.measure import Job, measure
from app.schemas.agents import Assignment, Task, TaskInput
from app.schemas.measurements import Result
from tests.support import boards, output_programs
from tests.support.ethos import pooling
from tests.support.tflite_models import Model, real, streaming_model
from tests.support.tool_logs import LOGS

WITHOUT_SENSORS = BackendConfig(sensors=SensorOptions(meter="none", thermometer="none"))


def stateful():
    return streaming_model().content()


def two_ways():
    model = Model()
    a, b = (model.input(real(2, 3), name=name) for name in ("it's a:0,$(x)", "it's a_0_$(x)"))
    difference = model.op("SUB", [a, b], [model.tensor("float32", [2, 3])], "Sub")
    greater = model.op("GREATER", [a, b], [model.tensor("bool", [2, 3])])
    model.outputs[:] = [greater, difference]
    return model.content()


def onnx_model(name="x:0"):
    x, y, z = (helper.make_tensor_value_info(each, TensorProto.FLOAT, [2, 3]) for each in (name, "y:0", "z,[1]"))
    nodes = [helper.make_node("Tanh", [name], [y.name]), helper.make_node("Neg", [name], [z.name])]
    graph = helper.make_graph(nodes, "g", [x], [y, z])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


class Device:
    def __init__(self, backend, daemon, options, folder):
        self.backend, self.daemon, self.options, self.folder = backend, daemon, options, folder

    def steps(self, content, program="benchmark_model", fault="none", given=None, **options):
        stand_in = shlex.join([sys.executable, "-P", output_programs.__file__, program, fault])
        tool = boards.script(self.folder / "tools" / program, f'#!/bin/sh\nORT_DISABLE_TELEMETRY=1 {stand_in} "$@"')
        options = self.options | {"tool": tool, "folder": self.folder / "it's a $folder"} | options
        opened = open_for_measuring(BackendConfig(self.backend, options={k: str(v) for k, v in options.items()}))
        graph, digest = read(content), hashlib.sha256(content).hexdigest()
        path = self.folder / f"model.{graph.format}"
        path.write_bytes(content)
        operands = [graph.operands[name] for name in graph.inputs]
        task = Task(
            digest=digest,
            format=graph.format,
            inputs=[TaskInput(name=x.name, dtype=str(x.dtype), shape=list(x.shape)) for x in operands],
            outputs=list(graph.outputs),
            own_inputs=bool(given),
            reduced_precision=False,
            seconds=0.1,
        )
        version = opened.hardware.driver_version
        assignment = Assignment(id="1", model=None, model_version=None, driver_version=version, task=task)
        return measure(lambda _: opened, Job(assignment, {digest: path}, given or {}, WITHOUT_SENSORS, None, (), {}))

    def measure(self, *arguments, **more):
        steps = [step for step in self.steps(*arguments, **more) if isinstance(step, Result)]
        assert {step.latency.median_us for step in steps} == {2500}
        assert not list(self.folder.glob("*/muster-models/*.*.*")), "temporary files are left"
        return steps[-1]


@pytest.fixture
def device(request, tmp_path, monkeypatch):
    with boards.device(getattr(request, "param", "ssh"), tmp_path, monkeypatch) as (backend, daemon, options):
        yield Device(backend, daemon, options, tmp_path)


@pytest.mark.parametrize("device", ["ssh", "dropbear", "adb"], indirect=True)
def test_right_outputs_agree_and_wrong_ones_fail(device):
    assert device.measure(two_ways()).accuracy.passed
    assert device.measure(pooling(side=128)).accuracy.passed
    assert not device.measure(stateful(), fault="wrong").accuracy.passed


def test_a_model_with_variables_runs_once_whatever_the_flags(device):
    assert device.measure(stateful(), flags="--num_runs=9 --warmup_runs=2").accuracy.passed


def test_kept_inputs_are_the_ones_that_are_run(device):
    content = stateful()
    # Only sums of whole numbers come through float16 unharmed.
    given = {read(content).inputs[0]: np.float32([3, 4])}
    assert device.measure(content, fault="half", given=given).accuracy.passed
    assert not device.measure(content, fault="half").accuracy.passed


@pytest.mark.parametrize(
    ("options", "precision"),
    [
        ({"flags": "--allow_fp16=false"}, "float32"),
        ({"flags": "--xnnpack_force_fp16=true"}, "float16"),
        ({"delegate": "gpu"}, "float16"),
    ],
)
def test_a_cpu_is_held_to_float32_unless_its_flags_ask_for_less(device, options, precision):
    accuracy = device.measure(stateful(), fault="half", **options).accuracy
    assert (accuracy.precision, accuracy.passed) == (precision, precision == "float16")


@pytest.mark.parametrize(("fault", "passed"), [("none", True), ("wrong", False), ("nan", False)])
def test_trtexec_s_outputs_are_found_by_name(device, fault, passed):
    assert device.measure(onnx_model(), "trtexec", fault).accuracy.passed is passed


@pytest.mark.parametrize(
    ("content", "how", "words"),
    [
        (stateful, {"fault": "old"}, "wrote none"),
        (stateful, {"fault": "short"}, "wrote 4 bytes"),
        (stateful, {"fault": "huge"}, "at most"),
        (stateful, {"fault": "crash"}, "status 1"),
        (stateful, {"flags": "--signature_to_run_for=b"}, "--signature_to_run_for"),
        (onnx_model, {"program": "trtexec", "fault": "short"}, "6 numbers"),
        (partial(onnx_model, "a,b"), {"program": "trtexec"}, "'a,b'"),
    ],
)
def test_without_sound_outputs_the_time_stands_and_a_note_says_why(device, content, how, words):
    result = device.measure(content(), **how)
    (note,) = (note for note in result.notes if "not compared" in note)
    assert (result.status, result.accuracy) == ("SUCCEEDED", None)
    assert words in note


def test_a_program_that_writes_no_outputs_is_not_compared(device, tmp_path):
    tool = boards.script(tmp_path / "onnxruntime_perf_test", f'#!/bin/sh\necho "{LOGS["onnxruntime-perf-test"]}"')
    result = device.measure(onnx_model(), tool=tool)
    assert result.accuracy is None
    assert "onnxruntime_perf_test writes none" in result.notes[-1]


def test_a_device_that_is_lost_after_its_timed_run_keeps_the_time(device):
    steps = device.steps(stateful())
    assert "not compared" in next(steps).notes[-1]
    device.daemon.stop()
    (result,) = steps
    assert (result.latency.median_us, result.accuracy) == (2500, None)

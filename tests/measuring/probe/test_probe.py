import json
import os
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from app.backends.interface import BackendConfig
from app.backends.numpy import NumpyBackend
from app.backends.table import open_backend
from app.capability.curves import Surfaces
from app.engine.arithmetic import Arithmetic
from app.engine.executable import Executable
from app.measuring.probe import support
from app.measuring.probe.floats import floating_point
from app.measuring.probe.sandbox import Sandbox
from tests.support.documents import graph


class Faulty(NumpyBackend):
    """Gets Neg wrong, hangs on Abs and crashes on Exp."""

    def __init__(self):
        super().__init__(BackendConfig())

    def load(self, graph):
        op = graph.operations[0].op
        if op == "Exp":
            os._exit(1)
        time.sleep(60 if op == "Abs" else 0)
        return Executable(graph, arithmetic={x.name: Arithmetic(relaxed=op == "Neg") for x in graph.operations})


class Narrow(NumpyBackend):
    def load(self, graph):
        return Executable(graph, arithmetic={x.name: Arithmetic(True, frozenset(["half"])) for x in graph.operations})


class SumsInHalf(NumpyBackend):
    """Rounds a matrix product's sum to its inputs' type after each term."""

    def load(self, graph):
        def multiply(inputs):
            left, right = inputs.values()
            return {graph.outputs[0]: sum(map(np.outer, left.T, right))}

        return SimpleNamespace(run=multiply) if graph.operations[0].op == "MatMul" else super().load(graph)


def test_a_wrong_result_a_hang_and_a_crash_each_cost_one_test():
    x = np.float32([1e6])

    def rule_for(sandbox, op, y):
        return support.rule_from_tests(
            sandbox, [support.Case(json.dumps(graph(f"y={op}(x)", shape=[1])).encode(), [x], [y])]
        )

    with Sandbox(Faulty, seconds=2) as sandbox:
        rules = [rule_for(sandbox, op, y) for op, y in (("Neg", -x), ("Abs", x), ("Exp", x), ("Relu", x))]
    assert [rule.wrong for rule in rules] == [
        "a test's result differs from the reference",
        "it did not end within 2 s",
        "it crashed the process",
        None,
    ]
    assert rules[3].verified


def test_experiments_tell_true_float32_from_an_imitation():
    true, narrow = (floating_point(kind(BackendConfig())).single for kind in (NumpyBackend, Narrow))
    assert (true.mantissa_bits, true.accumulator_bits, true.has("DENORM"), true.has("ROUND_TO_ZERO")) == (
        23,
        23,
        True,
        None,
    )
    assert (narrow.mantissa_bits, narrow.has("DENORM")) == (10, False)


def test_experiments_tell_a_half_accumulator_from_a_wider_one():
    wide, narrow = (floating_point(kind(BackendConfig())).half for kind in (NumpyBackend, SumsInHalf))
    assert (wide.accumulator_bits, narrow.accumulator_bits) == (23, 10)


def test_timings_with_flops_recover_a_linear_cost():
    points = [(flops, nbytes, 3 + flops / 5e4 + nbytes / 1e4) for flops in (1e4, 1e6, 1e8) for nbytes in (1e3, 1e6)]
    sizes, times_us = np.array(points)[:, :2], np.array(points)[:, 2]
    estimates = Surfaces(sizes, np.stack([times_us, 2 * times_us])).at(3e9, 5e6)
    np.testing.assert_allclose(estimates, np.array([1, 2]) * (3 + 6e4 + 500), rtol=0.01)


def test_a_probe_writes_a_document_that_uploads(sqlite_server, name, tmp_path):
    assert sqlite_server.cli("probe", "--seconds", 1, "-o", tmp_path / "cpu.json").returncode == 0
    assert sqlite_server.cli("upload", name, tmp_path / "cpu.json").returncode == 0
    document = sqlite_server.client.capabilities(name).capabilities
    assert sqlite_server.client.device(name).type == "CPU"
    assert document["operations"]["Conv"] == {"verified": True, "kernel": "tuned"}
    assert {"depthwise", "pointwise"} <= {row.get("variant") for row in document["timings"] if row["op"] == "Conv"}


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_runtime_has_the_common_operators_however_onnx_words_their_tests(backend):
    cases = support.cases()
    with Sandbox(partial(open_backend, BackendConfig(backend))) as sandbox:
        for op in ("Gemm", "Cast", "Unsqueeze", "QuantizeLinear", "ScatterND"):
            assert support.rule_from_tests(sandbox, cases[op]).verified, op

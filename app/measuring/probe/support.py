"""Verifies operators against the results in ONNX's own node tests."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import TensorProto, parser

from app.backends.interface import Backend
from app.capability.rules import Rule
from app.errors import MusterError, WorkerLost
from app.formats.table import read
from app.graph.ir import Array, Graph
from app.graph.operators import CONTROL_FLOW, RANDOM
from app.graph.resolve import resolve
from app.graph.tensors import DTYPES
from app.measuring.probe.sandbox import Sandbox

_CASES_PER_OPERATOR = 3
# ONNX writes each test at its operator's newest opset, which a runtime may not know yet. Exporters write older ones.
_COMMON_OPSET = 17
# Loose enough for a device that computes float32 with fewer bits; mantissaBits reports that.
_TOLERANCE = 2e-2
_UNTESTED = (RANDOM - {"Dropout"}) | (CONTROL_FLOW - {"If", "Loop"})


@dataclass(frozen=True)
class Case:
    model: bytes
    inputs: list[Array]
    outputs: list[Array]
    # To try it in another form: at this opset, or with constants at these positions.
    opset: int | None = None
    constant_inputs: tuple[int, ...] = ()


def cases() -> dict[str, list[Case]]:
    """For each operator, its simplest tests: those with the fewest attributes."""
    from onnx.backend.test.loader import load_model_tests  # Importing it builds every test, which takes seconds.

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        tests: list[Any] = [test for test in load_model_tests(kind="node") if test.model and test.data_sets]
    by_operator: dict[str, list[Case]] = {}
    for test in sorted(filter(_is_usable, tests), key=lambda test: len(test.model.graph.node[0].attribute)):
        inputs, outputs = test.data_sets[0]
        case = Case(test.model.SerializeToString(), [*map(np.asarray, inputs)], [*map(np.asarray, outputs)])
        by_operator.setdefault(test.model.graph.node[0].op_type, []).append(case)
    return {op: listed[:_CASES_PER_OPERATOR] for op, listed in by_operator.items()} | _casts()


def _is_usable(test: Any) -> bool:
    """A usable test has one standard operator with a repeatable result, on tensors of dtypes that Muster has."""
    node, *others = test.model.graph.node
    if others or node.domain or node.op_type in _UNTESTED or "training" in test.name:
        return False
    inputs, outputs = test.data_sets[0]
    return all(isinstance(x, np.ndarray | np.generic) and x.dtype.name in DTYPES for x in [*inputs, *outputs])


def _casts() -> dict[str, list[Case]]:
    """ONNX's own tests of these are all about overflow and rare types."""
    x, y = np.array([-2, 0, 3], np.float32), np.array([-2, 0, 3], np.int32)

    def case(signature: str, call: str, *inputs: Array) -> list[Case]:
        text = f'<ir_version: 8, opset_import: ["": {_COMMON_OPSET}]> g ({signature}) => (int32[3] y) {{ y = {call} }}'
        return [Case(parser.parse_model(text).SerializeToString(), list(inputs), [y])]

    return {
        "Cast": case("float[3] x", f"Cast<to = {TensorProto.INT32}>(x)", x),
        "CastLike": case("float[3] x, int32[3] like", "CastLike(x, like)", x, y),
    }


def _graph_of(case: Case) -> Graph:
    graph = read(case.model)
    constants = {
        name: replace(graph.operands[name], data=case.inputs[at], constant=True)
        for at, name in enumerate(graph.inputs)
        if at in case.constant_inputs
    }
    operations = tuple(replace(x, opset=case.opset or x.opset) for x in graph.operations)
    inputs = tuple(name for name in graph.inputs if name not in constants)
    return resolve(replace(graph, operands={**graph.operands, **constants}, operations=operations, inputs=inputs))


def is_right(backend: Backend, case: Case) -> bool:
    graph = _graph_of(case)
    given = [x for at, x in enumerate(case.inputs) if at not in case.constant_inputs]
    outputs = backend.load(graph).run(dict(zip(graph.inputs, given, strict=True)))
    pairs = [
        (np.asarray(outputs[name], float), x.astype(float)) for name, x in zip(graph.outputs, case.outputs, strict=True)
    ]
    return all(a.shape == b.shape and np.allclose(a, b, _TOLERANCE, _TOLERANCE, equal_nan=True) for a, b in pairs)


def rule_from_tests(sandbox: Sandbox, tests: list[Case]) -> Rule | None:
    """Returns None if the device refuses every test."""
    faults = list(_faults(sandbox, tests))
    if wrong := next(filter(None, faults), None):
        return Rule(wrong=wrong)
    return Rule(verified=True) if faults else _rule_from_other_forms(sandbox, tests[0])


def _rule_from_other_forms(sandbox: Sandbox, refused: Case) -> Rule | None:
    """Tries the operator as real models have it. The test was not written for that, so only a right result counts."""

    def passes(**form: Any) -> bool:
        return list(_faults(sandbox, [replace(refused, **form)])) == [None]

    opset = read(refused.model).operations[0].opset
    if opset and opset > _COMMON_OPSET and passes(opset=_COMMON_OPSET):
        return Rule(verified=True, max_opset=opset - 1)
    parameters = tuple(range(1, len(refused.inputs)))
    if parameters and passes(constant_inputs=parameters):
        return Rule(verified=True, constant_inputs=list(parameters))
    return None


def _faults(sandbox: Sandbox, tests: list[Case]) -> Iterator[str | None]:
    """For each test that the device accepts: what went wrong, or None."""
    for case in tests:
        try:
            yield None if sandbox.call(is_right, case) else "a test's result differs from the reference"
        except WorkerLost as error:
            yield error.detail
            return
        except MusterError:
            continue

"""Compares a run with a full-precision run of the same graph, by NNAPI's tolerances, and finds the first errors."""

from collections.abc import Iterator, Mapping

import numpy as np

from app.engine.arena import Arena
from app.engine.arithmetic import Arithmetic
from app.engine.executable import Executable
from app.engine.program import Target
from app.graph import codec
from app.graph.ir import Array, Graph, Operand, Operation
from app.schemas.accuracy import Accuracy, Finding, OutputAccuracy

_REFERENCE = "Muster's numpy kernels in full precision"
_HALF_TOLERANCE = 5 * 2.0**-10
_SINGLE_TOLERANCE = 1e-5, 5 * 2.0**-23
_SMALLEST_NORMAL_HALF = 2.0**-14


def tolerance(operand: Operand, half: bool) -> tuple[float, float]:
    """(atol, rtol). Quantized values are compared as stored integers."""
    if not codec.is_float(operand.dtype):
        return (0, 0) if operand.dtype == np.bool_ else (1, 0)
    return (_HALF_TOLERANCE, _HALF_TOLERANCE) if half else _SINGLE_TOLERANCE


def compare(name: str, actual: Array, expected: Array, atol: float, rtol: float) -> OutputAccuracy:
    mismatched = expected.size
    worst = None
    if actual.shape == expected.shape:
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        mismatched = int((~np.isclose(actual, expected, rtol, atol, equal_nan=True)).sum())
        finite = np.isfinite(actual) & np.isfinite(expected)
        worst = float(np.abs(actual[finite] - expected[finite]).max()) if finite.any() else None
    return OutputAccuracy(
        name=name, atol=atol, rtol=rtol, elements=expected.size, mismatched=mismatched, max_error=worst
    )


def verify(
    graph: Graph,
    inputs: Mapping[str, Array],
    outputs: Mapping[str, Array],
    arithmetic: Mapping[str, Arithmetic],
    memory_limit_bytes: int,
    relaxed: bool = False,
) -> Accuracy:
    """`arithmetic` says how each emulated operation ran. Without it, only the graph's outputs are compared."""
    target = Target(np, memory_limit_bytes)
    holds_half = any(str(operand.dtype) in ("float16", "bfloat16") for operand in graph.operands.values())
    half = holds_half or relaxed
    expected = Executable(graph, target).run(inputs)
    results = [compare(x, outputs[x], expected[x], *tolerance(graph.operands[x], half)) for x in expected]
    findings = _trace(graph, inputs, arithmetic, target, half) if arithmetic else []
    passed = not any(result.mismatched for result in results)
    return Accuracy(passed=passed, outputs=results, findings=findings, reference=_REFERENCE)


def _trace(
    graph: Graph, inputs: Mapping[str, Array], arithmetic: Mapping[str, Arithmetic], target: Target, half: bool
) -> list[Finding]:
    """Runs the graph in full precision and as emulated, and compares every intermediate tensor."""
    full_precision: dict[str, Array] = {}
    first_of_kind: dict[str, Finding] = {}
    Arena(np, target.memory_limit_bytes).check_limit(
        sum(graph.operands[x].nbytes for op in graph.operations for x in op.writes)
    )

    def keep(operation: Operation, name: str, values: Array) -> None:
        full_precision[name] = values.copy()

    def check(operation: Operation, name: str, values: Array) -> None:
        for finding in _findings(operation, graph.operands[name], values, full_precision.pop(name), half):
            first_of_kind.setdefault(finding.kind, finding)

    Executable(graph, target, observer=keep).run(inputs)
    Executable(graph, target, arithmetic, check).run(inputs)
    return list(first_of_kind.values())


def _findings(operation: Operation, operand: Operand, actual: Array, expected: Array, half: bool) -> Iterator[Finding]:
    about = {"operation": operation.name, "op": operation.op, "tensor": operand.name}
    if codec.is_float(operand.dtype):
        if (lost := ~np.isfinite(actual) & np.isfinite(expected)).any():
            detail = (
                f"{lost.sum()} values are not finite; in full precision they reach {abs(expected[lost]).max():.6g}."
            )
            yield Finding(kind="overflow", detail=detail, **about)
        smallest = _SMALLEST_NORMAL_HALF if half else np.finfo(expected.dtype).tiny
        if (lost := (actual == 0) & (expected != 0) & (abs(expected) < smallest)).any():
            detail = f"{lost.sum()} values are zero; in full precision they reach {abs(expected[lost]).max():.6g}."
            yield Finding(kind="flush", detail=detail, **about)
    if operand.quantization:
        actual, expected = codec.encode(actual, operand), codec.encode(expected, operand)
    result = compare(operand.name, actual, expected, *tolerance(operand, half))
    if result.mismatched:
        yield Finding(
            kind="tolerance", detail=f"{result.mismatched} of {result.elements} values are out of tolerance.", **about
        )

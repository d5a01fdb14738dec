"""Gives every operand its type and shape, and folds constant and shape arithmetic."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from app.errors import FaultCode, Invalid, InvalidGraph, TooLarge, pointer, suggestion
from app.graph import control, operators
from app.graph.expand import as_seen_by, expand, is_known, is_plain
from app.graph.fold import fold
from app.graph.infer import infer
from app.graph.ir import Graph, Operand, Operation, Shape, describe_shape
from app.graph.op_builder import NeedsRuntime, OpBuilder
from app.graph.origins import carry_over
from app.graph.quantized import fuse_quantized
from app.graph.structure import pruned
from app.graph.tensors import MAX_RANK

# Subgraphs are tried more than once, so deep nesting multiplies the work. This bounds it.
_MAX_VISITS = 2_000_000
_MAX_ELEMENTS = 2**62
_CHOOSE_THEIR_TYPE = ("DequantizeLinear", "Cast", "CastLike")


def resolve(graph: Graph, shapes: Mapping[str, Sequence[int]] | None = None) -> Graph:
    """The graph for inputs of these shapes. A resolved graph can be resolved again, for more shapes."""
    bound = {name: _bound(graph, name, shape) for name, shape in (shapes or {}).items()}
    # Subgraphs are left raw here: each is resolved as a graph of its own when it runs.
    return carry_over(graph, fuse_quantized(_Resolver().graph(graph, bound, {})))


def _bound(graph: Graph, name: str, shape: Sequence[int]) -> Operand:
    if name not in graph.inputs:
        hint = suggestion(name, graph.inputs) or f" Its inputs are: {', '.join(graph.inputs) or 'none'}."
        raise Invalid.at(pointer("shapes", name), f"The graph has no input '{name}'.{hint}", FaultCode.UNKNOWN_KEY)
    operand = graph.operands[name]
    if not fits(operand.shape, tuple(shape)):
        detail = f"Input '{name}' has the shape {describe_shape(operand.shape)}, not {list(shape)}."
        raise Invalid.at(pointer("shapes", name), detail, FaultCode.MISMATCH)
    return replace(operand, shape=tuple(shape))


def fits(a: Shape | None, b: Shape | None) -> bool:
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(x is None or y is None or x == y for x, y in zip(a, b, strict=True))


class _Resolver:
    def __init__(self) -> None:
        self._visits = 0

    def graph(self, graph: Graph, bound: Mapping[str, Operand], outer: Mapping[str, Operand]) -> Graph:
        given = {name: x for name, x in graph.operands.items() if x.data is not None or name in graph.inputs}
        operands = {**outer, **given, **bound}
        operations: list[Operation] = []
        self._run(graph, operands, operations)
        return pruned(operands, operations, graph.inputs, graph.outputs)

    def _run(self, graph: Graph, operands: dict[str, Operand], kept: list[Operation]) -> None:
        for operation in graph.setup + graph.operations:
            self._visits += 1
            if self._visits > _MAX_VISITS:
                raise TooLarge("The graph's subgraphs nest too deeply to be checked; flatten some of them.")
            inputs = [operands[name] if name else None for name in operation.inputs]
            try:
                if (branch := control.chosen_branch(operation, inputs)) is not None:
                    operands |= {name: x for name, x in branch.operands.items() if x.data is not None}
                    self._run(branch, operands, kept)
                    continue
                if operation.op in operators.CONTROL_FLOW:
                    operation, outputs = control.infer(operation, operands, self.graph)
                else:
                    outputs = _outputs(operation, inputs)
                outputs = [_merged(operation, inputs, x, graph.operands.get(x.name)) for x in outputs if x.name]
                outputs = fold(operation, inputs, outputs)
            except ValueError as error:
                given = ", ".join(f"'{x.name}' {x.describe()}" for x in inputs[:8] if x) or "none"
                detail = f"{operation.describe()}: {str(error).rstrip('.')}. Its inputs: {given}."
                raise InvalidGraph.at(operation.pointer, detail, FaultCode.MISMATCH) from None
            operands |= {operand.name: operand for operand in outputs}
            if outputs[0].data is None:
                kept.append(operation)


def _outputs(operation: Operation, inputs: Sequence[Operand | None]) -> list[Operand]:
    if not is_known(operation) or any(x and x.extension for x in inputs):
        return [Operand(name) for name in operation.outputs]
    seen = [x and as_seen_by(operation, x) for x in inputs]
    if is_plain(operation):
        return infer(operation, seen)
    try:
        results = expand(OpBuilder(operation.name), operation, seen)
    except NeedsRuntime:
        return [Operand(name) for name in operation.outputs]
    return [Operand(name, x.dtype, x.shape) for name, x in zip(operation.outputs, results, strict=True)]


def _merged(
    operation: Operation, inputs: Sequence[Operand | None], found: Operand, declared: Operand | None
) -> Operand:
    """Holds what was inferred against what the graph declares, and keeps the more precise of each."""
    if len(found.shape or ()) > MAX_RANK or found.elements > _MAX_ELEMENTS:
        raise ValueError(f"'{found.name}' would have an impossible shape")
    first = inputs[0] if inputs else None
    if declared is None or (declared.dtype is None and declared.shape is None):
        if operation.op == "QuantizeLinear" and len(inputs) == 1:
            raise ValueError(f"declare '{found.name}' with a quantized type, a scale and a zeroPoint")
        inherits = operation.decodes and operation.op not in _CHOOSE_THEIR_TYPE and found.dtype == np.float32
        if first and first.quantization and first.quantization.axis is None and inherits:
            return replace(first, name=found.name, shape=found.shape, data=None, constant=False)
        return found
    wanted = as_seen_by(operation, declared).dtype
    if (wanted is not None and found.dtype is not None and wanted != found.dtype) or not fits(
        declared.shape, found.shape
    ):
        raise ValueError(f"it gives {found.describe()}, but '{found.name}' is declared as {declared.describe()}")
    shape = found.shape if declared.shape is None else declared.shape
    if found.shape is not None and declared.shape is not None:
        shape = tuple(a if a is not None else b for a, b in zip(found.shape, declared.shape, strict=True))
    dtype = found.dtype if declared.dtype is None else declared.dtype
    return replace(declared, dtype=dtype, shape=shape, constant=False, container=found.container or declared.container)

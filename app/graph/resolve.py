"""Gives every operand its type and shape, and folds constant and shape arithmetic."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from app.errors import FaultCode, Invalid, InvalidGraph, TooLarge, pointer, suggestion
from app.graph import control, operators
from app.graph.expand import as_seen_by, expand, inputs_seen_by, is_known, is_plain
from app.graph.fold import fold
from app.graph.infer import BreaksSchema, Inputs, infer
from app.graph.ir import Graph, Operand, Operation, Shape, describe_shape, opaque
from app.graph.op_builder import NeedsRuntime, OpBuilder
from app.graph.origins import carry_over
from app.graph.quantized import fuse_quantized
from app.graph.structure import pruned
from app.graph.tensors import MAX_RANK

# A subgraph may be resolved several times, so deep nesting multiplies the work. This limit bounds it.
_MAX_VISITS = 2_000_000
_MAX_ELEMENTS = 2**62
_READ_BY_RUNTIMES = ("onnx", "tflite")
_SET_THEIR_OUTPUT_TYPE = ("DequantizeLinear", "Cast", "CastLike")


def resolve(graph: Graph, shapes: Mapping[str, Sequence[int]] | None = None) -> Graph:
    """The graph for inputs of these shapes. A resolved graph can be resolved again, for more shapes."""
    bound = inputs_with_shapes(graph, shapes or {})
    # Only the top level is fused here. Each subgraph is resolved again, as a graph of its own, when it runs.
    resolved = fuse_quantized(_Resolver().graph(graph, bound, {}))
    return carry_over(graph, _with_stated_dtypes(resolved, graph.stated_dtypes))


def _with_stated_dtypes(graph: Graph, stated: Mapping[str, np.dtype[Any]]) -> Graph:
    untyped = (x for x in map(graph.operands.get, stated) if x and x.dtype is None and x.container is None)
    typed = {operand.name: replace(operand, dtype=stated[operand.name]) for operand in untyped}
    return replace(graph, operands={**graph.operands, **typed}) if typed else graph


def inputs_with_shapes(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> dict[str, Operand]:
    """Raises Invalid unless each shape fits an input of the graph."""
    return {name: _input_with_shape(graph, name, shape) for name, shape in shapes.items()}


def _input_with_shape(graph: Graph, name: str, shape: Sequence[int]) -> Operand:
    if name not in graph.inputs:
        hint = suggestion(name, graph.inputs) or f" Its inputs are: {', '.join(graph.inputs) or 'none'}."
        raise Invalid.at(pointer("shapes", name), f"The graph has no input '{name}'.{hint}", FaultCode.UNKNOWN_KEY)
    return with_shape(graph.operands[name], shape)


def with_shape(operand: Operand, shape: Sequence[int]) -> Operand:
    """Raises Invalid unless the input can have that shape."""
    name, largest = operand.name, operand.largest_shape
    if not fits(operand.shape, tuple(shape)):
        detail = f"Input '{name}' has the shape {describe_shape(operand.shape)}, not {list(shape)}."
        raise Invalid.at(pointer("shapes", name), detail, FaultCode.MISMATCH)
    if largest and any(size > bound for size, bound in zip(shape, largest, strict=True)):
        detail = f"Input '{name}' was exported for shapes up to {list(largest)}, not {list(shape)}."
        raise Invalid.at(pointer("shapes", name), detail, FaultCode.MISMATCH)
    return replace(operand, shape=tuple(shape))


def fits(a: Shape | None, b: Shape | None) -> bool:
    """Whether two shapes agree wherever both are known."""
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(x is None or y is None or x == y for x, y in zip(a, b, strict=True))


class _Resolver:
    def __init__(self) -> None:
        self._visits = 0

    def graph(self, graph: Graph, bound: Mapping[str, Operand], outer: Mapping[str, Operand]) -> Graph:
        """`bound` replaces some of the graph's inputs. `outer` holds what a subgraph reads from around it."""
        given = {name: x for name, x in graph.operands.items() if x.data is not None or name in graph.inputs}
        operands = {**outer, **given, **bound}
        operations: list[Operation] = []
        self._resolve_into(graph, operands, operations, graph.format)
        return pruned(operands, operations, graph.inputs, graph.outputs)

    def _resolve_into(
        self, graph: Graph, operands: dict[str, Operand], kept: list[Operation], file_format: str | None
    ) -> None:
        """Adds each operation's outputs to `operands`, and each operation that does not fold away to `kept`.

        A subgraph has no `file_format`, so a failure inside it falls on the operation that holds it.
        """
        for operation in graph.setup + graph.operations:
            self._visits += 1
            if self._visits > _MAX_VISITS:
                raise TooLarge("The graph's subgraphs nest too deeply to be checked; flatten some of them.")
            inputs = [operands[name] if name else None for name in operation.inputs]
            if file_format == "tflite" and operation.op == "Conv":
                operation = _with_true_groups(operation, inputs)
            try:
                if (branch := control.chosen_branch(operation, inputs)) is not None:
                    operands |= {name: x for name, x in branch.operands.items() if x.data is not None}
                    self._resolve_into(branch, operands, kept, file_format)
                    continue
                if operation.op in operators.CONTROL_FLOW:
                    operation, outputs = control.infer(operation, operands, self.graph)
                else:
                    outputs = _inferred_outputs(operation, inputs)
                outputs = fold(operation, inputs, _reconciled(operation, inputs, outputs, graph.operands))
            except (ValueError, InvalidGraph) as error:
                refusal = error if isinstance(error, InvalidGraph) else _mismatch(operation, inputs, error)
                if not _a_runtime_may_take(file_format, operation, inputs, graph.operands, error):
                    raise refusal from None
                operation = opaque(operation, refusal.detail)
                outputs = [graph.operands.get(name) or Operand(name) for name in operation.writes]
            operands |= {operand.name: operand for operand in outputs}
            if outputs[0].data is None:
                kept.append(operation)


def _with_true_groups(convolution: Operation, inputs: Inputs) -> Operation:
    """TFLite does not state a convolution's groups. They follow from its input, whose stated shape may be stale."""
    x, weights = (operand.shape if operand else None for operand in inputs[:2])
    if not (x and x[-1] and weights and len(weights) > 1 and weights[1]):
        return convolution
    return replace(convolution, attributes={**convolution.attributes, "group": max(x[-1] // weights[1], 1)})


def _mismatch(operation: Operation, inputs: Inputs, error: ValueError) -> Invalid:
    given = ", ".join(f"'{x.name}' {x.describe()}" for x in inputs[:8] if x) or "none"
    detail = f"{operation.describe()}: {str(error).rstrip('.')}. Its inputs: {given}."
    return InvalidGraph.at(operation.pointer, detail, FaultCode.MISMATCH)


def _a_runtime_may_take(
    file_format: str | None, operation: Operation, inputs: Inputs, declarations: Mapping[str, Operand], error: Exception
) -> bool:
    """Whether the failure may be only Muster's. Runtimes take ranks, types and forms that inference refuses."""
    if file_format not in _READ_BY_RUNTIMES:
        return False
    if operation.op in operators.CONTROL_FLOW:
        return isinstance(error, InvalidGraph)
    # ONNX's schemas bind only its own operators, in its own files.
    if isinstance(error, BreaksSchema) and file_format == "onnx" and is_plain(operation):
        return False
    return not _only_sizes_disagree(operation, inputs, declarations)


def _only_sizes_disagree(operation: Operation, inputs: Inputs, declarations: Mapping[str, Operand]) -> bool:
    """Whether the operation makes sense once its inputs' sizes are open. No runtime adds 2 elements to 3."""
    opened = [x and replace(x, shape=x.shape and (None,) * len(x.shape), data=None) for x in inputs]
    try:
        outputs = _inferred_outputs(operation, opened)
        _reconciled(operation, opened, outputs, declarations)
    except ValueError:
        return False
    # Without a type, the operation was not looked at.
    return any(output.dtype is not None for output in outputs)


def _inferred_outputs(operation: Operation, inputs: Inputs) -> list[Operand]:
    if not is_known(operation) or any(x and x.extension for x in inputs):
        return [Operand(name) for name in operation.outputs]
    seen = inputs_seen_by(operation, inputs)
    if is_plain(operation):
        return infer(operation, seen)
    try:
        results = expand(OpBuilder(operation.name), operation, seen)
    except NeedsRuntime:
        return [Operand(name) for name in operation.outputs]
    return [Operand(name, x.dtype, x.shape) for name, x in zip(operation.outputs, results, strict=True)]


def _reconciled(
    operation: Operation, inputs: Inputs, inferred: Sequence[Operand], declarations: Mapping[str, Operand]
) -> list[Operand]:
    """The outputs that are in use, each checked against its declaration and completed from it."""
    outputs = []
    for found in inferred:
        if not found.name:
            continue
        if len(found.shape or ()) > MAX_RANK or found.elements > _MAX_ELEMENTS:
            raise ValueError(f"'{found.name}' would have an impossible shape")
        declared = declarations.get(found.name)
        if declared is None or (declared.dtype is None and declared.shape is None):
            outputs.append(_undeclared_output(operation, inputs, found))
        else:
            _check_declaration(operation, found, declared)
            outputs.append(_merged(found, declared))
    return outputs


def _undeclared_output(operation: Operation, inputs: Inputs, found: Operand) -> Operand:
    """A real-valued result takes on the first input's quantization, if that has one scale for the whole tensor."""
    if operation.op == "QuantizeLinear" and len(inputs) == 1:
        raise ValueError(f"declare '{found.name}' with a quantized type, a scale and a zeroPoint")
    first = inputs[0] if inputs else None
    if first is None or first.quantization is None or first.quantization.axis is not None:
        return found
    if not operation.decodes or operation.op in _SET_THEIR_OUTPUT_TYPE or found.dtype != np.float32:
        return found
    return replace(first, name=found.name, shape=found.shape, data=None, constant=False)


def _check_declaration(operation: Operation, found: Operand, declared: Operand) -> None:
    wanted = as_seen_by(operation, declared).dtype
    dtypes_differ = wanted is not None and found.dtype is not None and wanted != found.dtype
    if dtypes_differ or not fits(declared.shape, found.shape):
        raise ValueError(f"it gives {found.describe()}, but '{found.name}' is declared as {declared.describe()}")


def _merged(found: Operand, declared: Operand) -> Operand:
    """The declared operand, with what it leaves open filled in from the inferred one."""
    return replace(
        declared,
        dtype=found.dtype if declared.dtype is None else declared.dtype,
        shape=_merged_shape(found.shape, declared.shape),
        constant=False,
        container=found.container or declared.container,
    )


def _merged_shape(a: Shape | None, b: Shape | None) -> Shape | None:
    if a is None or b is None:
        return b if a is None else a
    return tuple(y if x is None else x for x, y in zip(a, b, strict=True))

"""Finds the constant scaling and shifting after a convolution or a product, which folds into its weights and bias."""

from collections.abc import Callable, Container

import numpy as np

from app.graph.expand import is_plain
from app.graph.ir import Array, Graph, Operand, Operation
from app.graph.operators import attribute


def affine_chain(graph: Graph, start: Operand, axis: int, constants: Container[str]) -> list[Operation]:
    """The operations that follow `start` and only scale or shift it by constants along `axis`."""
    chain = []
    name = start.name
    while name not in graph.outputs and len(readers := graph.consumers.get(name, [])) == 1:
        operation = readers[0]
        others = [graph.operands[other] for other in operation.reads if other != name]
        if not all(x.name in constants and x.is_static for x in others):
            break
        if not _is_affine(operation, name, others, start.sizes, axis):
            break
        chain.append(operation)
        name = operation.outputs[0]
    return chain


def _is_affine(operation: Operation, name: str, others: list[Operand], shape: tuple[int, ...], axis: int) -> bool:
    """Whether the operation only scales and shifts its input `name`, of this shape, by its `others`."""
    if not is_plain(operation) or len(operation.writes) != 1:
        return False
    comes_first = operation.inputs[0] == name
    if operation.op == "BatchNormalization":
        per_channel = all(x.shape == (shape[1],) for x in others)
        return comes_first and axis == 1 and per_channel and not attribute(operation, "training_mode")
    ops = ("Add", "Mul", "Sub", "Div") if comes_first else ("Add", "Mul")
    return operation.op in ops and _varies_only_along(others[0].sizes, shape, axis)


def _varies_only_along(shape: tuple[int, ...], whole: tuple[int, ...], axis: int) -> bool:
    padded = (1,) * (len(whole) - len(shape)) + shape
    return len(padded) == len(whole) and all(n == 1 or (at, n) == (axis, whole[axis]) for at, n in enumerate(padded))


def combine(
    chain: list[Operation], start: Operand, value_of: Callable[[str], Array]
) -> tuple[Array | None, Array | None] | None:
    """The chain as one (scale, shift), each None if it does nothing. None if either is not finite."""
    scale = np.ones(1)
    shift = np.zeros(1)
    name = start.name
    with np.errstate(all="ignore"):
        for operation in chain:
            values = [value_of(other).astype(np.float64).ravel() for other in operation.reads if other != name]
            if operation.op == "BatchNormalization":
                gamma, beta, mean, variance = values
                factor = gamma / np.sqrt(variance + attribute(operation, "epsilon"))
                scale, shift = scale * factor, (shift - mean) * factor + beta
            elif operation.op in ("Mul", "Div"):
                factor = values[0] if operation.op == "Mul" else 1 / values[0]
                scale, shift = scale * factor, shift * factor
            else:
                shift = shift + (values[0] if operation.op == "Add" else -values[0])
            name = operation.outputs[0]
    if not (np.isfinite(scale).all() and np.isfinite(shift).all()):
        return None
    return scale if (scale != 1).any() else None, shift if shift.any() else None

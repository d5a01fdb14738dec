"""The table of operators for which ONNX's reference code is missing, or disagrees with ONNX Runtime."""

from collections.abc import Callable
from typing import TypeVar

from app.graph.ir import Array

# Takes the operation and then its inputs' values. Gives one value for each output that the operator can have.
Replacement = Callable[..., list[Array]]
R = TypeVar("R", bound=Replacement)

REPLACEMENTS: dict[str, Replacement] = {}


def replaces(op: str) -> Callable[[R], R]:
    def register(replacement: R) -> R:
        REPLACEMENTS[op] = replacement
        return replacement

    return register

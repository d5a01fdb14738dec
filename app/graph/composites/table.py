"""The table of composites: operators that ONNX lacks, each defined by the ONNX operations that it expands to.

One definition gives an operator its type and shape inference, its kernel and its cost.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from app.errors import suggestion
from app.graph.ir import Operand
from app.graph.op_builder import OpBuilder

Expansion = Callable[..., Operand | Sequence[Operand]]
E = TypeVar("E", bound=Expansion)


@dataclass(frozen=True)
class Composite:
    """`expansion(builder, *inputs, **attributes)`: its signature is the operator's schema."""

    expansion: Expansion
    # The operator that devices are asked about.
    counts_as: str
    # Whether the layout of the operation applies: the expansion then always sees channels first.
    spatial: bool
    # The positions of the inputs whose values the expansion reads, and not only their shapes.
    parameters: tuple[int, ...]

    def expand(
        self, builder: OpBuilder, inputs: Sequence[Operand | None], attributes: Mapping[str, Any]
    ) -> list[Operand]:
        signature = inspect.signature(self.expansion)
        _check_attribute_names(signature, attributes)
        _check_required(signature, [builder, *inputs], attributes)
        try:
            results = self.expansion(builder, *inputs, **attributes)
        except (TypeError, LookupError, ArithmeticError, AttributeError, ValueError) as error:
            # Attributes come from users' files, in any type and length. Python's own words about that help nobody.
            if isinstance(error, ValueError) and "values to unpack" not in str(error):
                raise
            raise ValueError("an input or an attribute is missing, or has the wrong type, length or range") from error
        return [results] if isinstance(results, Operand) else list(results)


def _check_required(signature: inspect.Signature, arguments: Sequence[Any], attributes: Mapping[str, Any]) -> None:
    try:
        given = signature.bind_partial(*arguments, **attributes).arguments
    except TypeError:
        raise ValueError("it has too many inputs, or an attribute that is named like an input") from None
    for name, spec in signature.parameters.items():
        is_required = spec.default is spec.empty and spec.kind not in (spec.VAR_POSITIONAL, spec.VAR_KEYWORD)
        if (is_required and name not in given) or (spec.annotation is Operand and given.get(name, "") is None):
            raise ValueError(f"the {'attribute' if spec.kind is spec.KEYWORD_ONLY else 'input'} '{name}' is required")


def _check_attribute_names(signature: inspect.Signature, attributes: Mapping[str, Any]) -> None:
    if any(spec.kind is spec.VAR_KEYWORD for spec in signature.parameters.values()):
        return
    known = [name for name, spec in signature.parameters.items() if spec.kind is spec.KEYWORD_ONLY]
    for key in attributes:
        if key not in known:
            hint = suggestion(key, known) or f" It takes: {', '.join(known) or 'none'}."
            raise ValueError(f"it has no attribute '{key}'.{hint}")


COMPOSITES: dict[str, Composite] = {}


def composite(
    name: str, *, counts_as: str = "", spatial: bool = False, parameters: tuple[int, ...] = ()
) -> Callable[[E], E]:
    """Registers the decorated function as the operator `name`. The keywords are the fields of `Composite`."""

    def register(expansion: E) -> E:
        COMPOSITES[name] = Composite(expansion, counts_as or name, spatial, parameters)
        return expansion

    return register

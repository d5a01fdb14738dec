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
        try:
            for name, value in signature.bind(builder, *inputs, **attributes).arguments.items():
                if value is None and signature.parameters[name].annotation is Operand:
                    raise ValueError(f"the input '{name}' is required")
            results = self.expansion(builder, *inputs, **attributes)
        except (TypeError, LookupError, ArithmeticError, AttributeError) as error:
            # Attributes come from users' files, in any type and length.
            raise ValueError(f"its inputs or attributes do not fit the operator ({error})") from None
        return [results] if isinstance(results, Operand) else list(results)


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

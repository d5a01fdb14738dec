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
    """`expansion(sketch, *inputs, **attributes)`: its signature is the operator's schema."""

    expansion: Expansion
    # The operator that devices are asked about.
    counts_as: str
    # Whether the layout of the operation applies: the expansion then always sees channels first.
    spatial: bool
    # Inputs whose values, not only their shapes, the expansion reads.
    parameters: tuple[int, ...]

    def expand(
        self, sketch: OpBuilder, inputs: Sequence[Operand | None], attributes: Mapping[str, Any]
    ) -> list[Operand]:
        signature = inspect.signature(self.expansion)
        known = [name for name, spec in signature.parameters.items() if spec.kind is spec.KEYWORD_ONLY]
        open_ended = any(spec.kind is spec.VAR_KEYWORD for spec in signature.parameters.values())
        for key in attributes:
            if key not in known and not open_ended:
                hint = suggestion(key, known) or f" It takes: {', '.join(known) or 'none'}."
                raise ValueError(f"it has no attribute '{key}'.{hint}")
        try:
            for name, value in signature.bind(sketch, *inputs, **attributes).arguments.items():
                if value is None and signature.parameters[name].annotation is Operand:
                    raise ValueError(f"the input '{name}' is required")
            results = self.expansion(sketch, *inputs, **attributes)
        except (TypeError, LookupError, ArithmeticError, AttributeError) as error:
            # Attributes come from users' files, in any type and length.
            raise ValueError(f"its inputs or attributes do not fit the operator ({error})") from None
        return [results] if isinstance(results, Operand) else list(results)


COMPOSITES: dict[str, Composite] = {}


def composite(
    name: str, *, counts_as: str = "", spatial: bool = False, parameters: tuple[int, ...] = ()
) -> Callable[[E], E]:
    def register(expansion: E) -> E:
        COMPOSITES[name] = Composite(expansion, counts_as or name, spatial, parameters)
        return expansion

    return register

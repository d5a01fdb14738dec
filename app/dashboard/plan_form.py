"""The choices that the model page and the placement page both offer."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from app.base.units import parse_shape
from app.dashboard.forms import Fields
from app.errors import Invalid
from app.graph.ir import Graph, Shape
from app.schemas.plan_options import Preference


class SizeField(NamedTuple):
    """For an input with open sizes."""

    name: str
    stated: Shape | None
    text: str


def plan_options_in(form: Fields) -> dict[str, Any]:
    return {"preference": form.get("preference", Preference.FAST_SINGLE_ANSWER), "relaxed": "relaxed" in form}


def shapes_in(form: Fields) -> dict[str, list[int]]:
    """Every size must be given. One that is taken to be 1 would time a model on a single pixel."""
    shapes = {}
    for name, text in typed_shapes(form).items():
        if not text.strip() or "?" in text:
            raise Invalid(f"Give every size of '{name}', as in 1,3,224,224.")
        shapes[name] = parse_shape(text)
    return shapes


def typed_shapes(form: Fields) -> dict[str, str]:
    return {name: form.get(f"shape_{at}", "") for at, name in enumerate(form.getlist("shape_name"))}


def size_fields(graph: Graph, shapes: Mapping[str, Sequence[int | None] | None]) -> list[SizeField]:
    """Filled in from `shapes`, with a question mark for each size that is still open."""
    fields = []
    for operand in map(graph.operands.__getitem__, graph.inputs):
        if not (operand.is_static or operand.container):
            sizes = shapes.get(operand.name, operand.shape)
            text = "?" if sizes is None else ",".join("?" if size is None else str(size) for size in sizes)
            fields.append(SizeField(operand.name, operand.shape, text or "[]"))
    return fields

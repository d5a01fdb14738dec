"""A case says what was measured. Its results on one device form a series, and only those are ever compared."""

import hashlib
import json
from collections.abc import Iterable, Sequence

from app.errors import Invalid
from app.graph.ir import Operand, Shape, describe_shape
from app.schemas.agents import Task
from app.schemas.measurements import Lengths, Scenario


def case_key(
    model: str | None,
    shapes: Iterable[Sequence[int]],
    inputs_digest: str | None,
    relaxed: bool,
    task: Task | None,
    lengths: Lengths | None = None,
) -> str:
    """The same for every version and driver. Inputs count without their names and order, which converters change.

    Stored measurements hold this hash, so a new part may be added only where it is not at its default.
    """
    parts: list[object] = [model, sorted(map(list, shapes)), inputs_digest, relaxed]
    if task and task.scenario is not Scenario.BURST:
        # A device is hotter after five minutes than after one.
        parts.append([task.scenario, float(task.rate or task.seconds)])
    if lengths:
        parts.append(lengths.as_shapes)
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def case_key_with_variant(default_case_key: str, variant_key: str) -> str:
    return hashlib.sha256(f"{default_case_key} {variant_key}".encode()).hexdigest() if variant_key else default_case_key


def speaks_for_usual_lengths(lengths: Lengths) -> bool:
    """A token takes much the same time up to these. Longer ones are slower, and may not fit where these do."""
    usual = Lengths()
    return lengths.prompt <= usual.prompt and 0 < lengths.answer <= usual.answer


def default_shape(operand: Operand) -> Shape | None:
    """An input's shape when nobody gives one: the file's own, with an open batch as 1. Other sizes stay open."""
    shape = operand.usual_shape or operand.shape
    return (1, *shape[1:]) if shape and len(shape) > 1 and shape[0] is None else shape


def shapes_to_measure(inputs: Sequence[Operand], given: dict[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """Refuses sizes that nobody chose, and empty ones: a time at those would pass any budget and mean nothing."""
    shapes = {}
    for operand in inputs:
        shape = given.get(operand.name, default_shape(operand))
        if shape is None or None in shape:
            example = ",".join("N" if size is None else str(size) for size in shape or (1, None))
            raise Invalid(
                f"The input '{operand.name}' is {describe_shape(operand.shape)}, and its time depends on the open "
                f"sizes. Give its shape, as in --shape {operand.name}={example}, or real inputs."
            )
        shapes[operand.name] = tuple(size or 0 for size in shape)
    # An empty input beside a full one is usual, such as a decoder's cache before its first token.
    chosen = [shapes[operand.name] for operand in inputs if not operand.is_static]
    if any(shape[:1] == (0,) for shape in chosen) or (chosen and all(0 in shape for shape in chosen)):
        raise Invalid("A size of 0 leaves nothing to compute. Give a --shape that the model is used at.")
    return shapes

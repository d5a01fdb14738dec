"""Devices or revisions side by side, and what the gate makes of the differences."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from app.api.requests import ServicesDep
from app.base.units import size
from app.capability.document import Capabilities, FloatFlag, FloatingPoint
from app.dashboard.devices import conditions
from app.dashboard.pages import render
from app.errors import Invalid, NotFound
from app.graph.types import Precision
from app.schemas.devices import Revision

router = APIRouter()

_MAX_COMPARED = 8
_WORDS = {True: "yes", False: "no", None: "unknown"}


@router.get("/compare")
def compare_page(
    request: Request, services: ServicesDep, d: Annotated[list[str] | None, Query()] = None, diff: bool = False
) -> Response:
    references = [reference for entry in d or () for reference in entry.replace(",", " ").split()]
    try:
        if len(references) > _MAX_COMPARED:
            raise Invalid(f"Up to {_MAX_COMPARED} devices or revisions can be compared, not {len(references)}.")
        revisions = [services.revisions.by_reference(reference) for reference in references]
    except (Invalid, NotFound) as error:
        return render(request, "compare.html", 422, references=references, diff=diff, problem=error.detail)
    return render(
        request,
        "compare.html",
        references=references,
        diff=diff,
        revisions=revisions,
        comparisons=[services.revisions.compare(references[0], other) for other in references[1:]],
        threshold=services.settings.slowdown_threshold,
        sections=_comparison(revisions, only_differences=diff),
    )


def _facts(document: Capabilities) -> dict[tuple[str, str], object]:
    """One column of the compare page, keyed by section and label."""
    facts: dict[tuple[str, str], object] = {
        ("General", "Driver"): document.driver_version,
        ("General", "Speed"): document.speed and document.speed.describe(),
        ("General", "Layout"): document.layout,
        ("General", "Launch, µs"): document.launch_us,
        ("General", "First use of an operator, µs"): document.first_use_us,
        ("General", "Permutes"): _WORDS[document.supports_permutation],
        ("General", "Sub-tensors"): _WORDS[document.supports_sub_tensor_alloc],
        ("General", "Timings"): len(document.timings or ()),
        ("General", "Operators"): "assumed: all" if document.operations is None else str(len(document.operations)),
    }
    facts |= {("Memory", name): size(x) for name, x in (document.memory.sizes() if document.memory else {}).items()}
    performance = [(row.type.name, row.info) for row in document.operand_performance]
    if document.relaxed_tensor:
        performance.append(("Relaxed", document.relaxed_tensor))
    facts |= {("Time", label): f"{info.exec_time:.3g}" for label, info in performance}
    facts |= {("Energy", label): f"{info.power_usage:.3g}" for label, info in performance}
    floating_point = document.floating_point or FloatingPoint()
    for precision in Precision:
        stated = floating_point.of(precision)
        facts["Floating point", precision.value] = _WORDS[stated.supported]
        for flag in FloatFlag:
            facts["Floating point", f"{precision} {flag}"] = _WORDS[stated.has(flag)]
    for op, rule in sorted((document.operations or {}).items()):
        facts["Operators", op] = conditions(rule) or "yes"
    return facts


def _comparison(
    revisions: Sequence[Revision], only_differences: bool
) -> dict[str, list[tuple[str, list[object], bool]]]:
    """Each section's rows, as (label, a value per revision, whether the values differ)."""
    columns = [_facts(Capabilities.model_validate(revision.capabilities)) for revision in revisions]
    sections: dict[str, list[tuple[str, list[object], bool]]] = {}
    for section, label in dict.fromkeys(key for column in columns for key in column):
        values: list[object] = []
        for revision, column in zip(revisions, columns, strict=True):
            assumed = section == "Operators" and "operations" not in revision.capabilities
            values.append("assumed" if assumed else column.get((section, label)))
        differs = len(set(values)) > 1
        if differs or not only_differences:
            sections.setdefault(section, []).append((label, values, differs))
    return sections

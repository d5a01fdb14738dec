"""A device's page, what can be done there, and devices or revisions side by side."""

import json
from collections.abc import Sequence
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from app.api.reports import RevisionNumber
from app.api.requests import Cursor, Number, PathName, ServicesDep
from app.base.units import size
from app.capability.document import Capabilities, FloatFlag, FloatingPoint
from app.capability.rules import Rule
from app.dashboard.attention import TROUBLES_SHOWN, trouble_rows
from app.dashboard.charts import histories
from app.dashboard.forms import Form
from app.dashboard.pages import Start, Stretch, done, render
from app.dashboard.viewers import Viewer
from app.errors import Invalid, NotFound
from app.graph.types import Precision
from app.schemas.devices import Quarantine, Revision

router = APIRouter()

_REVISIONS_SHOWN = 40
_VARIANTS_SHOWN = 20
_MODELS_SHOWN = 15
_RECENT = 10
_MAX_COMPARED = 8
_WORDS = {True: "yes", False: "no", None: "unknown"}


def conditions(rule: Rule) -> str:
    return "; ".join(f"{key} {json.dumps(value)}".replace('"', "") for key, value in rule.conditions().items())


@router.get("/devices/{name}")
def device_page(
    request: Request,
    services: ServicesDep,
    name: PathName,
    revision: Number = None,
    cursor: Cursor = None,
    variants: Cursor = None,
    models: Start = 0,
) -> Response:
    device = services.devices.get(name)
    shown = services.revisions.get(name, revision) if device.revision or revision else None
    document = Capabilities.model_validate(shown.capabilities) if shown else None
    history = services.revisions.history(name, _REVISIONS_SHOWN, cursor)
    oldest_first = history.items[::-1]
    exec_times = services.revisions.exec_times(name, [each.revision for each in oldest_first])
    troubles = services.troubles.among(lambda each: each.device == name)
    troubled = {each.model for each in troubles}
    measured = sorted(services.matrix.models_measured_on(name), key=lambda model: model not in troubled)
    shown_models = Stretch.of(measured, models, _MODELS_SHOWN)
    alone = [services.fleet_cache.fleet().get(name)]
    return render(
        request,
        "device.html",
        device=device,
        agent=services.agents.of_devices([name]).get(name),
        troubles=troubles,
        trouble_rows=trouble_rows(services, troubles[:TROUBLES_SHOWN]),
        is_regressed=None in troubled,
        models=shown_models,
        rows=[services.matrix.row(services.models.get(model), alone) for model in shown_models.items],
        shown=shown,
        document=document,
        floats={x: (document.floating_point or FloatingPoint()).of(x) for x in Precision} if document else {},
        flags=FloatFlag,
        conditions=conditions,
        history=history,
        plot=histories.performance(oldest_first, exec_times),
        offer=services.variants.offered(name).variants,
        choices=services.variants.choices(_VARIANTS_SHOWN, variants, device=name),
        model_names=services.models.names(),
        measurements=services.measurements.list(_RECENT, device=name),
        runs=services.runs.list(_RECENT, device=name),
    )


@router.post("/devices/{name}/quarantine")
def quarantine(request: Request, services: ServicesDep, actor: Viewer, name: PathName, form: Form) -> Response:
    services.devices.quarantine(actor, name, Quarantine.parse({"reason": form.get("reason", "")}).reason)
    return done(request, f"{name} is out of placement.", undo=f"/devices/{name}/release")


@router.post("/devices/{name}/release")
def release(request: Request, services: ServicesDep, actor: Viewer, name: PathName, form: Form) -> Response:
    services.devices.quarantine(actor, name, None)
    return done(request, f"{name} is back in placement.")


@router.post("/devices/{name}/revisions/{number}/{action}")
def overrule(
    request: Request,
    services: ServicesDep,
    actor: Viewer,
    name: PathName,
    number: RevisionNumber,
    action: Literal["accept", "undo-acceptance", "pin", "unpin"],
    form: Form,
) -> Response:
    subject = f"Revision {number} of {name}"
    if action == "accept":
        services.revisions.accept(actor, name, number)
        return done(request, f"{subject} is accepted.", undo=f"/devices/{name}/revisions/{number}/undo-acceptance")
    if action == "undo-acceptance":
        services.revisions.undo_acceptance(actor, name, number)
        return done(request, f"{subject} is no longer accepted.")
    services.revisions.pin(actor, name, number if action == "pin" else None)
    return done(request, f"{subject} is {'' if action == 'pin' else 'no longer '}pinned as the baseline.")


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

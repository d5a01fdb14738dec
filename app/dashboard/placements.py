"""The pages about placements and runs."""

import asyncio

from fastapi import APIRouter, Request, Response

from app.api.requests import Cursor, PathName, ServicesDep
from app.dashboard import charts
from app.dashboard.models import plan_options_in
from app.dashboard.pages import Form, Viewer, redirect, render
from app.graph.tensors import to_values
from app.schemas.placements import PlacementRequest, RunStatus
from app.schemas.plan_options import Preference
from app.services.access.rights import Right, require
from app.services.placements.inputs import sample_inputs

router = APIRouter()

_VALUES_SHOWN = 8


@router.get("/placements/{id}")
def placement_page(request: Request, services: ServicesDep, id: PathName) -> Response:
    placement = services.placements.get(id)
    resolved = services.placements.with_graph(id)[1] if services.placements.has_graph(id) else None
    return render(
        request,
        "placement.html",
        placement=placement,
        graph=charts.graph(resolved.workload, placement) if resolved else None,
        timeline=charts.timeline(placement),
        runs=services.runs.list(10, placement_id=id).items,
        preferences=Preference,
    )


@router.post("/placements/{id}")
async def plan_again(services: ServicesDep, actor: Viewer, id: PathName, form: Form) -> Response:
    def request_again() -> PlacementRequest:
        asked = services.placements.request_of(id) | plan_options_in(form) | {"advice": True}
        if "run" in form:
            require(actor, Right.RUN)
            _, model = services.placements.with_graph(id)
            inputs = sample_inputs(model, services.settings.max_run_bytes)
            asked |= {"inputs": inputs, "verify": not model.operators_without_kernel, "profile": True}
        return PlacementRequest.parse(asked)

    submitted = await services.submissions.submit(actor, await asyncio.to_thread(request_again))
    return redirect(f"/runs/{submitted.run.id}" if submitted.run else f"/placements/{submitted.placement.id}")


@router.get("/runs")
def runs_page(
    request: Request, services: ServicesDep, cursor: Cursor = None, status: RunStatus | None = None
) -> Response:
    return render(
        request,
        "runs.html",
        runs=services.runs.list(40, cursor, status=status),
        placements=services.placements.list(10).items,
        workers=services.workers.list(200).items,
        statuses=RunStatus,
        chosen=status,
    )


@router.get("/runs/{id}")
def run_page(request: Request, services: ServicesDep, id: PathName) -> Response:
    run, outputs = services.runs.outcome_of(services.runs.stored(id))
    first_values = {name: to_values(array.ravel()[:_VALUES_SHOWN]) for name, array in outputs.items()}
    slowest = sorted(run.profile or (), key=lambda time: -time.us)[:15]
    return render(request, "run.html", run=run, outputs=outputs, first_values=first_values, slowest=slowest)

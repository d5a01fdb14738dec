"""The pages about models, placements and runs."""

import asyncio
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query, Request, Response

from app.api.models import receive_model
from app.api.requests import Cursor, PathName, ServicesDep
from app.dashboard import charts
from app.dashboard.pages import GUARDED_UPLOAD, Form, Viewer, go_to, render
from app.errors import MusterError
from app.graph.tensors import to_values
from app.schemas.placements import PlacementRequest, PlanRequest, RunStatus
from app.schemas.plan_options import Preference
from app.schemas.plans import HostPlan
from app.services.access.rights import Right, require
from app.services.container import Services
from app.services.placements.inputs import sample_inputs

router = APIRouter()

_MODELS_SHOWN, _HOSTS_SHOWN, _DEVICES_PER_HOST = 15, 8, 64
_VALUES_SHOWN = 8


def _choices(form: dict[str, str]) -> dict[str, Any]:
    return {"preference": form.get("preference", Preference.FAST_SINGLE_ANSWER), "relaxed": "relaxed" in form}


def _by_host(services: Services, model: str, devices: list[str]) -> dict[str | None, HostPlan]:
    try:
        ranking = services.planner.rank(PlanRequest.parse({"model": model, "devices": devices, "limit": _HOSTS_SHOWN}))
    except MusterError:
        return {}
    return {entry.host: entry for entry in ranking.items}


@router.get("/models")
def models_page(
    request: Request, services: ServicesDep, cursor: Cursor = None, hosts: Annotated[int, Query(ge=0)] = 0
) -> Response:
    fleet, models = services.fleet_cache.fleet(), services.models.list(_MODELS_SHOWN, cursor)
    present, numbers = fleet.matching(None), fleet.hosts()
    every = np.unique(numbers[present])
    groups = [np.flatnonzero(present & (numbers == x))[:_DEVICES_PER_HOST] for x in every[hosts : hosts + _HOSTS_SHOWN]]
    names = [fleet[slot].name for slots in groups for slot in slots]
    return render(
        request,
        "models.html",
        models=models,
        hosts=[fleet[slots[0]].host for slots in groups],
        more_hosts=hosts + _HOSTS_SHOWN if hosts + _HOSTS_SHOWN < len(every) else None,
        matrix={model.name: _by_host(services, model.name, names) for model in models.items},
    )


@router.post("/models/{name}", dependencies=GUARDED_UPLOAD)
async def drop_model(request: Request, services: ServicesDep, actor: Viewer, name: PathName) -> Response:
    await receive_model(services, actor, name, request)
    return Response(status_code=201, headers={"Location": f"/models/{name}"})


@router.get("/models/{name}")
def model_page(request: Request, services: ServicesDep, name: PathName, cursor: Cursor = None) -> Response:
    asked = PlanRequest.parse({"model": name, "limit": 15, **_choices(dict(request.query_params))})
    context: dict[str, Any] = {
        "model": services.models.get(name),
        "placements": services.placements.list(8, model=name).items,
    }
    return render(
        request,
        "model.html",
        ranking=services.planner.rank(asked, cursor),
        asked=asked,
        preferences=Preference,
        **context,
    )


@router.post("/models/{name}/place")
async def place_model(services: ServicesDep, actor: Viewer, name: PathName, form: Form) -> Response:
    asked = PlacementRequest.parse({"model": name, "advice": True, **_choices(form)})
    submitted = await services.submissions.submit(actor, asked)
    return go_to(f"/placements/{submitted.placement.id}")


@router.get("/placements/{id}")
def placement_page(request: Request, services: ServicesDep, id: PathName) -> Response:
    placement, resolved = services.placements.with_graph(id)
    return render(
        request,
        "placement.html",
        placement=placement,
        graph=charts.graph(resolved.workload, placement),
        timeline=charts.timeline(placement),
        runs=services.runs.list(10, placement_id=id).items,
        preferences=Preference,
    )


@router.post("/placements/{id}")
async def plan_again(services: ServicesDep, actor: Viewer, id: PathName, form: Form) -> Response:
    def request_again() -> PlacementRequest:
        asked = services.placements.request_of(id) | _choices(form) | {"advice": True}
        if "run" in form:
            require(actor, Right.RUN)
            _, model = services.placements.with_graph(id)
            asked |= {"inputs": sample_inputs(model, services.settings.max_run_bytes), "verify": True, "profile": True}
        return PlacementRequest.parse(asked)

    submitted = await services.submissions.submit(actor, await asyncio.to_thread(request_again))
    return go_to(f"/runs/{submitted.run.id}" if submitted.run else f"/placements/{submitted.placement.id}")


@router.get("/runs")
def runs_page(
    request: Request, services: ServicesDep, cursor: Cursor = None, status: RunStatus | None = None
) -> Response:
    lists: dict[str, Any] = {
        "runs": services.runs.list(40, cursor, status=status),
        "placements": services.placements.list(10).items,
    }
    return render(
        request, "runs.html", workers=services.workers.list(200).items, statuses=RunStatus, chosen=status, **lists
    )


@router.get("/runs/{id}")
def run_page(request: Request, services: ServicesDep, id: PathName) -> Response:
    run, outputs = services.runs.outcome_of(services.runs.stored(id))
    firsts = {name: to_values(array.ravel()[:_VALUES_SHOWN]) for name, array in outputs.items()}
    slowest = sorted(run.profile or (), key=lambda time: -time.us)[:15]
    return render(request, "run.html", run=run, outputs=outputs, firsts=firsts, slowest=slowest)

"""The model list and the model page."""

from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query, Request, Response

from app.api.models import receive_model
from app.api.requests import Cursor, PathName, ServicesDep
from app.dashboard.pages import CSRF_CHECKED_UPLOAD, Form, Viewer, redirect, render
from app.errors import FileDamaged, MusterError
from app.schemas.placements import PlacementRequest, PlanRequest
from app.schemas.plan_options import Preference
from app.schemas.plans import HostPlan
from app.services.container import Services

router = APIRouter()

_MODELS_SHOWN = 15
_HOSTS_SHOWN = 8
_DEVICES_PER_HOST = 64


def plan_options_in(form: dict[str, str]) -> dict[str, Any]:
    return {"preference": form.get("preference", Preference.FAST_SINGLE_ANSWER), "relaxed": "relaxed" in form}


def _plans_by_host(services: Services, model: str, devices: list[str]) -> dict[str | None, HostPlan] | str:
    """Text says that the model's file is missing or damaged."""
    try:
        ranking = services.planner.rank(PlanRequest.parse({"model": model, "devices": devices, "limit": _HOSTS_SHOWN}))
    except FileDamaged as error:
        return error.detail
    except MusterError:
        return {}
    return {entry.host: entry for entry in ranking.items}


@router.get("/models")
def models_page(
    request: Request, services: ServicesDep, cursor: Cursor = None, hosts: Annotated[int, Query(ge=0)] = 0
) -> Response:
    fleet = services.fleet_cache.fleet()
    models = services.models.list(_MODELS_SHOWN, cursor)
    present = fleet.matching(None)
    host_of_slot = fleet.hosts()
    all_hosts = np.unique(host_of_slot[present])
    end = hosts + _HOSTS_SHOWN
    slots_by_host = [
        np.flatnonzero(present & (host_of_slot == host))[:_DEVICES_PER_HOST] for host in all_hosts[hosts:end]
    ]
    names = [fleet[slot].name for slots in slots_by_host for slot in slots]
    return render(
        request,
        "models.html",
        models=models,
        hosts=[fleet[slots[0]].host for slots in slots_by_host],
        more_hosts=end if end < len(all_hosts) else None,
        matrix={model.name: _plans_by_host(services, model.name, names) for model in models.items},
    )


@router.post("/models/{name}", dependencies=CSRF_CHECKED_UPLOAD)
async def drop_model(request: Request, services: ServicesDep, actor: Viewer, name: PathName) -> Response:
    await receive_model(services, actor, name, request)
    return Response(status_code=201, headers={"Location": f"/models/{name}"})


@router.get("/models/{name}")
def model_page(request: Request, services: ServicesDep, name: PathName, cursor: Cursor = None) -> Response:
    asked = PlanRequest.parse({"model": name, "limit": 15, **plan_options_in(dict(request.query_params))})
    model = services.models.get(name)
    placements = services.placements.list(8, model=name).items
    return render(
        request,
        "model.html",
        ranking=services.planner.rank(asked, cursor),
        asked=asked,
        preferences=Preference,
        model=model,
        placements=placements,
    )


@router.post("/models/{name}/place")
async def place_model(services: ServicesDep, actor: Viewer, name: PathName, form: Form) -> Response:
    asked = PlacementRequest.parse({"model": name, "advice": True, **plan_options_in(form)})
    submitted = await services.submissions.submit(actor, asked)
    return redirect(f"/placements/{submitted.placement.id}")

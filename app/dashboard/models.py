"""A model's page: how it does across the fleet, its hosts in order, its versions, and placing it."""

from typing import Any

from fastapi import APIRouter, Request, Response

from app.api.problems import status_of
from app.api.requests import Cursor, Number, PathName, ServicesDep
from app.dashboard.attention import TROUBLES_SHOWN, trouble_rows
from app.dashboard.charts.trade_offs import trade_off_plot
from app.dashboard.forms import Fields, Form, SizeField, once, plan_options_in, shapes_in, size_fields, typed_shapes
from app.dashboard.pages import Start, Stretch, done, redirect, render
from app.dashboard.placements import CANDIDATES_LISTED
from app.dashboard.progress import Followed
from app.dashboard.viewers import Viewer
from app.errors import FileDamaged, Invalid, TooLarge
from app.results.metrics import METRICS
from app.schemas.models import ModelInfo
from app.schemas.placements import PlacementRequest, PlanRequest
from app.schemas.plan_options import Preference
from app.services.container import Services
from app.services.models.graphs import known_shapes
from app.services.paging import number_in
from app.services.placements.matrix import TIME

router = APIRouter()

_HOSTS_SHOWN = 15
_OTHERS_SHOWN = 250
_VERSIONS_SHOWN = 10
_VARIANTS_SHOWN = 20
_RECENT = 8
_DEVICES_SHOWN = 12
# Beside its time, each that some device has measured.
_COLUMNS = ("tokensPerSecond", "sustainedUs", "energyUj", "top1", "peakBytes")


@router.get("/models/{name}")
def model_page(
    request: Request,
    services: ServicesDep,
    followed: Followed,
    name: PathName,
    version: Number = None,
    devices: Start = 0,
    hosts: Start = 0,
    others: Start = 0,
    versions: Cursor = None,
    variants: Cursor = None,
) -> Response:
    model = services.models.get(name, version)
    choices = Fields(request.query_params.multi_items())
    found: dict[str, Any] = {}
    status = 200
    try:
        shapes = _likely_shapes(services, model)
        found["sizes"] = _as_typed(size_fields(services.models.graph(model), shapes), choices)
        asked = {"model": name, "version": model.version, "limit": _HOSTS_SHOWN, **plan_options_in(choices)}
        asked["shapes"] = shapes_in(choices) if "shape_name" in choices else known_shapes(shapes) or {}
        plan_request = PlanRequest.parse(asked)
        found |= _across_the_fleet(services, model, plan_request, devices)
        ranking = services.planner.rank(plan_request, str(hosts))
        found["ranking"] = Stretch(ranking.items, hosts, _HOSTS_SHOWN, ranking.total)
        trade_offs = services.matrix.trade_offs(model, plan_request)
        found["plot"] = trade_off_plot(trade_offs)
        found["unbeaten"] = [each for each in trade_offs if each.is_unbeaten]
        found["others"] = Stretch.of([each for each in trade_offs if not each.is_unbeaten], others, _OTHERS_SHOWN)
    except (FileDamaged, Invalid, TooLarge) as error:
        found["problem"] = error.detail
        status = status_of(error)
    troubles = services.troubles.among(lambda each: each.model == name)
    return render(
        request,
        "model.html",
        status,
        model=model,
        followed=followed,
        troubles=troubles,
        trouble_rows=trouble_rows(services, troubles[:TROUBLES_SHOWN]),
        latest=services.models.get(name),
        options=plan_options_in(choices),
        preferences=Preference,
        versions=services.models.versions(name, _VERSIONS_SHOWN, versions),
        choices=services.variants.choices(_VARIANTS_SHOWN, variants, model=name),
        measurements=services.measurements.list(_RECENT, model=name),
        placements=services.placements.list(_RECENT, model=name),
        **found,
    )


def _across_the_fleet(services: Services, model: ModelInfo, request: PlanRequest, start: int) -> dict[str, Any]:
    devices = Stretch.of(services.matrix.quickest_first(model, request), start, _DEVICES_SHOWN)
    cells = services.matrix.row(model, devices.items, request).cells
    columns = (METRICS[name] for name in _COLUMNS)
    return {
        "devices": devices,
        "cells": list(zip(devices.items, cells, strict=True)),
        "columns": [metric for metric in columns if any(cell.comparable(metric) is not None for cell in cells)],
        "longest_us": max((cell.us for cell in cells if cell.us and cell.runs), default=1),
        "quickest": next((cell for cell in cells if cell.comparable(TIME)), None) if not devices.start else None,
    }


def _likely_shapes(services: Services, model: ModelInfo) -> dict[str, Any]:
    """The file's own, and where it leaves sizes open, those that this version was last measured at."""
    usual = services.models.default_shapes(model)
    if known_shapes(usual) is not None:
        return usual
    last = services.measurements.list(1, model=model.name, model_version=model.version).items
    return usual | dict(last[0].shapes or {}) if last else usual


def _as_typed(fields: list[SizeField], choices: Fields) -> list[SizeField]:
    typed = typed_shapes(choices)
    return [field._replace(text=typed.get(field.name, field.text)) for field in fields]


@router.post("/models/{name}/place")
async def place_model(request: Request, services: ServicesDep, actor: Viewer, name: PathName, form: Form) -> Response:
    async def place() -> str:
        asked: dict[str, Any] = {"model": name, "version": number_in(form.get("version")), "shapes": shapes_in(form)}
        asked |= {"advice": True, "limit": CANDIDATES_LISTED, **plan_options_in(form)}
        asked |= {"devices": form["only"].split()} if "only" in form else {}
        submitted = await services.submissions.submit(actor, PlacementRequest.parse(asked))
        return f"/placements/{submitted.placement.id}"

    return redirect(await once(request, form, place))


@router.post("/models/{name}/remove")
def remove_model(request: Request, services: ServicesDep, actor: Viewer, name: PathName, form: Form) -> Response:
    """Without a version, all of them."""
    version = number_in(form.get("version"))
    services.models.remove(actor, name, version)
    page = f"/models/{name}" if name in services.models.names() else "/models"
    return done(request, f"{name}@{version} is removed." if version else f"{name} is removed.", page)

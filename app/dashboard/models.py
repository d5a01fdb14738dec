"""A model's page: its hosts in order, its versions, and placing it."""

from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from app.api.problems import status_of
from app.api.requests import Cursor, Number, PathName, ServicesDep
from app.dashboard.charts.trade_offs import trade_off_plot
from app.dashboard.forms import Fields, Form, SizeField, once, plan_options_in, shapes_in, size_fields, typed_shapes
from app.dashboard.pages import Start, Stretch, redirect, render
from app.dashboard.placements import CANDIDATES_LISTED
from app.dashboard.viewers import Viewer
from app.errors import FileDamaged, Invalid, TooLarge
from app.schemas.models import ModelInfo
from app.schemas.placements import PlacementRequest, PlanRequest
from app.schemas.plan_options import Preference
from app.services.container import Services
from app.services.models.graphs import known_shapes
from app.services.paging import number_in

router = APIRouter()

_HOSTS_SHOWN = 15
_OTHERS_SHOWN = 250
_VERSIONS_SHOWN = 10
_VARIANTS_SHOWN = 20
_RECENT = 8
_CHOICES = ("version", "preference", "relaxed", "shape_")


@router.get("/models/{name}")
def model_page(
    request: Request,
    services: ServicesDep,
    name: PathName,
    version: Number = None,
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
        ranking = services.planner.rank(plan_request, str(hosts))
        found["ranking"] = Stretch(ranking.items, hosts, _HOSTS_SHOWN, ranking.total)
        trade_offs = services.matrix.trade_offs(model, plan_request)
        found["plot"] = trade_off_plot(trade_offs)
        found["unbeaten"] = [each for each in trade_offs if each.is_unbeaten]
        found["others"] = Stretch.of([each for each in trade_offs if not each.is_unbeaten], others, _OTHERS_SHOWN)
    except (FileDamaged, Invalid, TooLarge) as error:
        found["problem"] = error.detail
        status = status_of(error)
    return render(
        request,
        "model.html",
        status,
        model=model,
        latest=services.models.get(name),
        options=plan_options_in(choices),
        preferences=Preference,
        versions=services.models.versions(name, _VERSIONS_SHOWN, versions),
        choices=services.variants.choices(_VARIANTS_SHOWN, variants, model=name),
        measurements=services.measurements.list(_RECENT, model=name),
        placements=services.placements.list(_RECENT, model=name),
        **found,
    )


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


@router.post("/models/{name}/rank")
def rank_hosts(name: PathName, form: Form) -> Response:
    """The choices go into the address, so that the page can be shared."""
    chosen = [(key, value) for key, value in form.multi_items() if key.startswith(_CHOICES)]
    return redirect(f"/models/{name}?{urlencode(chosen)}")


@router.post("/models/{name}/place")
async def place_model(request: Request, services: ServicesDep, actor: Viewer, name: PathName, form: Form) -> Response:
    async def place() -> str:
        asked = {"model": name, "version": number_in(form.get("version")), "shapes": shapes_in(form)}
        asked |= {"advice": True, "limit": CANDIDATES_LISTED, **plan_options_in(form)}
        submitted = await services.submissions.submit(actor, PlacementRequest.parse(asked))
        return f"/placements/{submitted.placement.id}"

    return redirect(await once(request, form, place))


@router.post("/models/{name}/remove")
def remove_model(services: ServicesDep, actor: Viewer, name: PathName, form: Form) -> Response:
    """Without a version, all of them."""
    services.models.remove(actor, name, number_in(form.get("version")))
    return redirect(f"/models/{name}" if name in services.models.names() else "/models")

"""Tunings, and the variants that devices offer and models use."""

from typing import Annotated

from fastapi import APIRouter, Response

from app.api.document_route import DocumentRoute, needs, with_examples
from app.api.problems import documented
from app.api.requests import Caller, Cursor, Limit, PathName, QueryName, ServicesDep, reply
from app.schemas.common import Page
from app.schemas.tunings import Tuning, TuningRequest
from app.schemas.variants import Offered, VariantChoice, VariantRequest
from app.services.access.rights import Right

router = APIRouter(tags=["tunings"], responses=documented(404), route_class=DocumentRoute)
_EXAMPLE = {"models": ["kws"], "metric": "energyUj", "budgets": ["medianUs<=5ms"]}


@router.post("/tunings", status_code=202, response_model=Tuning, **needs(Right.BENCHMARK, 400, 403, 413))
def start_tuning(
    services: ServicesDep, actor: Caller, request: Annotated[TuningRequest, with_examples(thrifty=_EXAMPLE)]
) -> Response:
    """Searches each device's variants for each model. The winners are used from then on."""
    tuning = services.tunings.start(actor, request)
    return reply(tuning, 202, {"Location": f"/v1/tunings/{tuning.id}"})


@router.get("/tunings/{id}")
def get_tuning(services: ServicesDep, id: PathName) -> Tuning:
    return services.tunings.get(id)


@router.get("/variants")
def list_variants(
    services: ServicesDep, model: QueryName = None, device: QueryName = None, limit: Limit = 100, cursor: Cursor = None
) -> Page[VariantChoice]:
    """Those that were tuned or set, by model and device."""
    return services.variants.choices(limit, cursor, model, device)


@router.get("/devices/{name}/variants")
def get_offered_variants(services: ServicesDep, name: PathName) -> Offered:
    return services.variants.offered(name)


@router.put("/devices/{name}/variants/{model}", **needs(Right.BENCHMARK, 400, 403, 413))
def set_variant(
    services: ServicesDep, actor: Caller, name: PathName, model: PathName, body: VariantRequest
) -> VariantChoice:
    """The model's benchmarks, checks, plans and runs use it on this device."""
    return services.variants.set(actor, model, name, body.variant)


@router.delete("/devices/{name}/variants/{model}", status_code=204, responses=documented(403))
def clear_variant(services: ServicesDep, actor: Caller, name: PathName, model: PathName) -> None:
    """The model goes back to the device's defaults."""
    services.variants.clear(actor, model, name)

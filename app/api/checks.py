"""The model gate."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Request, Response

from app.api.document_route import DocumentRoute, with_examples
from app.api.guards import needs
from app.api.models import receive_file
from app.api.problems import documented
from app.api.requests import ACCEPTS_FILE, Caller, PathName, QueryName, ServicesDep, SignatureKey, reply
from app.schemas.checks import Check, CheckRequest, Draft
from app.services.access.rights import Right

router = APIRouter(tags=["checks"], responses=documented(404), route_class=DocumentRoute)
_EXAMPLE = {"draft": "ID", "selector": "tier=release", "maxUs": 5000, "against": "kws"}


@router.post("/drafts", status_code=201, responses=documented(400, 403, 413), openapi_extra=ACCEPTS_FILE)
async def store_draft(
    services: ServicesDep, actor: Caller, request: Request, name: QueryName = None, signature: SignatureKey = None
) -> Draft:
    """The body is a model's file. It makes no version, and expires as runs do."""
    with services.checks.stage(actor) as incoming:
        await receive_file(services, request, incoming)
        return await asyncio.to_thread(services.checks.add_draft, actor, name or "draft", incoming, signature)


@router.post(
    "/checks",
    status_code=202,
    response_model=Check,
    responses=documented(400, 403, 413),
    dependencies=[needs(Right.BENCHMARK)],
)
def start_check(
    services: ServicesDep, actor: Caller, request: Annotated[CheckRequest, with_examples(budget=_EXAMPLE)]
) -> Response:
    """Measures a draft on every chosen device, and judges it on each."""
    check = services.checks.start(actor, request)
    return reply(check, 202, {"Location": f"/v1/checks/{check.id}"})


@router.get("/checks/{id}")
def get_check(services: ServicesDep, id: PathName) -> Check:
    return services.checks.get(id)

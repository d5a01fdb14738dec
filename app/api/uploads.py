"""The files of a large or many-file model, which are sent before its manifest."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request

from app.api.bodies import Body
from app.api.document_route import DocumentRoute, needs
from app.api.problems import documented
from app.api.requests import ACCEPTS_FILE, Caller, ServicesDep
from app.base.manifest import Manifest
from app.schemas.models import MissingFiles
from app.services.access.rights import Right

router = APIRouter(prefix="/uploads", tags=["models"], route_class=DocumentRoute)


@router.post("", **needs(Right.STORE_MODELS, 400, 403, 413))
def find_missing_files(services: ServicesDep, actor: Caller, manifest: Manifest) -> MissingFiles:
    """Which of a model's files the server lacks, and how much of each has arrived. It stores nothing."""
    return services.arrivals.missing(actor, manifest)


@router.put("/{digest}", responses=documented(400, 403, 409, 413), openapi_extra=ACCEPTS_FILE)
async def upload_file(
    services: ServicesDep,
    actor: Caller,
    request: Request,
    digest: Annotated[str, Path(pattern=r"^[0-9a-f]{64}$", description="The file's SHA-256")],
    total: Annotated[int, Query(alias="bytes", ge=0, description="The size of the whole file")],
    offset: Annotated[int, Query(ge=0, description="Where in the file the body starts")] = 0,
) -> MissingFiles:
    """The body is the file from `offset` on, or some of that. What arrives is kept for a day, even if it is cut."""
    with services.arrivals.receiving(actor, digest, offset, total) as write:
        async for chunk in Body(request, total - offset).chunks():
            await asyncio.to_thread(write, chunk)
        return await asyncio.to_thread(services.arrivals.finish, digest, total)

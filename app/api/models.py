"""Stored models."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from fastapi import APIRouter, Request, Response

from app.api.bodies import Body
from app.api.problems import documented
from app.api.requests import (
    ACCEPTS_FILE,
    GIVES_FILE,
    LARGE_BYTES,
    Caller,
    Cursor,
    IsManifest,
    Limit,
    Number,
    PathName,
    RangeStart,
    ServicesDep,
    SignatureKey,
    StatedFormat,
    file_reply,
    reply,
)
from app.schemas.common import Page
from app.schemas.models import ModelInfo
from app.schemas.tokens import TokenInfo
from app.services.container import Services
from app.services.models.arrivals import Sent
from app.store.files import StagedFile

router = APIRouter(prefix="/models", tags=["models"], responses=documented(404))


@router.get("")
def list_models(services: ServicesDep, limit: Limit = 100, cursor: Cursor = None) -> Page[ModelInfo]:
    """The latest version of each, by name."""
    return services.models.list(limit, cursor)


@router.put(
    "/{name}",
    response_model=ModelInfo,
    responses={201: {"model": ModelInfo}, **documented(400, 403, 412, 413)},
    openapi_extra=ACCEPTS_FILE,
)
async def store_model(
    services: ServicesDep,
    actor: Caller,
    name: PathName,
    request: Request,
    signature: SignatureKey = None,
    stated_format: StatedFormat = None,
    is_manifest: IsManifest = False,
) -> Response:
    """The body is a model's file, or a manifest. New content makes a new version.

    With `If-None-Match: *`, it is refused rather than replace what is served.
    """
    model, created = await receive_model(services, actor, name, request, signature, stated_format, is_manifest)
    return reply(model, 201 if created else 200)


async def receive_model(
    services: Services,
    actor: TokenInfo,
    name: str,
    request: Request,
    signature: str | None = None,
    stated_format: str | None = None,
    is_manifest: bool = False,
) -> tuple[ModelInfo, bool]:
    with services.models.stage(actor, name) as incoming:
        only_if_new = request.headers.get("if-none-match") == "*"
        async with received_model(services, request, incoming):
            sent = Sent(incoming, is_manifest, stated_format, signature)
            return await asyncio.to_thread(services.models.put, actor, name, sent, only_if_new)


@contextlib.asynccontextmanager
async def received_model(services: Services, request: Request, incoming: StagedFile) -> AsyncIterator[None]:
    """Read it inside the block, for which a large one waits its turn."""
    size = await write_body(Body(request, services.settings.max_model_bytes, "MUSTER_MAX_MODEL_BYTES"), incoming)
    async with services.large_parse if size > LARGE_BYTES else contextlib.nullcontext():
        yield


async def write_body(body: Body, incoming: StagedFile) -> int:
    """It goes straight to the file, however large it is. Returns its size."""
    return sum([await asyncio.to_thread(incoming.write, chunk) async for chunk in body.chunks()])


@router.get("/{name}")
def get_model(services: ServicesDep, name: PathName, version: Number = None) -> ModelInfo:
    return services.models.get(name, version)


@router.get("/{name}/file", response_class=Response, responses=GIVES_FILE)
def get_model_file(
    services: ServicesDep, name: PathName, start: RangeStart, version: Number = None, part: str | None = None
) -> Response:
    """The bytes as they were uploaded. Several parts come as a tar file, unless `part` has the path of one."""
    return file_reply(services.models.file(name, version, part, start))


@router.get("/{name}/versions")
def list_versions(services: ServicesDep, name: PathName, limit: Limit = 100, cursor: Cursor = None) -> Page[ModelInfo]:
    """Newest first."""
    return services.models.versions(name, limit, cursor)


@router.delete("/{name}", status_code=204, responses=documented(403))
def remove_model(services: ServicesDep, actor: Caller, name: PathName, version: Number = None) -> None:
    """Removes that version, or else all. Their numbers are never used again."""
    services.models.remove(actor, name, version)

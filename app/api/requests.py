"""What routes take from a request: the services, the caller, the paging, and the body, decompressed and limited."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Depends, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel

from app.api.bodies import Body
from app.base.manifest import FORMAT_PATTERN
from app.base.names import NAME_PATTERN, NAME_RULE
from app.errors import Unauthenticated
from app.graph.framed_tensors import LENGTH_HEADER
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.services.container import Services
from app.store.files import Download

_bearer = HTTPBearer(auto_error=False)

_FILE_CONTENT = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
# The `openapi_extra` of a route whose body is a file, and the `responses` of one whose answer is.
ACCEPTS_FILE = {"requestBody": {"required": True, "content": _FILE_CONTENT}}
GIVES_FILE: dict[int | str, dict[str, Any]] = {200: {"content": _FILE_CONTENT}}
LARGE_BYTES = 4 * 2**20


def gives_text(media_type: str) -> dict[str, Any]:
    """The options of a route whose answer is not JSON."""
    return {"response_class": Response, "responses": {200: {"content": {media_type: {"schema": {"type": "string"}}}}}}


def services_of(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


async def _services(request: Request) -> Services:
    """It is async because FastAPI would run a plain function in a thread."""
    return services_of(request)


async def authenticate(request: Request) -> TokenInfo:
    """`caller`, outside FastAPI's dependencies."""
    return await caller(await authenticate_any(request))


async def authenticate_any(request: Request) -> TokenInfo:
    """`any_caller`, outside FastAPI's dependencies."""
    return await any_caller(request, await _bearer(request))


async def any_caller(
    request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> TokenInfo:
    """By the bearer token, of any role. However often it is called, a request is checked and counted once."""
    if actor := getattr(request.state, "actor", None):
        return actor
    secret = given.credentials.strip() if given else None
    if not secret:
        raise Unauthenticated("Send the header 'Authorization: Bearer TOKEN'. The CLI takes it from MUSTER_TOKEN.")
    tokens = services_of(request).tokens
    return admit(request, tokens.recently_checked(secret) or await asyncio.to_thread(tokens.authenticate, secret))


AnyCaller = Annotated[TokenInfo, Depends(any_caller)]


async def caller(actor: AnyCaller) -> TokenInfo:
    """Anyone but an agent, whose token lives on a device and so opens only the agents' own routes."""
    require(actor, Right.READ)
    return actor


def admit(request: Request, actor: TokenInfo) -> TokenInfo:
    """Notes who made the request, and counts it against their rate limit."""
    request.state.actor = actor
    services_of(request).tokens.count_request(actor)
    return actor


@contextlib.asynccontextmanager
async def body_to_parse(request: Request) -> AsyncIterator[bytes]:
    """Whatever the content type says: `curl --data-binary` calls everything a form. Parse it inside the block.

    A large one waits for its turn. It is inflated only then, and no slow sender can keep the turn.
    """
    services = services_of(request)
    body = Body(request, services.settings.max_body_bytes, "MUSTER_MAX_BODY_BYTES")
    await body.receive()
    text_bytes = request.headers.get(LENGTH_HEADER, "")
    is_mostly_raw = not body.is_compressed and text_bytes.isdecimal() and int(text_bytes[:12]) <= LARGE_BYTES
    async with contextlib.AsyncExitStack() as turn:
        chunks, total = [], 0
        async for chunk in body.chunks():
            if total <= LARGE_BYTES < total + len(chunk) and not is_mostly_raw:
                await turn.enter_async_context(services.large_parse)
            chunks.append(chunk)
            total += len(chunk)
        content = b"".join(chunks)
        chunks.clear()
        yield content


async def _raw_body(request: Request) -> AsyncIterator[bytes]:
    async with body_to_parse(request) as content:
        yield content


def reply(body: BaseModel, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(body.model_dump_json(), status, headers, "application/json")


def file_reply(file: Download) -> Response:
    headers = {"Content-Length": str(file.total_bytes - file.start)}
    if file.start:
        headers["Content-Range"] = f"bytes {file.start}-{file.total_bytes - 1}/{file.total_bytes}"
    return StreamingResponse(file.pieces, 206 if file.start else 200, headers, file.media_type)


async def _range_start(request: Request) -> int:
    """Only the rest of a file can be asked for. Any other range is passed over, as HTTP allows."""
    asked = re.fullmatch(r"bytes=([0-9]{1,18})-", request.headers.get("range", ""))
    return int(asked[1]) if asked else 0


RangeStart = Annotated[int, Depends(_range_start)]
ServicesDep = Annotated[Services, Depends(_services)]
Caller = Annotated[TokenInfo, Depends(caller)]
RawBody = Annotated[bytes, Depends(_raw_body, scope="function")]
PathName = Annotated[str, Path(pattern=NAME_PATTERN, description=NAME_RULE)]
SignatureKey = Annotated[str | None, Query(max_length=255, description="Of a TFLite file; else serving_default")]
StatedFormat = Annotated[
    str | None, Query(alias="format", pattern=FORMAT_PATTERN, description="For a file that Muster does not recognise")
]
IsManifest = Annotated[bool, Query(alias="manifest", description="The body lists files that were sent to /v1/uploads")]
DryRun = Annotated[bool, Query(alias="dryRun", description="Say what would change, and store nothing")]
QueryName = Annotated[str | None, Query(pattern=NAME_PATTERN)]
Number = Annotated[int | None, Query(ge=1, lt=2**31)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str | None, Query(pattern=r"^[A-Za-z0-9._-]{0,128}$", description="The last page's `next`")]

"""What routes take from a request: the caller, the body and the paging."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Depends, Path, Query, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel

from app.base.documents import NAME_PATTERN, NAME_RULE, Document
from app.errors import Malformed, TooLarge, Unauthenticated
from app.schemas.tokens import TokenInfo
from app.services.container import Services

_INFLATED_PIECE_BYTES = 2**20
_bearer = HTTPBearer(auto_error=False)
BODY_MODELS: list[type[Document]] = []


def services_of(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


async def _services(request: Request) -> Services:
    return services_of(request)


async def authenticate(request: Request, secret: str | None) -> TokenInfo:
    if not secret:
        raise Unauthenticated("Send the header 'Authorization: Bearer TOKEN'. The CLI takes it from MUSTER_TOKEN.")
    tokens = services_of(request).tokens
    return admitted(request, tokens.remembered(secret) or await asyncio.to_thread(tokens.authenticate, secret))


def admitted(request: Request, actor: TokenInfo) -> TokenInfo:
    request.scope["actor"] = actor.name
    services_of(request).tokens.count_request(actor)
    return actor


async def bearer_of(request: Request) -> TokenInfo:
    return await caller(request, await _bearer(request))


async def caller(
    request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> TokenInfo:
    return await authenticate(request, given.credentials.strip() if given else None)


async def chunks(request: Request, limit_bytes: int, setting: str | None = None) -> AsyncIterator[bytes]:
    """The body, decompressed. It is refused as soon as it passes the limit, in either form."""
    too_large = TooLarge(
        f"The body is larger than {limit_bytes} bytes. Send less{f', or raise {setting}' if setting else ''}."
    )
    if int(request.headers.get("content-length", 0)) > limit_bytes:
        raise too_large
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding not in ("identity", "gzip", "deflate"):
        raise Malformed("The Content-Encoding must be gzip or deflate.")
    total = 0
    async for chunk in request.stream() if encoding == "identity" else _inflated(request, limit_bytes, too_large):
        total += len(chunk)
        if total > limit_bytes:
            raise too_large
        yield chunk


async def _inflated(request: Request, limit_bytes: int, too_large: TooLarge) -> AsyncIterator[bytes]:
    inflater, received = zlib.decompressobj(zlib.MAX_WBITS | 32), 0
    try:
        async for chunk in request.stream():
            received += len(chunk)
            if received > limit_bytes:
                raise too_large
            while chunk and not inflater.eof:
                yield inflater.decompress(chunk, _INFLATED_PIECE_BYTES)
                chunk = inflater.unconsumed_tail
                await asyncio.sleep(0)
        yield inflater.flush()
    except zlib.error as error:
        raise Malformed(f"The body cannot be decompressed: {error}") from None
    if not inflater.eof:
        raise Malformed("The compressed body is cut short.")


async def read_body(request: Request) -> bytes:
    """Whatever the content type says: `curl --data-binary` calls everything a form."""
    limit = services_of(request).settings.max_body_bytes
    return b"".join([chunk async for chunk in chunks(request, limit, "MUSTER_MAX_BODY_BYTES")])


def accepts(model: type[Document], **examples: Any) -> dict[str, Any]:
    """The `openapi_extra` of a route that parses its own body."""
    BODY_MODELS.append(model)
    content = {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}
    shown = {"examples": {name: {"value": value} for name, value in examples.items()}}
    return {"requestBody": {"required": True, "content": {"application/json": content | shown}}}


ACCEPTS_FILE = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


def reply(answer: BaseModel, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(answer.model_dump_json(), status, headers, "application/json")


ServicesDep = Annotated[Services, Depends(_services)]
Caller = Annotated[TokenInfo, Depends(caller)]
Body = Annotated[bytes, Depends(read_body)]
PathName = Annotated[str, Path(pattern=NAME_PATTERN, description=NAME_RULE)]
QueryName = Annotated[str | None, Query(pattern=NAME_PATTERN)]
Number = Annotated[int | None, Query(ge=1, lt=2**31)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str | None, Query(pattern=r"^[A-Za-z0-9._-]{0,128}$", description="The last page's `next`")]

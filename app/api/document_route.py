"""Checks a request before its body is read, then reads the body as a `Document`: gzipped or not, within the limits."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from fastapi import Body, Depends, Request, Response, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders

from app.api.problems import documented
from app.api.requests import AnyCaller, authenticate, authenticate_any, body_to_parse
from app.base.documents import Document
from app.base.text import parse_json
from app.base.threads import in_thread_if_large
from app.capability.document import Capabilities
from app.capability.reading import read_capabilities
from app.errors import FaultCode, Invalid, pointer, suggestion
from app.graph import framed_tensors
from app.schemas.placements import PlacementRequest
from app.services.access.rights import Right, require


@dataclass(frozen=True)
class RoleCheck:
    """Services check rights too. This does so first, since reading a body costs memory."""

    right: Right

    async def __call__(self, actor: AnyCaller) -> None:
        require(actor, self.right)


def needs(right: Right, *statuses: int) -> dict[str, Any]:
    """The options of a route whose body is read only for a caller with this right. It documents these errors."""
    return {"responses": documented(*statuses), "dependencies": [Depends(RoleCheck(right))]}


async def refuse_unknown_query_keys(request: Request) -> None:
    """On a route that writes, a key that is passed over may have been meant to hold it back, as `dryRun` does."""
    if request.method in ("GET", "HEAD") or not request.query_params:
        return
    known = _query_keys(request.scope["route"])
    for key in request.query_params:
        if key not in known:
            hint = suggestion(key, known) or f" This route takes: {', '.join(known) or 'none'}."
            raise Invalid.at(pointer(key[:100]), f"Unknown query key '{key[:100]}'.{hint}", FaultCode.UNKNOWN_KEY)


def _query_keys(route: APIRoute) -> list[str]:
    fields = get_flat_params(route.dependant)
    return [field.alias for field in fields if not isinstance(field.field_info, params.Path | params.Header)]


def with_examples(**bodies: Any) -> Any:
    """For the API docs, as in `batch: Annotated[DeviceBatch, with_examples(one=...)]`."""
    return Body(openapi_examples={name: {"value": value} for name, value in bodies.items()})


async def _read(kind: type[Document], content: bytes, json_length: str | None) -> Document:
    if kind is Capabilities:
        # Aliases can make much work of a small body.
        return await asyncio.to_thread(read_capabilities, content)
    if kind is PlacementRequest and json_length is not None:
        text, raw = framed_tensors.split(content, json_length)
        return await in_thread_if_large(len(text), lambda: _with_tensors(text, raw))
    return await in_thread_if_large(len(content), lambda: kind.parse(parse_json(content)))


def _with_tensors(text: bytes, raw: memoryview) -> PlacementRequest:
    request = PlacementRequest.parse(parse_json(text))
    inputs = framed_tensors.attach(request.inputs or {}, raw)
    return request.model_copy(update={"inputs": inputs}) if inputs else request


class DocumentRoute(APIRoute):
    _authenticate = staticmethod(authenticate)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        if self.body_field is None:
            return handle
        kind: Any = self.body_field.field_info.annotation
        role_checks = [each.dependency for each in self.dependencies if isinstance(each.dependency, RoleCheck)]

        async def parse_then_handle(request: Request) -> Response:
            # FastAPI reads a body before it runs any dependency, and a stranger's body must not be read.
            actor = await self._authenticate(request)
            for check in role_checks:
                await check(actor)
            async with body_to_parse(request) as content:
                document = await _read(kind, content, request.headers.get(framed_tensors.LENGTH_HEADER))
            return await handle(_ParsedRequest(request, content, document))

        return parse_then_handle


class AgentRoute(DocumentRoute):
    """Open to agents' tokens too."""

    _authenticate = staticmethod(authenticate_any)


class _ParsedRequest(Request):
    """Hands FastAPI the finished document, which it takes as it is."""

    def __init__(self, request: Request, content: bytes, document: Document) -> None:
        MutableHeaders(scope=request.scope)["content-type"] = "application/json"
        super().__init__(request.scope, request.receive)
        self._content = content
        self._document = document

    async def body(self) -> bytes:
        return self._content

    async def json(self) -> Document:
        return self._document

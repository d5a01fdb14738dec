"""Lets a route take a `Document` as its body, read Muster's way: gzipped or not, in any encoding, within the limits."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Body, Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders

from app.api.guards import RoleCheck
from app.api.requests import authenticate, authenticate_any, in_thread_if_large, read_body
from app.base.documents import Document
from app.base.text import parse_json
from app.capability.document import Capabilities
from app.capability.reading import read_capabilities
from app.graph import framed_tensors
from app.schemas.placements import PlacementRequest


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
            content = await read_body(request)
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

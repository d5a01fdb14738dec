"""Errors as HTTP responses."""

import dataclasses
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from app import errors
from app.base.documents import in_words
from app.errors import Fault, FaultCode, MusterError, pointer
from app.schemas.common import Problem

MEDIA_TYPE = "application/problem+json"
_STATUSES: dict[type[MusterError], int] = {
    errors.Malformed: 400,
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.FileDamaged: 409,
    errors.StaleRevision: 412,
    errors.TooLarge: 413,
    errors.Invalid: 422,
    errors.NoDevice: 422,
    errors.RunFailed: 422,
    errors.RateLimited: 429,
    errors.Unavailable: 503,
    errors.WorkerLost: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "2"}}


def status_of(error: MusterError) -> int:
    return next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), 500)


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """The `responses` of a route, for OpenAPI."""
    content = {MEDIA_TYPE: {"schema": {"$ref": f"#/components/schemas/{Problem.__name__}"}}}
    codes = {
        status: [x.code for x in errors.error_classes().values() if status_of(x("")) == status] for status in statuses
    }
    return {status: {"description": ", ".join(codes[status]), "content": content} for status in statuses}


def respond(request: Request, error: MusterError, status: int | None = None) -> Response:
    status = status or status_of(error)
    # The dashboard sets this, to show errors as pages.
    if show_error := getattr(request.state, "show_error", None):
        return show_error(request, error, status)
    if request.url.path.startswith("/v2"):
        return JSONResponse({"error": error.detail}, status, _HEADERS.get(status))
    body = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": error.code,
        "detail": error.detail,
        "errors": [dataclasses.asdict(fault) for fault in error.faults],
    }
    return JSONResponse(body | error.extra, status, _HEADERS.get(status), MEDIA_TYPE)


def install(app: FastAPI) -> None:
    @app.exception_handler(MusterError)
    async def muster_error(request: Request, error: MusterError) -> Response:
        return respond(request, error)

    @app.exception_handler(RequestValidationError)
    async def invalid_parameters(request: Request, error: RequestValidationError) -> Response:
        found = ((fault["loc"][-1], in_words(fault["msg"])) for fault in error.errors())
        faults = [Fault(pointer(name), FaultCode.INVALID_VALUE, f"{name}: {message}.") for name, message in found]
        return respond(request, errors.Invalid.of(faults))

    @app.exception_handler(HTTPException)
    async def routing_error(request: Request, error: HTTPException) -> Response:
        kind = errors.NotFound if error.status_code in (404, 405) else errors.Malformed
        detail = f"{error.detail}: {request.method} {request.url.path[:200]}. The routes are listed at /docs."
        response = respond(request, kind(detail), error.status_code)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(ClientDisconnect)
    async def client_disconnected(request: Request, error: ClientDisconnect) -> Response:
        return respond(request, errors.Malformed("The connection closed before the body was complete."))

    @app.exception_handler(Exception)
    async def unexpected_error(request: Request, error: Exception) -> Response:
        return respond(request, MusterError("Something went wrong inside the server; its log has the details."))

"""Puts the routers together, and gives each request an id, a log line and its metrics."""

import logging
import re
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass

from fastapi import APIRouter, Depends, FastAPI
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api import (
    admin,
    agents,
    devices,
    health,
    histories,
    inference,
    measurements,
    models,
    placements,
    problems,
    reports,
    tunings,
    uploads,
)
from app.api.document_route import refuse_unknown_query_keys
from app.api.requests import any_caller, caller
from app.base.logs import request_id

_COMMON_ERRORS = problems.documented(401, 403, 422, 429, 503)
_RESOURCES = (
    devices.router,
    models.router,
    uploads.router,
    measurements.router,
    measurements.checks_router,
    tunings.router,
    histories.router,
    placements.router,
    reports.router,
    admin.workers_router,
    admin.tokens_router,
    admin.webhooks_router,
)
log = logging.getLogger("app.requests")

_USABLE_ID = re.compile(rb"[\w.-]{1,64}")
_METHODS = ("GET", "HEAD", "POST", "PUT", "DELETE")
# Monitors poll these, so only their failures are logged.
_QUIET_PATHS = ("/healthz", "/readyz", "/v2/health/", "/metrics")


def install(app: FastAPI) -> None:
    problems.install(app)
    app.add_middleware(RequestLog)
    app.include_router(inference.router)
    app.include_router(health.router)
    for router in _RESOURCES:
        add_resource(app, router)
    add_resource(app, agents.router, any_caller)


def add_resource(app: FastAPI, router: APIRouter, admitted: Callable[..., object] = caller) -> None:
    dependencies = [Depends(admitted), Depends(refuse_unknown_query_keys)]
    app.include_router(router, prefix="/v1", dependencies=dependencies, responses=_COMMON_ERRORS)


@dataclass(eq=False)
class RequestLog:
    _app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        given_id = next((value for key, value in scope["headers"] if key == b"x-request-id"), b"")
        chosen_id = given_id if _USABLE_ID.fullmatch(given_id) else secrets.token_hex(8).encode()
        request_id.set(chosen_id.decode())
        status = 500
        start = time.perf_counter()

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [
                    *message["headers"],
                    (b"x-request-id", chosen_id),
                    (b"x-content-type-options", b"nosniff"),
                ]
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        finally:
            _record(scope, status, time.perf_counter() - start)


def _record(scope: Scope, status: int, seconds: float) -> None:
    metrics = scope["app"].state.services.metrics
    route = getattr(scope.get("route"), "name", "unmatched")
    metrics.requests.labels(scope["method"] if scope["method"] in _METHODS else "OTHER", route, status).inc()
    metrics.latency.labels(route).observe(seconds)
    if status >= 400 or not scope["path"].startswith(_QUIET_PATHS):
        # Neither headers nor the query are logged: both can hold secrets.
        actor = scope.get("state", {}).get("actor")
        about = {
            "method": scope["method"],
            "path": scope["path"][:200],
            "status": status,
            "ms": round(seconds * 1e3, 2),
        }
        log.info("request", extra={"fields": about | {"actor": actor.name if actor else None}})

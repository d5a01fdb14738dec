"""Puts the routers together."""

from fastapi import Depends, FastAPI

from app.api import (
    agents,
    checks,
    devices,
    health,
    inference,
    measurements,
    models,
    placements,
    problems,
    reports,
    tokens,
    webhooks,
    workers,
)
from app.api.guards import refuse_unknown_query_keys
from app.api.request_log import RequestLog
from app.api.requests import any_caller, caller

_COMMON_ERRORS = problems.documented(401, 403, 422, 429, 503)


def install(app: FastAPI) -> None:
    problems.install(app)
    app.add_middleware(RequestLog)
    app.include_router(inference.router)
    app.include_router(health.router)
    strict = [Depends(refuse_unknown_query_keys)]
    for resource in (devices, models, measurements, checks, placements, reports, workers, tokens, webhooks):
        app.include_router(
            resource.router,
            prefix="/v1",
            dependencies=[Depends(caller), *strict],
            responses=_COMMON_ERRORS,
        )
    app.include_router(
        agents.router, prefix="/v1", dependencies=[Depends(any_caller), *strict], responses=_COMMON_ERRORS
    )

"""Puts the routers together."""

from fastapi import Depends, FastAPI

from app.api import devices, health, inference, models, placements, problems, reports, tokens, workers
from app.api.request_log import RequestLog
from app.api.requests import caller


def install(app: FastAPI) -> None:
    problems.install(app)
    app.add_middleware(RequestLog)
    app.include_router(inference.router)
    app.include_router(health.router)
    for resource in (devices, models, placements, reports, workers, tokens):
        app.include_router(
            resource.router,
            prefix="/v1",
            dependencies=[Depends(caller)],
            responses=problems.documented(401, 422, 429, 503),
        )

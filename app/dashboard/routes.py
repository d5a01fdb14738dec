"""Puts the pages together, and shows their errors as pages."""

from importlib import resources
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from app.api.routes import add_resource
from app.dashboard import (
    admin,
    attention,
    benchmarks,
    devices,
    fleet,
    lab_report,
    matrix,
    measurements,
    models,
    placements,
    public,
    runs,
    tunings,
    uploads,
)
from app.dashboard.pages import previous_page, redirect, render
from app.dashboard.viewers import viewer
from app.errors import MusterError, NotFound, Unauthenticated

_SIGNED_IN = (
    attention,
    benchmarks,
    matrix,
    models,
    measurements,
    tunings,
    placements,
    runs,
    uploads,
    fleet,
    devices,
    lab_report,
    admin,
)


async def _show_errors_as_pages(request: Request) -> None:
    request.state.show_error = _error_page


def _error_page(request: Request, error: MusterError, status: int) -> Response:
    if isinstance(error, Unauthenticated) and "authorization" not in request.headers:
        here = f"{request.url.path}?{request.url.query}".rstrip("?")
        return redirect("/sign-in", next=here if request.method == "GET" else previous_page(request))
    return render(request, "error.html", status, error=error)


def install(app: FastAPI) -> None:
    pages = APIRouter(include_in_schema=False, dependencies=[Depends(_show_errors_as_pages)])
    pages.include_router(public.router)
    for group in _SIGNED_IN:
        pages.include_router(group.router, dependencies=[Depends(viewer)])
    app.include_router(pages)
    add_resource(app, lab_report.api_router)
    app.mount("/static", StaticFiles(directory=str(resources.files("app.dashboard") / "static")), "static")
    answer_as_api: Any = app.exception_handlers[HTTPException]

    @app.exception_handler(HTTPException)
    async def unknown_address(request: Request, error: HTTPException) -> Response:
        wants_page = "text/html" in request.headers.get("accept", "") and not request.url.path.startswith(
            ("/v1", "/v2")
        )
        if wants_page and error.status_code in (404, 405):
            return _error_page(request, NotFound(f"There is no page at {request.url.path[:200]}."), error.status_code)
        return await answer_as_api(request, error)

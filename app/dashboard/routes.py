"""Puts the pages together, and shows their errors as pages."""

from importlib import resources
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

from app.dashboard import devices, fleet, models, placements, public
from app.dashboard.pages import redirect, render, viewer
from app.errors import MusterError, Unauthenticated


async def _show_errors_as_pages(request: Request) -> None:
    request.state.show_error = _error_page


def _error_page(request: Request, error: MusterError, status: int) -> Response:
    if isinstance(error, Unauthenticated) and "authorization" not in request.headers:
        here = f"{request.url.path}?{request.url.query}".rstrip("?") if request.method == "GET" else "/"
        return redirect("/sign-in?" + urlencode({"next": here}))
    return render(request, "error.html", status, error=error)


def install(app: FastAPI) -> None:
    pages = APIRouter(include_in_schema=False, dependencies=[Depends(_show_errors_as_pages)])
    pages.include_router(public.router)
    for group in (fleet, devices, models, placements):
        pages.include_router(group.router, dependencies=[Depends(viewer)])
    app.include_router(pages)
    app.mount("/static", StaticFiles(directory=str(resources.files("app.dashboard") / "static")), "static")

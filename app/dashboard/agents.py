"""The agents and the workers, and how to attach more."""

from fastapi import APIRouter, Request, Response

from app.api.requests import Cursor, ServicesDep
from app.dashboard.pages import render

router = APIRouter()

_ROWS = 100


@router.get("/agents")
def agents_page(request: Request, services: ServicesDep, agents: Cursor = None, workers: Cursor = None) -> Response:
    return render(
        request,
        "agents.html",
        agents=services.agents.list(_ROWS, agents),
        workers=services.workers.list(_ROWS, workers),
    )

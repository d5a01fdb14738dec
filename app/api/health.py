"""Liveness and readiness. Neither needs a token."""

from fastapi import APIRouter

from app import __version__
from app.api.problems import documented
from app.api.requests import Services
from app.schemas.common import Health

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def alive() -> Health:
    return Health(status="alive", version=__version__)


@router.get("/readyz", responses=documented(503))
def ready(hub: Services) -> Health:
    """The store answers, and the local workers have joined."""
    hub.check_ready()
    return Health(status="ready", version=__version__)

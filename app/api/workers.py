"""Workers."""

from fastapi import APIRouter

from app.api.requests import Cursor, Limit, Services
from app.schemas.common import Page
from app.schemas.devices import WorkerInfo

router = APIRouter(prefix="/workers", tags=["workers"])


@router.get("")
def list_workers(hub: Services, limit: Limit = 100, cursor: Cursor = None) -> Page[WorkerInfo]:
    """Those that are live and that this replica can reach."""
    return hub.workers.list(limit, cursor)

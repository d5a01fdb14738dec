"""Workers."""

from fastapi import APIRouter

from app.api.document_route import DocumentRoute
from app.api.guards import needs
from app.api.problems import documented
from app.api.requests import Caller, Cursor, Limit, ServicesDep
from app.schemas.common import Page
from app.schemas.devices import JoinRequest, Ticket, WorkerInfo
from app.services.access.rights import Right

router = APIRouter(prefix="/workers", tags=["workers"], route_class=DocumentRoute)


@router.get("")
def list_workers(services: ServicesDep, limit: Limit = 100, cursor: Cursor = None) -> Page[WorkerInfo]:
    """Those that are live and that this replica can reach."""
    return services.workers.list(limit, cursor)


@router.post("/join", responses=documented(400, 403, 409, 413), dependencies=[needs(Right.JOIN)])
def join_cluster(services: ServicesDep, actor: Caller, request: JoinRequest) -> Ticket:
    """Signs a worker's key. A member of the cluster can run code on every other member, this server included."""
    return services.workers.join(actor, request)

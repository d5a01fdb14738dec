"""What an operator watches: liveness, readiness, metrics and the audit trail."""

from fastapi import APIRouter, Depends
from fastapi.responses import PlainTextResponse

from app import __version__
from app.api.problems import documented
from app.api.requests import Caller, Cursor, Limit, QueryName, Services, caller
from app.schemas.common import AuditEntry, Health, Page

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def alive() -> Health:
    return Health(status="alive", version=__version__)


@router.get("/readyz", responses=documented(503))
def ready(hub: Services) -> Health:
    """The store answers, and the local workers have joined."""
    hub.check_ready()
    return Health(status="ready", version=__version__)


@router.get(
    "/metrics", dependencies=[Depends(caller)], response_class=PlainTextResponse, responses=documented(401, 429, 503)
)
def metrics(hub: Services) -> bytes:
    """For Prometheus, with any token."""
    return hub.metrics.exposition(hub.registry.fleet(), hub.cluster.loads(), hub.runs.unfinished)


@router.get("/v1/audit", responses=documented(401, 403, 422, 429, 503))
def audit_trail(
    hub: Services, actor: Caller, subject: QueryName = None, limit: Limit = 100, cursor: Cursor = None
) -> Page[AuditEntry]:
    """Who changed what, newest first."""
    return hub.upkeep.audit(actor, limit, cursor, subject)

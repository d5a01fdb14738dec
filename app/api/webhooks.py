"""Webhooks and their deliveries. All of it is for admins."""

from typing import Annotated

from fastapi import APIRouter, Query

from app.api.document_route import DocumentRoute
from app.api.guards import needs
from app.api.problems import documented
from app.api.requests import Caller, Cursor, Limit, PathName, QueryName, ServicesDep
from app.schemas.common import Page
from app.schemas.webhooks import Delivery, NewWebhook, WebhookInfo, WebhookRequest
from app.services.access.rights import Right

router = APIRouter(tags=["webhooks"], route_class=DocumentRoute)


@router.post("/webhooks", status_code=201, responses=documented(400, 409, 413), dependencies=[needs(Right.ADMINISTER)])
def add_webhook(services: ServicesDep, actor: Caller, request: WebhookRequest) -> NewWebhook:
    return services.webhooks.add(actor, request)


@router.get("/webhooks")
def list_webhooks(services: ServicesDep, actor: Caller, limit: Limit = 100, cursor: Cursor = None) -> Page[WebhookInfo]:
    return services.webhooks.list(actor, limit, cursor)


@router.delete("/webhooks/{name}", status_code=204, responses=documented(404))
def remove_webhook(services: ServicesDep, actor: Caller, name: PathName) -> None:
    """Its deliveries go with it, sent or not."""
    services.webhooks.remove(actor, name)


@router.post("/webhooks/{name}/test", status_code=202, responses=documented(404))
def test_webhook(services: ServicesDep, actor: Caller, name: PathName) -> Delivery:
    """Queues an event of the type `test`."""
    return services.webhooks.send_test(actor, name)


@router.get("/deliveries", responses=documented(404))
def list_deliveries(
    services: ServicesDep,
    actor: Caller,
    webhook: QueryName = None,
    failed: Annotated[bool, Query(description="Only those whose last attempt failed, given up or not")] = False,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[Delivery]:
    """Newest first."""
    return services.webhooks.deliveries(actor, limit, cursor, webhook, failed)


@router.get("/deliveries/{id}", responses=documented(404))
def get_delivery(services: ServicesDep, actor: Caller, id: PathName) -> Delivery:
    return services.webhooks.delivery(actor, id)


@router.post("/deliveries/{id}/retry", status_code=202, responses=documented(404, 409))
def retry_delivery(services: ServicesDep, actor: Caller, id: PathName) -> Delivery:
    """Makes it due now. One that was given up gets one more attempt."""
    return services.webhooks.retry(actor, id)

"""Tokens and webhooks. A new one's secret is in the answer to its form, and nowhere else."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from app.api.requests import Cursor, PathName, ServicesDep
from app.dashboard.forms import Form
from app.dashboard.pages import done, render
from app.dashboard.viewers import Viewer
from app.errors import Invalid
from app.schemas.tokens import Role, TokenRequest
from app.schemas.webhooks import EventType, WebhookRequest
from app.services.alerts.webhooks import MAX_WEBHOOKS

router = APIRouter()

_ROWS = 50


@router.get("/tokens")
def tokens_page(request: Request, services: ServicesDep, actor: Viewer, cursor: Cursor = None) -> Response:
    return render(request, "tokens.html", tokens=services.tokens.list(actor, _ROWS, cursor), roles=Role)


@router.post("/tokens")
def create_token(request: Request, services: ServicesDep, actor: Viewer, form: Form) -> Response:
    asked = TokenRequest.parse({key: form[key].strip() for key in TokenRequest.model_fields if key in form})
    return render(request, "new_token.html", token=services.tokens.create(actor, asked))


@router.post("/tokens/{name}/revoke")
def revoke_token(request: Request, services: ServicesDep, actor: Viewer, name: PathName, form: Form) -> Response:
    services.tokens.revoke(actor, name)
    return done(request, f"The token {name} is revoked.", "/tokens")


@router.get("/webhooks")
def webhooks_page(request: Request, services: ServicesDep, actor: Viewer, cursor: Cursor = None) -> Response:
    return render(
        request,
        "webhooks.html",
        webhooks=services.webhooks.list(actor, MAX_WEBHOOKS).items,
        deliveries=services.webhooks.deliveries(actor, _ROWS, cursor, webhook=None, failed=False),
        events=[event for event in EventType if event is not EventType.TEST],
    )


@router.post("/webhooks")
def add_webhook(request: Request, services: ServicesDep, actor: Viewer, form: Form) -> Response:
    if "events" not in form:
        raise Invalid("Tick at least one event.")
    asked = {"name": form.get("name", "").strip(), "url": form.get("url", ""), "events": form.getlist("events")}
    webhook = services.webhooks.add(actor, WebhookRequest.parse({**asked, "textOnly": "text_only" in form}))
    return render(request, "new_webhook.html", webhook=webhook)


@router.post("/webhooks/{name}/{action}")
def act_on_webhook(
    request: Request,
    services: ServicesDep,
    actor: Viewer,
    name: PathName,
    action: Literal["test", "remove"],
    form: Form,
) -> Response:
    if action == "test":
        services.webhooks.send_test(actor, name)
        return done(request, f"A test is on its way to {name}.", "/webhooks")
    services.webhooks.remove(actor, name)
    return done(request, f"The webhook {name} is removed.", "/webhooks")


@router.post("/deliveries/{id}/retry")
def retry_delivery(request: Request, services: ServicesDep, actor: Viewer, id: PathName, form: Form) -> Response:
    services.webhooks.retry(actor, id)
    return done(request, "It is being sent again.")

"""Webhooks, the events that they carry, and their deliveries."""

from datetime import datetime
from typing import Any

import httpx
from pydantic import Field, field_validator

from app.base.documents import Choice, Document, Flag, Name, ResponseModel


class EventType(Choice):
    REGRESSION = "regression"
    DEVICE_OFFLINE = "device.offline"
    DEVICE_ONLINE = "device.online"
    BENCHMARK_FINISHED = "benchmark.finished"
    # Sent only on request, whatever the webhook's `events`.
    TEST = "test"


class Event(ResponseModel):
    """The body of a delivery."""

    type: EventType
    timestamp: datetime = Field(description="When it happened")
    text: str = Field(description="For Slack or Mattermost")
    data: dict[str, Any]


class WebhookRequest(Document):
    name: Name
    url: str = Field(max_length=2000, repr=False, description="http or https. It is never shown again")
    events: list[EventType] | None = Field(None, min_length=1, max_length=100, description="Else all")
    text_only: Flag = Field(False, description="Send `text` alone, which Mattermost needs")

    @field_validator("url")
    @classmethod
    def _can_be_posted_to(cls, url: str) -> str:
        url = url.strip()
        if not _is_web_address(url):
            raise ValueError("Give a whole address with no spaces, such as https://HOST/PATH")
        return url


def _is_web_address(url: str) -> bool:
    try:
        parsed = httpx.URL(url)
        host = parsed.host
    except (httpx.InvalidURL, ValueError):
        return False
    has_usable_port = parsed.port is None or 0 < parsed.port < 2**16
    return parsed.scheme in ("http", "https") and bool(host) and has_usable_port and len(url.split()) == 1


class WebhookInfo(ResponseModel):
    name: str
    host: str = Field(description="Of its URL, the rest of which may be a secret")
    events: list[EventType] | None = Field(description="null for all")
    text_only: bool
    created_at: datetime
    created_by: str


class NewWebhook(WebhookInfo):
    secret: str = Field(description="Verifies its deliveries. Shown once")


class DeliveryStatus(Choice):
    PENDING = "PENDING"
    DELIVERED = "DELIVERED"
    # Muster has given up.
    FAILED = "FAILED"


class Delivery(ResponseModel):
    """One event on its way to one webhook."""

    id: str = Field(description="The `webhook-id` header of every attempt")
    webhook: str
    event: Event
    status: DeliveryStatus
    attempts: int
    last_attempt_at: datetime | None
    next_attempt_at: datetime | None = Field(description="null unless it is pending")
    error: str | None = Field(description="Why the last attempt failed")

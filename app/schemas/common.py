"""Bodies that every resource shares."""

from datetime import datetime
from typing import Generic, TypeVar

from pydantic import ConfigDict, Field

from app.documents import Answer
from app.errors import Fault

T = TypeVar("T")


class Page(Answer, Generic[T]):
    items: list[T]
    next: str | None = Field(description="Pass it as `cursor` for the next page; null on the last")


class Problem(Answer):
    """An error, as RFC 9457 lays it out."""

    model_config = ConfigDict(extra="allow")

    type: str = "about:blank"
    title: str
    status: int
    code: str
    detail: str
    errors: list[Fault] = []


class AuditEntry(Answer):
    id: str
    at: datetime
    actor: str = Field(description="The token's name")
    action: str
    subject: str
    detail: str | None


class Health(Answer):
    status: str
    version: str

"""Access tokens."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from app.base.documents import Choice, Document, Name, ResponseModel

NamePattern = Annotated[str, Field(pattern=r"^[A-Za-z0-9._*?-]{1,128}$")]


class Role(Choice):
    READ = "read"
    RUN = "run"
    UPLOAD = "upload"
    WORKER = "worker"
    AGENT = "agent"
    ADMIN = "admin"


class TokenRequest(Document):
    name: Name
    role: Role
    devices: NamePattern | None = Field(None, description="The devices that it may change, such as ci-*")
    models: NamePattern | None = Field(None, description="The models that it may store, replace and remove")


class TokenInfo(ResponseModel):
    name: str
    role: Role
    devices: str | None
    models: str | None = None
    created_at: datetime


class NewToken(TokenInfo):
    token: str = Field(description="Shown once; only its hash is stored")
    warning: str | None = None

"""Access tokens."""

from datetime import datetime

from pydantic import Field

from app.base.documents import Choice, Document, Name, ResponseModel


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
    devices: str | None = Field(
        None, pattern=r"^[A-Za-z0-9._*?-]{1,128}$", description="The devices that it may change, such as ci-*"
    )


class TokenInfo(ResponseModel):
    name: str
    role: Role
    devices: str | None
    created_at: datetime


class NewToken(TokenInfo):
    token: str = Field(description="Shown once; only its hash is stored")

"""Who changed what. An entry is written in the transaction of its change."""

import sqlalchemy as sa

from app.schemas.common import AuditEntry
from app.store.database import Connection, new_id, now
from app.store.tables import audit


def add(connection: Connection, actor: str, action: str, *subjects: str, detail: object = None) -> None:
    about = {"at": now(), "actor": actor, "action": action, "detail": None if detail is None else str(detail)}
    if subjects:
        connection.execute(audit.insert(), [{"id": new_id(), "subject": subject, **about} for subject in subjects])


def recent(connection: Connection, limit: int, before: str | None, subject: str | None) -> list[AuditEntry]:
    query = sa.select(audit).order_by(audit.c.id.desc()).limit(limit)
    query = query.where(audit.c.id < before) if before else query
    query = query.where(audit.c.subject == subject) if subject else query
    return [AuditEntry(**row) for row in connection.execute(query).mappings()]

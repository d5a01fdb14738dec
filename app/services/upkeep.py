"""Reads the audit trail, expires old records, and holds runs' outputs and posted graphs to their budgets on disk."""

import threading
from datetime import timedelta

from app.schemas.common import AuditEntry, Page
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.services.paging import page
from app.settings import Settings
from app.store.access import audit
from app.store.database import Database, id_floor, now
from app.store.files import Files
from app.store.results import repeats
from app.store.upkeep import expiry

# A file is stored before the row that refers to it, so recent files are kept even if no row does yet.
_FILE_GRACE = timedelta(hours=1)
# So that whoever started a run without waiting can still fetch its outputs.
OUTPUTS_GRACE = timedelta(seconds=30)
# Adding up reads every row, so it is done only after this share of a budget has been added.
_SHARE_BETWEEN_CHECKS = 1 / 16


class Upkeep:
    def __init__(self, database: Database, files: Files, retention_days: float) -> None:
        self._database = database
        self._files = files
        self._retention = timedelta(days=retention_days)

    def audit(self, actor: TokenInfo, limit: int, cursor: str | None, subject: str | None) -> Page[AuditEntry]:
        require(actor, Right.ADMINISTER)
        found = self._database.fetch(audit.recent, limit + 1, cursor, subject)
        return page(found, limit, lambda entry: entry.id)

    def expire(self) -> None:
        removed = 1
        while removed:
            with self._database.write(durable=False) as connection:
                removed = expiry.expire(connection, now() - self._retention)
        needed = self._database.fetch(expiry.needed_files)
        self._files.remove_unneeded(needed, now() - _FILE_GRACE)

    def remove_unused_repeats(self) -> None:
        """It reads every measurement to free a few bytes, so do it seldom."""
        unused = self._database.fetch(repeats.unused)
        with self._database.write(durable=False) as connection:
            repeats.remove(connection, unused)


class Budget:
    def __init__(self, database: Database, files: Files, settings: Settings) -> None:
        self._database = database
        self._files = files
        self._output_bytes = settings.kept_output_bytes
        self._graph_bytes = settings.kept_graph_bytes
        self._lock = threading.Lock()
        self._added_share = 0.0

    def note(self, output_bytes: int = 0, graph_bytes: int = 0) -> None:
        with self._lock:
            self._added_share += output_bytes / self._output_bytes + graph_bytes / self._graph_bytes

    def enforce_if_due(self) -> None:
        with self._lock:
            if self._added_share < _SHARE_BETWEEN_CHECKS:
                return
            self._added_share = 0
        self.enforce()

    def enforce(self) -> None:
        with self._database.write(durable=False) as connection:
            unneeded = expiry.drop_outputs(connection, self._output_bytes, id_floor(now() - OUTPUTS_GRACE))
            if graphs := expiry.drop_graphs(connection, self._graph_bytes):
                unneeded += set(graphs) - expiry.needed_files(connection)
        for digest in unneeded:
            self._files.remove(digest)

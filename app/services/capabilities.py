"""Stores and reads capability revisions."""

from collections.abc import Collection

from app.capability.document import Capabilities
from app.errors import NotFound, StaleRevision
from app.schemas.common import Page
from app.schemas.devices import Revision, RevisionInfo, Upload
from app.schemas.tokens import TokenInfo
from app.services.access import Right, require
from app.services.paging import number_in, page
from app.services.registry import Registry
from app.store import devices
from app.store.database import Database, tick


class CapabilityRevisions:
    def __init__(self, database: Database, registry: Registry) -> None:
        self._database = database
        self._registry = registry

    def get(self, name: str, number: int | None = None) -> Revision:
        device = self._registry.fleet().get(name)
        with self._database.read() as connection:
            found = devices.revision(connection, name, number)
        if found is None and device.revision is None:
            raise NotFound(f"'{name}' has no capabilities yet. Send them with `muster upload {name} FILE`.")
        if found is None:
            raise NotFound(f"'{name}' has no revision {number}; its current one is {device.revision}.")
        return found

    def history(self, name: str, limit: int, cursor: str | None = None) -> Page[RevisionInfo]:
        self._registry.fleet().get(name)
        with self._database.read() as connection:
            return page(devices.history(connection, name, limit + 1, number_in(cursor)), limit, lambda x: x.revision)

    def upload(
        self, actor: TokenInfo, name: str, document: Capabilities, expected: Collection[str] | None, dry_run: bool
    ) -> Upload:
        """`expected` lists the revisions that may be current, or holds "*" for any."""
        require(actor, Right.UPLOAD, name)
        self._registry.fleet().get(name)
        with self._database.write() as connection:
            version = tick(connection)
            if not devices.exists(connection, name):
                raise NotFound(f"The device '{name}' was just removed.")
            current = devices.revision(connection, name)
            if expected is not None and not (current and ("*" in expected or str(current.revision) in expected)):
                state = f"at revision {current.revision}" if current else "without capabilities"
                raise StaleRevision(f"'{name}' is {state}, which If-Match does not name. Read it again, then retry.")
            about = {"uploaded_by": actor.name}
            number, is_new = devices.add_revisions(connection, {name: document}, version, about, dry_run)[name]
        return Upload(device=name, revision=number, stored=is_new and not dry_run, capabilities=document.to_json())

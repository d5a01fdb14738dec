"""Lists and removes measurements."""

from app.errors import NotFound
from app.schemas.common import Page
from app.schemas.measurements import Measurement
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.services.paging import page
from app.store import audit, measurements
from app.store.database import Database, lock_and_bump_version


class Measurements:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, measurement_id: str) -> Measurement:
        found = self.list(1, id=measurement_id).items
        if not found:
            raise NotFound(f"There is no measurement '{measurement_id}'. `muster measurements` lists them.")
        return found[0]

    def list(self, limit: int, cursor: str | None = None, **equal: str | None) -> Page[Measurement]:
        with self._database.read() as connection:
            return page(measurements.recent(connection, limit + 1, cursor, **equal), limit, lambda x: x.id)

    def remove(self, actor: TokenInfo, measurement_id: str) -> None:
        require(actor, Right.OVERRULE)
        device = self.get(measurement_id).device
        require(actor, Right.OVERRULE, device)
        with self._database.write() as connection:
            lock_and_bump_version(connection)
            measurements.remove(connection, id=measurement_id)
            audit.add(connection, actor.name, "remove measurement", device, detail=measurement_id)

"""The fleet as this replica holds it in memory, kept in step with the store."""

import threading

from app.fleet.snapshot import Fleet
from app.store import devices
from app.store.database import Database, version


class FleetCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._fleet = Fleet()
        self._lock = threading.Lock()

    def unchanged(self) -> Fleet | None:
        """The fleet in memory, if it is still current."""
        fleet = self._fleet
        with self._database.read() as connection:
            return fleet if version(connection) == fleet.version else None

    def fleet(self) -> Fleet:
        """Everything committed so far, through any replica. One small query when nothing has changed."""
        if (fleet := self.unchanged()) is not None:
            return fleet
        with self._lock, self._database.read() as connection:
            current = version(connection)
            if current != self._fleet.version:
                known = self._fleet if current > self._fleet.version else Fleet()  # The store was restored.
                self._fleet = known.updated(dict(devices.changed_since(connection, known.version)), current)
            return self._fleet

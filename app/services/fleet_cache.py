"""The fleet as this replica holds it in memory, kept in step with the store."""

import threading

from app.fleet.snapshot import Fleet
from app.store.database import Database, read_version
from app.store.fleet import devices


class FleetCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._fleet = Fleet()
        self._lock = threading.Lock()

    def fleet(self) -> Fleet:
        """Everything committed so far, through any replica. One small query when nothing has changed."""
        fleet = self._fleet
        with self._database.read() as connection:
            if read_version(connection) == fleet.version:
                return fleet
        with self._lock, self._database.read() as connection:
            version = read_version(connection)
            if version < self._fleet.version:
                self._fleet = Fleet()  # The store was restored from a backup.
            if version != self._fleet.version:
                self._fleet = self._fleet.updated(dict(devices.changed_since(connection, self._fleet.version)), version)
            return self._fleet

    def last_version(self) -> int:
        """The store's version as of the last look at it."""
        return self._fleet.version

    def slot_count(self) -> int:
        """As of the last look at the store."""
        return len(self._fleet.devices)

"""What needs someone's attention. The dashboard's pages and the lab's report all ask here."""

from collections.abc import Callable
from dataclasses import dataclass

from app.services.fleet_cache import FleetCache
from app.store.database import Database
from app.store.fleet import revisions
from app.store.results import troubles
from app.store.results.troubles import Kind, Trouble


@dataclass(eq=False)
class Troubles:
    _database: Database
    _fleet_cache: FleetCache

    def among(self, is_wanted: Callable[[Trouble], bool]) -> list[Trouble]:
        """The worst kind first."""
        fleet = self._fleet_cache.fleet()
        with self._database.read() as connection:
            found = troubles.of_measurements(connection)
            found += [Trouble(Kind.REGRESSION, x) for x in sorted(revisions.devices_with_open_regressions(connection))]
        wanted = (each for each in found if fleet.find(each.device) and is_wanted(each))
        return sorted(wanted, key=lambda each: list(Kind).index(each.kind))

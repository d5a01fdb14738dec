"""All the services of one replica, as the API and the dashboard use them."""

from collections.abc import Collection

from app.cluster.members import Cluster
from app.cluster.tls import Authority
from app.errors import Unavailable
from app.services.access.sessions import Sessions
from app.services.access.tokens import Tokens
from app.services.devices.imports import Imports
from app.services.devices.inventory import Devices
from app.services.devices.revisions import CapabilityRevisions
from app.services.devices.workers import Workers
from app.services.fleet_cache import FleetCache
from app.services.metrics import Metrics
from app.services.models.catalog import Models
from app.services.models.graphs import Graphs
from app.services.models.observations import Observations
from app.services.placements.planner import Planner
from app.services.placements.records import Placements
from app.services.runs.driver import Runs
from app.services.upkeep import Upkeep
from app.settings import Settings
from app.store.database import Database
from app.store.files import Files


class Services:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        files: Files,
        cluster: Cluster,
        authority: Authority,
        scheduler: tuple[str | None, int],
        local_workers: Collection[str],
    ) -> None:
        self.settings = settings
        self.cluster = cluster
        self._local_workers = local_workers
        self.fleet_cache = FleetCache(database)
        self.tokens = Tokens(database, settings.max_requests_per_minute)
        self.sessions = Sessions(database)
        self.metrics = Metrics()
        self.upkeep = Upkeep(database, files, settings.retention_days)
        self.devices = Devices(database, self.fleet_cache, cluster.loads)
        self.graphs = Graphs(files, settings.max_operations)
        self.models = Models(database, files, self.graphs, settings.max_body_bytes)
        self.capabilities = CapabilityRevisions(
            database, self.fleet_cache, self.graphs, self.models, settings.slowdown_threshold
        )
        self.observations = Observations(database)
        self.imports = Imports(
            self.fleet_cache, self.devices, self.capabilities, self.models, self.graphs, self.observations
        )
        self.planner = Planner(self.fleet_cache, self.graphs, self.models, self.observations, cluster.loads)
        self.runs = Runs(database, files, cluster, self.observations, self.metrics, settings)
        self.workers = Workers(database, self.fleet_cache, cluster, authority, scheduler)
        self.placements = Placements(
            database, files, self.fleet_cache, self.graphs, self.planner, self.runs, cluster, settings
        )

    def absent_workers(self) -> list[str]:
        live = self.cluster.loads()
        return [name for name in self._local_workers if name not in live]

    def check_ready(self) -> None:
        self.fleet_cache.fleet()
        if absent := self.absent_workers():
            raise Unavailable(f"These local workers have not joined yet: {', '.join(absent)}.")

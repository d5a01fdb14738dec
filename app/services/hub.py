"""All the services of one replica, as the API and the dashboard use them."""

from collections.abc import Collection

from app.dispatch.cluster import Cluster
from app.dispatch.tls import Authority
from app.errors import Unavailable
from app.services.capabilities import CapabilityRevisions
from app.services.devices import Devices
from app.services.graphs import Graphs
from app.services.imports import Imports
from app.services.metrics import Metrics
from app.services.models import Models
from app.services.observations import Observations
from app.services.placements import Placements
from app.services.planner import Planner
from app.services.registry import Registry
from app.services.runs import Runs
from app.services.sessions import Sessions
from app.services.tokens import Tokens
from app.services.upkeep import Upkeep
from app.services.workers import Workers
from app.settings import Settings
from app.store.database import Database
from app.store.files import Files


class Hub:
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
        self.registry = Registry(database)
        self.tokens = Tokens(database, settings.max_requests_per_minute)
        self.sessions = Sessions(database)
        self.metrics = Metrics()
        self.upkeep = Upkeep(database, files, settings.retention_days)
        self.devices = Devices(database, self.registry, cluster.loads)
        self.graphs = Graphs(files, settings.max_operations)
        self.models = Models(database, files, self.graphs, settings.max_body_bytes)
        self.capabilities = CapabilityRevisions(
            database, self.registry, self.graphs, self.models, settings.slowdown_threshold
        )
        self.observations = Observations(database)
        self.imports = Imports(
            self.registry, self.devices, self.capabilities, self.models, self.graphs, self.observations
        )
        self.planner = Planner(self.registry, self.graphs, self.models, self.observations, cluster.loads)
        self.runs = Runs(database, files, cluster, self.observations, self.metrics, settings)
        self.workers = Workers(database, self.registry, cluster, authority, scheduler)
        self.placements = Placements(
            database, files, self.registry, self.graphs, self.planner, self.runs, cluster, settings
        )

    def absent_workers(self) -> list[str]:
        live = self.cluster.loads()
        return [name for name in self._local_workers if name not in live]

    def check_ready(self) -> None:
        self.registry.fleet()
        if absent := self.absent_workers():
            raise Unavailable(f"These local workers have not joined yet: {', '.join(absent)}.")

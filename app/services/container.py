"""All the services of one replica, as the API and the dashboard use them."""

import asyncio

from app.errors import Unavailable
from app.services.access.tokens import BrowserSessions, Tokens
from app.services.alerts.courier import Courier
from app.services.alerts.webhooks import Webhooks
from app.services.checks.checks import Checks
from app.services.devices.agents import Agents
from app.services.devices.gate import DocumentGate
from app.services.devices.imports import Imports
from app.services.devices.inventory import Devices
from app.services.devices.revisions import Revisions
from app.services.devices.revocations import Revocations
from app.services.devices.uploads import Uploads
from app.services.devices.workers import Workers, WorkerWatch
from app.services.fleet_cache import FleetCache
from app.services.histories.histories import Histories
from app.services.histories.lab_reports import LabReports
from app.services.measurements.assignments import Assignments, WaitingRoom
from app.services.measurements.benchmarks import Benchmarks, Measurements
from app.services.measurements.data_sets import DataSets
from app.services.measurements.evidence import EvidenceCache
from app.services.measurements.gate import MeasurementGate
from app.services.measurements.observations import Observations
from app.services.measurements.tasks import Tasks
from app.services.metrics import AlertGauges, Metrics
from app.services.models.arrivals import Arrivals
from app.services.models.catalog import Models
from app.services.models.graphs import Graphs
from app.services.overrules import Overrules
from app.services.placements.matrix import Matrix
from app.services.placements.planner import Planner
from app.services.placements.records import Placements
from app.services.runs.driver import RunDriver
from app.services.runs.inferences import BriefRuns, Inferences
from app.services.runs.records import Runs
from app.services.runs.sequences import Sequences
from app.services.runs.submission import Submissions
from app.services.runs.takeover import Takeover
from app.services.troubles import Troubles
from app.services.tunings.tunings import Tunings
from app.services.tunings.variants import Variants
from app.services.upkeep import Budget, Upkeep
from app.serving.pool import WorkerPool
from app.settings import Settings
from app.store.database import Database
from app.store.files import Files


class Services:
    def __init__(
        self, settings: Settings, database: Database, files: Files, pool: WorkerPool, local_workers: list[str]
    ) -> None:
        self.settings = settings
        self.pool = pool
        self.local_workers = local_workers
        # Parsing takes many times a document's size, so large ones take turns.
        self.large_parse = asyncio.Lock()
        self.local_compilers: list[str] = []
        self.fleet_cache = FleetCache(database)
        self.metrics = Metrics(AlertGauges(database))
        self.budget = Budget(database, files, settings)
        self.upkeep = Upkeep(database, files, settings.retention_days)

        self.tokens = Tokens(database, settings.max_requests_per_minute)
        self.sessions = BrowserSessions(database)

        self.webhooks = Webhooks(database)
        self.courier = Courier(database)
        self.worker_watch = WorkerWatch(database, settings.worker_grace_seconds)

        graphs = Graphs(files, settings, self.fleet_cache.slot_count)
        self.arrivals = Arrivals(database, files, settings.max_model_bytes)
        self.models = Models(database, files, graphs, self.arrivals, settings.max_body_bytes)

        threshold = settings.slowdown_threshold
        measurement_gate = MeasurementGate(threshold)
        self.observations = Observations(database, self.fleet_cache, self.models, measurement_gate)
        overrules = Overrules(database)
        self.measurements = Measurements(database, overrules)
        self.waiting_room = WaitingRoom(database)
        self.tasks = Tasks(database, files, graphs, self.models, settings.max_run_bytes)
        self.data_sets = DataSets(files, graphs, self.tasks, settings)
        self.benchmarks = Benchmarks(
            database, self.fleet_cache, self.models, self.tasks, self.data_sets, self.waiting_room
        )
        self.checks = Checks(
            database,
            files,
            self.fleet_cache,
            self.models,
            self.arrivals,
            self.tasks,
            self.data_sets,
            self.benchmarks,
            self.waiting_room,
            threshold,
        )
        self.tunings = Tunings(database, self.models, self.benchmarks, self.waiting_room)
        self.variants = Variants(database, self.fleet_cache, self.models)
        self.assignments = Assignments(database, files, self.fleet_cache, self.tasks, measurement_gate)

        gate = DocumentGate(self.fleet_cache, self.models, threshold)
        self.uploads = Uploads(database, self.fleet_cache, gate)
        self.revisions = Revisions(database, self.fleet_cache, overrules, threshold)
        self.devices = Devices(database, self.fleet_cache, self.uploads, pool)
        self.workers = Workers(database, self.fleet_cache, self.uploads, pool)
        self.agents = Agents(database, self.fleet_cache, self.uploads, self.assignments, self.waiting_room, pool)
        self.revocations = Revocations(database, pool, self.waiting_room, local_workers)
        self.imports = Imports(self.fleet_cache, self.devices, self.uploads, self.models, self.observations)

        evidence = EvidenceCache(database)
        self.planner = Planner(self.fleet_cache, graphs, self.models, evidence, pool)
        self.matrix = Matrix(database, self.models, self.planner, evidence, self.fleet_cache)
        self.histories = Histories(database, self.fleet_cache, self.models)
        self.troubles = Troubles(database, self.fleet_cache)
        self.lab_reports = LabReports(database, self.fleet_cache, self.models, self.matrix, self.troubles)
        self.placements = Placements(database, files, graphs)

        attempts = settings.max_run_attempts
        self.runs = Runs(database, files)
        self.run_driver = RunDriver(
            database, files, self.runs, pool, self.observations, self.uploads, self.metrics, self.budget, attempts
        )
        self.submissions = Submissions(database, files, self.planner, self.run_driver, pool, self.budget, settings)
        brief_runs = BriefRuns(database, files, pool, self.observations, self.metrics, self.budget)
        self.inferences = Inferences(self.submissions, self.run_driver, brief_runs, pool, self.fleet_cache)
        self.sequences = Sequences(self.models, settings)
        self.takeover = Takeover(
            database, files, self.fleet_cache, self.placements, self.runs, self.run_driver, attempts
        )

    def absent_workers(self) -> list[str]:
        """The local workers that have not joined."""
        return [name for name in self.local_workers if not self.pool.has_worker(name)]

    def check_ready(self) -> None:
        self.fleet_cache.fleet()
        if absent := self.absent_workers():
            raise Unavailable(f"These local workers have not joined yet: {', '.join(absent)}.")

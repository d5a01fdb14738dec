"""Places graphs, records the answers, and accepts runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from app.dispatch.cluster import Cluster
from app.errors import NotFound, Unavailable
from app.graph.ir import Array
from app.schemas.common import Page
from app.schemas.placements import Placement, PlacementInfo, PlacementRequest, Run, RunOptions, RunStatus
from app.schemas.tokens import TokenInfo
from app.services.access import Right, require
from app.services.execution import Job
from app.services.graphs import Graphs, Shaped
from app.services.inputs import check_can_run
from app.services.paging import page
from app.services.planner import Planner
from app.services.registry import Registry
from app.services.runs import Runs
from app.services.stages import Stage, stages_of
from app.settings import Settings
from app.store import placements, runs
from app.store.database import Database, new_id, now
from app.store.files import Files
from app.store.placements import StoredPlacement
from app.store.runs import Held, StoredRun


class Placements:
    def __init__(
        self,
        database: Database,
        files: Files,
        registry: Registry,
        graphs: Graphs,
        planner: Planner,
        runs: Runs,
        cluster: Cluster,
        settings: Settings,
    ) -> None:
        self._database, self._files, self._settings = database, files, settings
        self._registry, self._graphs, self._planner = registry, graphs, planner
        self._runs, self._cluster = runs, cluster

    def get(self, placement_id: str) -> Placement:
        stored = self._stored(placement_id)
        latest = self._runs.list(1, placement_id=placement_id).items
        return stored.placement.model_copy(update={"run": latest[0] if latest else None})

    def list(self, limit: int, cursor: str | None = None, model: str | None = None) -> Page[PlacementInfo]:
        with self._database.read() as connection:
            return page(placements.recent(connection, limit + 1, cursor or None, model), limit, lambda x: x.id)

    def _stored(self, placement_id: str) -> StoredPlacement:
        with self._database.read() as connection:
            stored = placements.find(connection, placement_id)
        if stored is None:
            raise NotFound(f"There is no placement '{placement_id}'.")
        return stored

    def place(self, actor: TokenInfo, request: PlacementRequest) -> tuple[Placement, Job | None]:
        """With inputs, the run is in the store by the time this returns; the caller starts it."""
        require(actor, Right.READ if request.inputs is None else Right.RUN)
        subject = self._planner.subject(request, request.inputs)
        shaped, inputs, fleet, live = subject.shaped, subject.inputs, subject.fleet, subject.situation.live
        if inputs is not None:
            check_can_run(shaped, self._settings.max_run_bytes)
            self._check_capacity(live)
        decision, advice = self._planner.decide(subject, request.options(), request.advice)
        if subject.posted:
            self._files.put(subject.posted)
        placement = Placement(
            **dict(decision),
            id=new_id(),
            created_at=now(),
            model=subject.model and subject.model.name,
            version=subject.model and subject.model.version,
            options=request.options().to_json() | {"shapes": shaped.shapes},
            reference_kernels=shaped.operators_with("reference"),
            advice=advice,
        )
        job = stored = None
        if inputs is not None:
            stages = stages_of(shaped, placement, fleet, live, request.relaxed)
            job, stored = self._accept(placement, shaped, stages, inputs, request)
            job = replace(job, device=fleet.find(placement.device))
        with self._database.write(durable=False) as connection:
            placements.add(connection, StoredPlacement(placement, shaped.digest), actor.name)
            if stored:
                runs.add(connection, stored, self._runs.replica)
        return placement, job

    def _check_capacity(self, live: Mapping[str, int]) -> None:
        if not live:
            raise Unavailable("No worker is live. Start one with `muster worker`, or serve with --workers 1.")
        if self._runs.unfinished >= self._settings.max_queued_runs:
            raise Unavailable(f"{self._runs.unfinished} runs are waiting, which is the limit. Try again shortly.")

    def _accept(
        self,
        placement: Placement,
        shaped: Shaped,
        stages: Sequence[Stage],
        inputs: Mapping[str, Array],
        asked: RunOptions,
    ) -> tuple[Job, StoredRun]:
        for stage in stages:
            if not self._cluster.has_worker(stage.worker):
                raise Unavailable(f"{stage.device} has no worker, and no shared numpy worker is live to imitate it.")
        run = Run(
            id=new_id(),
            placement=placement.id,
            status=RunStatus.RUNNING if self._cluster.has_idle(stages[0].worker) else RunStatus.QUEUED,
            model=placement.model,
            device=placement.device,
            estimated_us=placement.estimated_us,
            created_at=now(),
        )
        options = RunOptions.model_construct(**{name: getattr(asked, name) for name in RunOptions.model_fields})
        longest = self._settings.max_run_seconds
        deadline = run.created_at + timedelta(seconds=min(options.timeout_seconds or longest, longest))
        live = sorted({stage.worker for stage in stages if stage.worker})
        stored = StoredRun(run, options, live, deadline, Held.of(inputs, self._files))
        return Job(run, placement, options, shaped, stages, inputs, deadline.timestamp()), stored

    def shaped_for(self, placement_id: str) -> tuple[Placement, Shaped]:
        stored = self._stored(placement_id)
        base = self._graphs.load(stored.graph_digest)
        return stored.placement, self._graphs.with_shapes(base, stored.placement.options["shapes"])

    def rebuild(self, stored: StoredRun) -> Job:
        """The job of a run that was accepted by another process."""
        placement, shaped = self.shaped_for(stored.run.placement)
        stages = stages_of(shaped, placement, self._registry.fleet(), stored.live, placement.options["relaxed"])
        inputs = stored.held.arrays(self._files)
        return Job(stored.run, placement, stored.options, shaped, stages, inputs, stored.deadline.timestamp())

"""Places graphs, records the answers, and accepts runs."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from datetime import timedelta

from app.capability.fleet import Fleet
from app.dispatch.cluster import Cluster
from app.errors import Fault, InvalidGraph, NotFound, Unavailable
from app.graph.ir import Array
from app.planning.field import Situation
from app.planning.options import Options
from app.planning.place import place
from app.schemas.common import Page
from app.schemas.models import ModelInfo
from app.schemas.placements import GraphChoice, Placement, PlacementInfo, PlacementRequest, Run, RunOptions, RunStatus
from app.schemas.tokens import TokenInfo
from app.services.access import Right, require
from app.services.execution import Job
from app.services.graphs import Graphs, Shaped
from app.services.inputs import check_can_run, decode_inputs
from app.services.models import Models
from app.services.paging import page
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
        models: Models,
        runs: Runs,
        cluster: Cluster,
        settings: Settings,
    ) -> None:
        self._database, self._files, self._settings = database, files, settings
        self._registry, self._graphs, self._models = registry, graphs, models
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

    def graph_of(self, choice: GraphChoice, fleet: Fleet) -> tuple[Shaped, ModelInfo | None]:
        if choice.model is not None:
            model = self._models.as_of(fleet.version, choice.model, choice.version)
            return self._graphs.load(model.digest), model
        content = json.dumps(choice.graph).encode()
        try:
            shaped = self._graphs.read(hashlib.sha256(content).hexdigest(), content)
        except InvalidGraph as error:
            raise InvalidGraph.of([Fault("/graph" + x.pointer, x.code, x.detail) for x in error.faults]) from None
        self._files.put(content)
        return shaped, None

    def place(self, actor: TokenInfo, request: PlacementRequest) -> tuple[Placement, Job | None]:
        """With inputs, the run is in the store by the time this returns; the caller starts it."""
        require(actor, Right.READ if request.inputs is None else Right.RUN)
        fleet, live = self._registry.fleet(), self._cluster.loads()
        shaped, model = self.graph_of(request, fleet)
        inputs = None if request.inputs is None else decode_inputs(shaped.graph, request.inputs)
        shaped = self._graphs.with_shapes(shaped, {**request.shapes, **{k: v.shape for k, v in (inputs or {}).items()}})
        if inputs is not None:
            check_can_run(shaped, self._settings.max_run_bytes)
            self._check_capacity(live)
        options = Options.model_construct(**{name: getattr(request, name) for name in Options.model_fields})
        placement = Placement(
            **dict(place(shaped.workload, fleet, options, Situation(live))),
            id=new_id(),
            created_at=now(),
            model=model and model.name,
            version=model and model.version,
            options=options.to_json() | {"shapes": shaped.shapes},
            reference_kernels=shaped.operators_with("reference"),
        )
        job = stored = None
        if inputs is not None:
            stages = stages_of(shaped, placement, fleet, live, request.relaxed)
            job, stored = self._accept(placement, shaped, stages, inputs, request)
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
        live = sorted({stage.device for stage in stages if not stage.emulated})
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

"""Places graphs, records the answers, and accepts runs."""

import contextlib
import hashlib
import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from app.base.cache import Cache
from app.base.text import parse_json
from app.cluster.members import Cluster
from app.errors import Conflict, NotFound, Unavailable
from app.fleet.snapshot import Fleet
from app.graph.ir import Array
from app.graph.samples import random_inputs
from app.schemas.common import Page
from app.schemas.placements import Placement, PlacementInfo, PlacementRequest, Run, RunOptions, RunStatus
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.services.fleet_cache import FleetCache
from app.services.models.graphs import Graphs, ResolvedModel
from app.services.paging import page
from app.services.placements.inputs import check_can_run
from app.services.placements.planner import Planner, PlanningContext
from app.services.runs.driver import Runs
from app.services.runs.execution import Job
from app.services.runs.steps import Stage, stages_of
from app.settings import Settings
from app.store import models, placements, runs
from app.store.database import Database, new_id, now
from app.store.files import Files
from app.store.placements import KeyTaken, StoredPlacement
from app.store.runs import StoredRun, StoredTensors


class Accepted(NamedTuple):
    placement: Placement
    run: Run | None
    # None if there is nothing to run, or an earlier request is running it.
    job: Job | None


def _question(request: PlacementRequest, fleet: Fleet, live: Mapping[str, int]) -> Hashable:
    """All that decides a plan, for a request whose inputs are arrays. The minute keeps a shared plan from expiring."""
    tensors = tuple((name, array.dtype, array.shape) for name, array in (request.inputs or {}).items())
    asked = request.model_dump_json(include=request.model_fields_set - {"inputs"})
    return asked, tensors, fleet.version, tuple(live.items() if len(live) > 1 else live), time.monotonic() // 60


class Placements:
    def __init__(
        self,
        database: Database,
        files: Files,
        fleet_cache: FleetCache,
        graphs: Graphs,
        planner: Planner,
        runs: Runs,
        cluster: Cluster,
        settings: Settings,
    ) -> None:
        self._database, self._files, self._settings = database, files, settings
        self._fleet_cache, self._graphs, self._planner = fleet_cache, graphs, planner
        self._runs, self._cluster = runs, cluster
        self._shared: Cache[Hashable, tuple[Placement, PlanningContext, Sequence[Stage]]] = Cache(16)

    def get(self, placement_id: str) -> Placement:
        stored = self._stored(placement_id)
        latest = self._runs.list(1, placement_id=placement_id).items
        return stored.placement.model_copy(update={"run": latest[0] if latest else None})

    def list(self, limit: int, cursor: str | None = None, model: str | None = None) -> Page[PlacementInfo]:
        with self._database.read() as connection:
            return page(placements.recent(connection, limit + 1, cursor or None, model), limit, lambda x: x.id)

    def _stored(self, placement_id: str) -> StoredPlacement:
        with self._database.read() as connection:
            stored = placements.find(connection, id=placement_id)
        if stored is None:
            raise NotFound(f"There is no placement '{placement_id}'.")
        return stored

    def place(
        self,
        actor: TokenInfo,
        request: PlacementRequest,
        key: str | None = None,
        body: bytes = b"",
        reuse: bool = False,
    ) -> Accepted:
        """With inputs, the run is in the store by the time this returns; the caller starts its job.

        A request with an idempotency `key` that was seen before gets the first one's answer. With `reuse`, runs of
        one question share one stored placement for as long as nothing that could change it has changed.
        """
        require(actor, Right.READ if request.inputs is None else Right.RUN)
        if not key:
            return self._place(actor, request, reuse)
        own_key = hashlib.sha256(f"{actor.name}\n{key}".encode(errors="replace")).hexdigest()
        digest = hashlib.sha256(f"{request.model}@{request.version}\n".encode() + body).hexdigest()
        with contextlib.suppress(KeyTaken):
            return self._repeated(own_key, digest) or self._place(actor, request, False, own_key, digest)
        repeated = self._repeated(own_key, digest)
        assert repeated is not None
        return repeated

    def _repeated(self, key: str, digest: str) -> Accepted | None:
        with self._database.read() as connection:
            stored = placements.find(connection, idempotency_key=key)
        if stored is None:
            return None
        if stored.request_digest != digest:
            raise Conflict("This Idempotency-Key was used for another request. Use a new key for each new request.")
        return Accepted(stored.placement, self.get(stored.placement.id).run, None)

    def _place(
        self,
        actor: TokenInfo,
        request: PlacementRequest,
        reuse: bool,
        key: str | None = None,
        digest: str | None = None,
    ) -> Accepted:
        if reuse and (accepted := self._run_again(request)):
            return accepted
        subject = self._planner.subject(request, request.inputs)
        resolved, inputs, live = subject.resolved, subject.inputs, subject.evidence.live
        if inputs is not None:
            check_can_run(resolved, self._settings.max_run_bytes)
            self._check_capacity(live)
        placement, stages = self._plan(subject, request)
        job, stored = (None, None) if inputs is None else self._accept(placement, subject, stages, request)
        with self._database.write(durable=False) as connection:
            placements.add(connection, StoredPlacement(placement, resolved.digest, digest), actor.name, key)
            if stored:
                runs.add(connection, stored, self._runs.replica)
        if reuse:
            self._shared.put(
                _question(request, subject.fleet, live), (placement, replace(subject, inputs=None), stages)
            )
        return Accepted(placement, job.run if job else None, job)

    def at_once(self, actor: TokenInfo, request: PlacementRequest) -> Accepted | None:
        """As `place` with `reuse`, but only if that needs no planning and no waiting: it may run on the event loop."""
        require(actor, Right.RUN)
        with self._database.uncontended() as free:
            return self._run_again(request) if free and runs.are_small(request.inputs or {}) else None

    def _run_again(self, request: PlacementRequest) -> Accepted | None:
        fleet, live = self._fleet_cache.unchanged(), self._cluster.loads()
        if fleet is None or (known := self._shared.get(_question(request, fleet, live))) is None:
            return None
        self._check_capacity(live)
        placement, subject, stages = known
        job, stored = self._accept(placement, replace(subject, inputs=request.inputs), stages, request)
        with self._database.write(durable=False) as connection:
            runs.add(connection, stored, self._runs.replica)
        return Accepted(placement, job.run, job)

    def _plan(self, subject: PlanningContext, request: PlacementRequest) -> tuple[Placement, Sequence[Stage]]:
        resolved, model, options = subject.resolved, subject.model, request.options()
        decision, advice = self._planner.decide(subject, options, request.advice)
        if subject.posted:
            self._files.put(subject.posted)
        placement = Placement(
            **dict(decision),
            id=new_id(),
            created_at=now(),
            model=model and model.name,
            version=model and model.version,
            options=options.to_json() | {"shapes": resolved.shapes},
            reference_kernels=resolved.operators_with("reference"),
            advice=advice,
        )
        if subject.inputs is None:
            return placement, ()
        return placement, stages_of(resolved, placement, subject.fleet, subject.evidence.live, request.relaxed)

    def _check_capacity(self, live: Mapping[str, int]) -> None:
        if not live:
            raise Unavailable("No worker is live. Start one with `muster worker`, or serve with --workers 1.")
        if self._runs.unfinished >= self._settings.max_queued_runs:
            raise Unavailable(f"{self._runs.unfinished} runs are waiting, which is the limit. Try again shortly.")

    def _accept(
        self, placement: Placement, subject: PlanningContext, stages: Sequence[Stage], asked: RunOptions
    ) -> tuple[Job, StoredRun]:
        inputs, device = subject.inputs or {}, subject.fleet.find(placement.device)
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
        stored = StoredRun(run, options, live, deadline, StoredTensors.of(inputs, self._files))
        return Job(run, placement, options, subject.resolved, stages, inputs, deadline.timestamp(), device), stored

    def resolved_for(self, placement_id: str) -> tuple[Placement, ResolvedModel]:
        stored = self._stored(placement_id)
        base = self._graphs.load(stored.graph_digest)
        return stored.placement, self._graphs.with_shapes(base, stored.placement.options["shapes"])

    def question_of(self, placement_id: str) -> dict[str, Any]:
        """The request that would ask the same again."""
        stored = self._stored(placement_id)
        placement = stored.placement
        if placement.model:
            with self._database.read() as connection:
                model = models.find(connection, placement.model, placement.version)
            if model is None or model.digest != stored.graph_digest:
                raise NotFound(f"The model '{placement.model}' was removed after this placement. Place it anew.")
            return placement.options | {"model": placement.model, "version": placement.version}
        return placement.options | {"graph": parse_json(bytes(self._files.get(stored.graph_digest)))}

    def sample_inputs(self, actor: TokenInfo, placement_id: str) -> dict[str, Array]:
        require(actor, Right.RUN)
        _, resolved = self.resolved_for(placement_id)
        check_can_run(resolved, self._settings.max_run_bytes)
        return dict(random_inputs(resolved.graph, np.random.default_rng(0)))

    def rebuild(self, stored: StoredRun) -> Job:
        """The job of a run that was accepted by another process."""
        placement, resolved = self.resolved_for(stored.run.placement)
        stages = stages_of(resolved, placement, self._fleet_cache.fleet(), stored.live, placement.options["relaxed"])
        inputs = stored.held.arrays(self._files)
        return Job(stored.run, placement, stored.options, resolved, stages, inputs, stored.deadline.timestamp())

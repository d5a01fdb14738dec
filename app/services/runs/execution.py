"""Takes one run through its stages on the workers."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from app.cluster.members import Cluster, Unreached
from app.errors import Cancelled, DeadlineExceeded, MusterError, WorkerLost, error_for
from app.fleet.device import Device
from app.graph.ir import Array
from app.schemas.accuracy import Accuracy
from app.schemas.placements import Fallback, OperationTime, Placement, Run, RunError, RunOptions, RunResult, RunStep
from app.services.models.graphs import ResolvedModel
from app.services.runs.steps import Stage
from app.worker.messages import StepCall, StepReply


@dataclass(frozen=True)
class Job:
    """A run that is committed to the store, with all that it takes to carry it out."""

    run: Run
    placement: Placement
    options: RunOptions
    resolved: ResolvedModel
    stages: Sequence[Stage]
    inputs: Mapping[str, Array]
    # In seconds since the epoch.
    deadline: float
    # The plan's main device, as it was when the plan was made.
    device: Device | None = None


class _StepFailed(Exception):
    def __init__(self, stage: Stage, error: MusterError) -> None:
        self.stage, self.error = stage, error


class Execution:
    def __init__(self, cluster: Cluster, job: Job, max_attempts: int, on_start: Callable[[], Awaitable[None]]) -> None:
        self._cluster = cluster
        self._job = job
        self._max_attempts = max_attempts
        self._on_start = on_start
        self._losses = 0
        # The device's own time for the whole graph, if this run gave a fair one.
        self.sample_us: float | None = None
        self._values = dict(job.inputs)
        self._steps: list[RunStep] = []
        self._times: list[OperationTime] = []
        self._fallbacks: list[Fallback] = []
        self._accuracy: Accuracy | None = None

    @property
    def result(self) -> RunResult:
        """What has happened so far."""
        profile = self._times if self._job.options.profile else None
        return RunResult(steps=self._steps, fallbacks=self._fallbacks, accuracy=self._accuracy, profile=profile)

    async def outputs(self) -> dict[str, Array]:
        job = self._job
        try:
            await (self._side_by_side() if job.placement.options["executor"] == "parallel" else self._one_by_one())
        except _StepFailed as failure:
            if len(job.stages) == 1 or not self._may_fall_back():
                raise failure.error from None
            self._note_fallback("graph", failure.stage, failure.error)
            await self._run(Stage.of(job.resolved, job.resolved.graph, None, None))
        outputs = {name: self._values[name] for name in job.resolved.graph.outputs}
        if job.options.verify:
            await self._verify(outputs)
        return outputs

    async def _one_by_one(self) -> None:
        for stage in self._job.stages:
            await self._run_or_retry(stage)

    async def _side_by_side(self) -> None:
        """Each stage starts when the stages that it reads from have ended."""
        makers: dict[str, asyncio.Task[None]] = {}

        async def after(needed: set[asyncio.Task[None]], stage: Stage) -> None:
            for task in needed:
                await task
            await self._run_or_retry(stage)

        try:
            async with asyncio.TaskGroup() as group:
                for stage in self._job.stages:
                    task = group.create_task(after({makers[x] for x in stage.graph.inputs if x in makers}, stage))
                    makers |= dict.fromkeys(stage.graph.outputs, task)
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _run_or_retry(self, stage: Stage) -> None:
        """NNAPI's rule, with a shared numpy worker as the CPU: a step that fails is run there, unless it just was."""
        try:
            return await self._run(stage)
        except (DeadlineExceeded, Cancelled):
            raise
        except MusterError as caught:
            error = caught
        was_on_cpu = not isinstance(error, WorkerLost) and self._cluster.is_shared(stage.worker)
        if self._may_fall_back() and not was_on_cpu:
            self._note_fallback("step", stage, error)
            try:
                return await self._run(Stage.of(self._job.resolved, stage.graph, None, None))
            except (DeadlineExceeded, Cancelled):
                raise
            except MusterError as caught:
                error = caught
        raise _StepFailed(stage, error)

    def _may_fall_back(self) -> bool:
        return self._job.options.fallback and self._losses < self._max_attempts and self._cluster.has_worker(None)

    def _note_fallback(self, scope: Literal["step", "graph"], stage: Stage, error: MusterError) -> None:
        cause = RunError(code=error.code, detail=error.detail)
        self._fallbacks.append(Fallback(scope=scope, device=stage.device or "", cause=cause))

    async def _run(self, stage: Stage) -> None:
        job, inputs = self._job, {name: self._values[name] for name in stage.graph.inputs}
        call = StepCall(job.run.id, stage.key, inputs, 0, stage.graph, stage.arithmetic, job.options.profile)
        worker, reply = await self._call(stage.worker, call)
        self._values |= reply.outputs
        if stage.worker and reply.warm and len(job.stages) == 1 and not job.options.profile:
            self.sample_us = reply.us
        where: dict[str, Any] = {"device": stage.device or worker, "emulated": stage.emulated}
        self._steps.append(RunStep(**where, worker=worker, us=round(reply.us, 1)))
        self._times += [
            OperationTime(**where, operation=x.name, op=x.op, us=round(reply.operation_us[x.name], 1))
            for x in stage.graph.operations
            if x.name in reply.operation_us
        ]

    async def _verify(self, outputs: Mapping[str, Array]) -> None:
        job = self._job
        arithmetic = {name: each for stage in job.stages for name, each in (stage.arithmetic or {}).items()}
        call = StepCall(job.run.id, "", job.inputs, 0, job.resolved.graph, arithmetic, verify=outputs)
        # Every worker has numpy, so a lone GPU worker can check itself.
        device = None if self._cluster.has_worker(None) else job.stages[0].worker
        self._accuracy = (await self._call(device, call))[1].accuracy

    async def _call(self, device: str | None, call: StepCall) -> tuple[str, StepReply]:
        """The worker's name and its reply. A call whose worker dies is made again, a bounded number of times."""
        while True:
            async with self._cluster.lease(device) as member:
                await self._on_start()
                try:
                    if self._losses:  # A connection to a worker that was dead already must not count as another.
                        await self._cluster.ping(member)
                    reply = await self._cluster.step(
                        member, replace(call, seconds_left=self._job.deadline - time.time())
                    )
                except Unreached:
                    continue
                except OSError:
                    self._losses += 1
                    if device and self._may_fall_back():
                        raise WorkerLost(f"The worker of {device} died under this step.") from None
                    if self._losses < self._max_attempts:
                        continue
                    raise WorkerLost(
                        f"{self._losses} workers died under this run, the last being {member.identity.name}. "
                        "The graph may need more memory than a worker has; see the worker's log."
                    ) from None
            if reply.status == "failed":
                raise error_for(*reply.error)
            return member.identity.name, reply

"""Takes one run through its stages on the workers."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from app.dispatch.cluster import Cluster, Unreached
from app.dispatch.messages import StepCall
from app.errors import WorkerLost, error_for
from app.graph.ir import Array
from app.schemas.placements import Placement, Run, RunOptions, RunResult, RunStep
from app.services.graphs import Shaped
from app.services.stages import Stage


@dataclass(frozen=True)
class Job:
    """A run that is committed to the store, with all that it takes to carry it out."""

    run: Run
    placement: Placement
    options: RunOptions
    shaped: Shaped
    stages: Sequence[Stage]
    inputs: Mapping[str, Array]
    # In seconds since the epoch.
    deadline: float


class Execution:
    def __init__(self, cluster: Cluster, job: Job, max_attempts: int, on_start: Callable[[], Awaitable[None]]) -> None:
        self._cluster = cluster
        self._job = job
        self._max_attempts = max_attempts
        self._on_start = on_start
        self._losses = 0
        self._values = dict(job.inputs)
        self._steps: list[RunStep] = []

    @property
    def result(self) -> RunResult:
        """What has happened so far."""
        return RunResult(steps=self._steps)

    async def outputs(self) -> dict[str, Array]:
        for stage in self._job.stages:
            await self._run(stage)
        return {name: self._values[name] for name in self._job.shaped.graph.outputs}

    async def _run(self, stage: Stage) -> None:
        job, inputs = self._job, {name: self._values[name] for name in stage.graph.inputs}
        while True:
            async with self._cluster.lease(stage.worker) as member:
                await self._on_start()
                call = StepCall(
                    job.run.id, stage.key, inputs, job.deadline - time.time(), stage.graph, stage.arithmetic
                )
                try:
                    if self._losses:  # A connection to a worker that was dead already must not count as another.
                        await self._cluster.ping(member)
                    reply = await self._cluster.step(member, call)
                except Unreached:
                    continue
                except OSError:
                    self._losses += 1
                    if self._losses < self._max_attempts:
                        continue
                    raise WorkerLost(
                        f"{self._losses} workers died under this run, the last being {member.identity.name}. "
                        "The graph may need more memory than a worker has; see the worker's log."
                    ) from None
            if reply.status == "failed":
                raise error_for(*reply.error)
            self._values |= reply.outputs
            worker = member.identity.name
            self._steps.append(
                RunStep(device=stage.device, worker=worker, emulated=stage.emulated, us=round(reply.us, 1))
            )
            return

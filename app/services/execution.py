"""Takes one run through its stages on the workers."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from app.dispatch.cluster import Cluster, Unreached
from app.dispatch.messages import StepCall, StepReply
from app.errors import WorkerLost, error_for
from app.graph.ir import Array
from app.runtime.findings import Accuracy
from app.schemas.placements import OperationTime, Placement, Run, RunOptions, RunResult, RunStep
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
        self._times: list[OperationTime] = []
        self._accuracy: Accuracy | None = None

    @property
    def result(self) -> RunResult:
        """What has happened so far."""
        profile = self._times if self._job.options.profile else None
        return RunResult(steps=self._steps, accuracy=self._accuracy, profile=profile)

    async def outputs(self) -> dict[str, Array]:
        for stage in self._job.stages:
            await self._run(stage)
        outputs = {name: self._values[name] for name in self._job.shaped.graph.outputs}
        if self._job.options.verify:
            await self._verify(outputs)
        return outputs

    async def _run(self, stage: Stage) -> None:
        inputs = {name: self._values[name] for name in stage.graph.inputs}
        call = StepCall(
            self._job.run.id, stage.key, inputs, 0, stage.graph, stage.arithmetic, self._job.options.profile
        )
        worker, reply = await self._call(stage.worker, call)
        self._values |= reply.outputs
        where: dict[str, Any] = {"device": stage.device, "emulated": stage.emulated}
        self._steps.append(RunStep(**where, worker=worker, us=round(reply.us, 1)))
        self._times += [
            OperationTime(**where, operation=x.name, op=x.op, us=round(reply.operation_us[x.name], 1))
            for x in stage.graph.operations
            if x.name in reply.operation_us
        ]

    async def _verify(self, outputs: Mapping[str, Array]) -> None:
        job = self._job
        arithmetic = {name: each for stage in job.stages for name, each in (stage.arithmetic or {}).items()}
        call = StepCall(job.run.id, "", job.inputs, 0, job.shaped.graph, arithmetic, verify=outputs)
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
                    if self._losses < self._max_attempts:
                        continue
                    raise WorkerLost(
                        f"{self._losses} workers died under this run, the last being {member.identity.name}. "
                        "The graph may need more memory than a worker has; see the worker's log."
                    ) from None
            if reply.status == "failed":
                raise error_for(*reply.error)
            return member.identity.name, reply

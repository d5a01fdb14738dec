"""Takes one run through its steps on the workers."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from app.backends.interface import Numerics
from app.errors import Cancelled, DeadlineExceeded, MusterError, WorkerLost, error_for
from app.graph.ir import Array
from app.schemas.accuracy import Accuracy
from app.schemas.placements import Fallback, FallbackScope, OperationTime, RunError, RunResult, RunStep
from app.schemas.plan_options import Executor
from app.services.runs.job import Job
from app.services.runs.steps import RunnableStep
from app.store.files import Files
from app.worker.messages import Identity, StepCall, StepReply
from app.worker.pool import LiveWorker, WorkerPool
from app.worker.transport import NotDelivered


class _StepFailed(Exception):
    def __init__(self, step: RunnableStep, error: MusterError) -> None:
        self.step = step
        self.error = error


class Execution:
    """`on_start` is awaited each time that a step gets a worker."""

    def __init__(
        self, pool: WorkerPool, files: Files, job: Job, max_attempts: int, on_start: Callable[[], Awaitable[None]]
    ) -> None:
        self._pool = pool
        self._files = files
        self._job = job
        self._plan = job.plan
        self._max_attempts = max_attempts
        self._on_start = on_start
        self._workers_lost = 0
        self._tensors = dict(job.inputs)
        self._finished_steps: list[RunStep] = []
        self._operation_times: list[OperationTime] = []
        self._fallbacks: list[Fallback] = []
        self._accuracy: Accuracy | None = None
        self._ran_only_on_numpy = True
        # Set if the whole model ran on the device's own worker, and neither cold nor re-exported.
        self.device_time_us: float | None = None

    @property
    def result(self) -> RunResult:
        """What has happened so far."""
        return RunResult(
            steps=self._finished_steps,
            fallbacks=self._fallbacks,
            accuracy=self._accuracy,
            profile=self._operation_times if self._job.options.profile else None,
        )

    async def outputs(self) -> dict[str, Array]:
        model = self._plan.model
        try:
            if self._plan.options.executor is Executor.PARALLEL:
                await self._run_in_parallel()
            else:
                await self._run_in_order()
        except _StepFailed as failure:
            if len(self._plan.steps) == 1 or not self._may_fall_back():
                raise failure.error from None
            self._note_fallback(FallbackScope.GRAPH, failure.step, failure.error)
            await self._run(RunnableStep.as_fallback(model, model.graph))
        outputs = {name: self._tensors[name] for name in model.graph.outputs}
        if self._job.options.verify:
            await self._verify(outputs)
        return outputs

    async def _run_in_order(self) -> None:
        for step in self._plan.steps:
            await self._run_or_fall_back(step)

    async def _run_in_parallel(self) -> None:
        """Each step starts when the steps that it reads from have ended."""
        producers: dict[str, asyncio.Task[None]] = {}

        async def run_after(needed: set[asyncio.Task[None]], step: RunnableStep) -> None:
            for task in needed:
                await task
            await self._run_or_fall_back(step)

        try:
            async with asyncio.TaskGroup() as group:
                for step in self._plan.steps:
                    needed = {producers[name] for name in step.graph.inputs if name in producers}
                    producers |= dict.fromkeys(step.graph.outputs, group.create_task(run_after(needed, step)))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _run_or_fall_back(self, step: RunnableStep) -> None:
        """NNAPI's rule, with a shared numpy worker as the CPU: a step that fails is run there, unless it just was."""
        error = await self._attempt(step)
        if error is None:
            return
        ran_on_shared_worker = step.worker is not None and self._pool.has_shared_worker(step.worker)
        if self._may_fall_back() and (isinstance(error, WorkerLost) or not ran_on_shared_worker):
            self._note_fallback(FallbackScope.STEP, step, error)
            error = await self._attempt(RunnableStep.as_fallback(self._plan.model, step.graph))
        if error is not None:
            raise _StepFailed(step, error)

    async def _attempt(self, step: RunnableStep) -> MusterError | None:
        """The error, if it is one that another worker might not have."""
        try:
            await self._run(step)
        except (DeadlineExceeded, Cancelled):
            raise
        except MusterError as error:
            return error
        return None

    def _may_fall_back(self) -> bool:
        is_allowed = self._job.options.fallback and self._workers_lost < self._max_attempts
        return is_allowed and self._pool.has_worker(None) and not self._plan.model.operators_without_kernel

    def _note_fallback(self, scope: FallbackScope, step: RunnableStep, error: MusterError) -> None:
        cause = RunError(code=error.code, detail=error.detail)
        self._fallbacks.append(Fallback(scope=scope, device=step.device or "", cause=cause))

    async def _run(self, step: RunnableStep) -> None:
        profile = self._job.options.profile
        inputs = {name: self._tensors[name] for name in step.graph.inputs}
        call = StepCall(
            self._job.run.id,
            step.key,
            inputs,
            graph=step.graph,
            file=step.file,
            numerics=step.numerics,
            profile=profile,
        )
        worker, reply = await self._call(step.worker, call)
        imitates = not all(arithmetic.is_numpys_own for arithmetic in step.numerics.imitated.values())
        if imitates or worker.backend != "numpy":
            self._ran_only_on_numpy = False
        self._tensors |= reply.outputs
        finished = RunStep(
            device=step.device or worker.name,
            worker=worker.name,
            emulated=step.emulated,
            us=round(reply.us, 1),
            cold=not reply.warm,
            reexported=reply.reexported,
        )
        self._finished_steps.append(finished)
        if step.file and not finished.caveats and not profile:
            self.device_time_us = reply.us
        if profile:
            self._note_operation_times(step, finished.device, reply)

    def _note_operation_times(self, step: RunnableStep, device: str, reply: StepReply) -> None:
        operations = self._plan.model.graph.file_operations if reply.from_file else step.graph.operations
        for operation in operations:
            if (us := reply.operation_us.get(operation.name)) is not None:
                self._operation_times.append(
                    OperationTime(
                        operation=operation.name,
                        op=operation.op,
                        device=device,
                        emulated=step.emulated,
                        us=round(us, 1),
                    )
                )

    async def _verify(self, outputs: Mapping[str, Array]) -> None:
        steps = self._plan.steps
        numerics = Numerics(
            relaxed=any(step.numerics.relaxed for step in steps),
            imitated={name: arithmetic for step in steps for name, arithmetic in step.numerics.imitated.items()},
        )
        graph = self._plan.model.graph
        call = StepCall(
            self._job.run.id, "", self._job.inputs, graph=graph, numerics=numerics, outputs_to_verify=outputs
        )
        # Every worker has numpy, so a lone GPU worker can check itself.
        device = None if self._pool.has_worker(None) else steps[0].worker
        _, reply = await self._call(device, call)
        assert reply.accuracy is not None
        self._accuracy = reply.accuracy.model_copy(update={"independent": not self._ran_only_on_numpy})

    async def _call(self, device: str | None, call: StepCall) -> tuple[Identity, StepReply]:
        """The worker and its reply. A call whose worker dies is made again, a bounded number of times."""
        while True:
            async with self._pool.lease(device) as worker:
                await self._on_start()
                try:
                    reply = await self._send(worker, call)
                except NotDelivered:
                    continue
                except OSError:
                    self._count_lost_worker(worker, device)
                    continue
            if reply.status == "failed":
                raise error_for(*reply.error)
            return worker.identity, reply

    async def _send(self, worker: LiveWorker, call: StepCall) -> StepReply:
        if self._workers_lost:
            # An old connection to a worker that is dead already must not count as another loss.
            await self._pool.ping(worker)
        seconds_left = self._job.deadline.timestamp() - time.time()
        return await self._pool.step(worker, replace(call, seconds_left=seconds_left), self._files.get)

    def _count_lost_worker(self, worker: LiveWorker, device: str | None) -> None:
        """Raises unless the step should wait for the worker's replacement."""
        self._workers_lost += 1
        if device and self._may_fall_back():
            raise WorkerLost(f"The worker of {device} died under this step.") from None
        if self._workers_lost >= self._max_attempts:
            raise WorkerLost(
                f"{self._workers_lost} workers died under this run, the last being {worker.identity.name}. "
                "The graph may need more memory than a worker has; see the worker's log."
            ) from None

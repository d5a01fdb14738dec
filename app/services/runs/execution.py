"""Takes one run through its steps on the workers."""

import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from app.backends.interface import Numerics
from app.base.transfers import ALWAYS_HASHED_BYTES
from app.capability.merge import merged
from app.errors import Cancelled, DeadlineExceeded, MusterError, WorkerLost, error_for
from app.graph.ir import Array
from app.graph.work import work_of
from app.schemas.accuracy import Accuracy, FloatFormat
from app.schemas.placements import Fallback, FallbackScope, OperationTime, RecordedTimings, RunError, RunResult, RunStep
from app.schemas.plan_options import Partitioning
from app.services.devices.uploads import Uploads
from app.services.measurements.observations import Observations
from app.services.models.inputs import check_weights_can_be_sent
from app.services.runs.executors import Tensors, interpret, run_steps
from app.services.runs.steps import Job, RunnableStep, worker_steps
from app.serving.messages import Identity, NotDelivered, Position, StepCall, StepReply
from app.serving.pool import LiveWorker, QuickSteps, WorkerPool
from app.store.files import Files

_PIECE_BYTES = 16 * 2**20


class RunTimings:
    """Averages a run's times for single operations into its devices' documents, as ONE's profiling mode does."""

    def __init__(self) -> None:
        # By device, and then by operation, so that a Loop gives each operation one row.
        self._rows: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)

    def note(self, step: RunnableStep, reply: StepReply) -> None:
        """Keeps only a device's own times, from a warm and strict run of the graph's operations."""
        if step.worker is None or step.numerics.relaxed or not reply.warm or reply.from_file or reply.reexported:
            return
        graph = step.graph
        for operation in graph.operations:
            work = work_of(operation, graph)
            us = reply.operation_us.get(operation.name)
            has_sizes = all(graph.operands[name].is_static for name in operation.reads + operation.writes)
            if us and has_sizes and work.type is not None and not operation.subgraphs:
                about = {"op": work.op, "type": work.type, "variant": work.variant}
                self._rows[step.worker][operation.name] = about | {"bytes": work.bytes, "flops": work.flops, "us": us}

    def store(self, uploads: Uploads, run_id: str) -> list[RecordedTimings]:
        """Each device gets a new revision, which the gate judges like any other."""
        edits = {
            device: partial(merged, stated={"timings": list(rows.values()), "sources": {"timings": "measured"}})
            for device, rows in self._rows.items()
        }
        stored = uploads.store(f"run {run_id}", edits) if edits else {}
        return [
            RecordedTimings(device=name, revision=x.revision, regression=x.regression) for name, x in stored.items()
        ]


class _StepFailed(Exception):
    def __init__(self, step: RunnableStep, error: MusterError) -> None:
        self.step = step
        self.error = error


@dataclass(eq=False)
class Execution:
    """One attempt at a job. `on_start` is awaited whenever a step leases a worker, which quick steps skip."""

    _pool: WorkerPool
    _files: Files
    _job: Job
    max_attempts: int
    on_start: Callable[[], Awaitable[None]] | None = None
    quick_steps: QuickSteps | None = None

    def __post_init__(self) -> None:
        self._plan = self._job.plan
        self._workers_lost = 0
        # By the step's key. A step inside a Loop has one entry for all its passes.
        self._finished_steps: dict[str, RunStep] = {}
        self._operation_times: dict[tuple[str, str], OperationTime] = {}
        # What runs in place of each step that failed, so that a Loop does not try it on every pass.
        self._replacements: dict[RunnableStep, RunnableStep] = {}
        self._fallbacks: list[Fallback] = []
        self._accuracy: Accuracy | None = None
        self._ran_only_on_numpy = True
        self._precisions: set[FloatFormat] = set()
        self.timings = RunTimings()
        # Set if the whole model ran on the device's own worker, and neither cold nor re-exported.
        self.device_time_us: float | None = None

    @property
    def result(self) -> RunResult:
        """What has happened so far."""
        return RunResult(
            steps=list(self._finished_steps.values()),
            fallbacks=self._fallbacks,
            accuracy=self._accuracy,
            profile=list(self._operation_times.values()) if self._job.options.profile else None,
        )

    def note_time(self, observations: Observations) -> None:
        plan = self._plan
        if self.device_time_us and plan.device:
            observations.note_run(plan.model, plan.device, plan.options.relaxed, plan.variant, self.device_time_us)

    async def outputs(self) -> dict[str, Array]:
        model = self._plan.model
        tensors = dict(self._job.inputs)
        try:
            await self._run_steps(self._plan.steps, tensors)
        except _StepFailed as failure:
            if self._plan.placement.is_on_one_device or not self._may_fall_back():
                raise failure.error from None
            self._note_fallback(FallbackScope.GRAPH, failure.step, failure.error)
            await self._run(RunnableStep.as_fallback(model, model.graph), tensors)
        outputs = {name: tensors[name] for name in model.graph.outputs}
        if self._job.options.verify:
            await self._verify(outputs)
        return outputs

    async def _run_steps(self, steps: Sequence[RunnableStep], tensors: Tensors) -> None:
        """Runs the steps of the graph or of one subgraph. Each of those has its own tensors."""

        async def run(step: RunnableStep) -> None:
            if step.bodies:
                tensors.update(await interpret(step, tensors, self._run_steps))
            else:
                await self._run_or_fall_back(step, tensors)

        await run_steps(self._plan.options.executor, steps, run, lambda step: self._pool.has_idle_worker(step.worker))

    async def _run_or_fall_back(self, step: RunnableStep, tensors: Tensors) -> None:
        """Runs a step, and on failure retries it on a shared numpy worker, as NNAPI falls back to the CPU."""
        error = await self._attempt(self._replacements.get(step, step), tensors)
        if error is None:
            return
        ran_on_shared_worker = step.worker is not None and self._pool.has_shared_worker(step.worker)
        if self._may_fall_back() and (isinstance(error, WorkerLost) or not ran_on_shared_worker):
            self._note_fallback(FallbackScope.STEP, step, error)
            self._replacements[step] = step.on_shared_worker()
            error = await self._attempt(self._replacements[step], tensors)
        if error is not None:
            raise _StepFailed(step, error)

    async def _attempt(self, step: RunnableStep, tensors: Tensors) -> MusterError | None:
        """Runs a step. Returns the error if another worker might succeed, and raises any other."""
        try:
            await self._run(step, tensors)
        except (DeadlineExceeded, Cancelled):
            raise
        except MusterError as error:
            return error
        return None

    def _may_fall_back(self) -> bool:
        is_wanted = self._job.options.fallback and self._plan.options.partitioning is Partitioning.WITH_FALLBACK
        is_allowed = is_wanted and self._workers_lost < self.max_attempts
        model = self._plan.model
        suits_engine = not (model.operators_without_kernel or model.is_too_large_for_engine)
        return is_allowed and self._pool.has_worker(None) and suits_engine

    def _note_fallback(self, scope: FallbackScope, step: RunnableStep, error: MusterError) -> None:
        cause = RunError(code=error.code, detail=error.detail)
        self._fallbacks.append(Fallback(scope=scope, device=step.device or "", cause=cause))

    async def _run(self, step: RunnableStep, tensors: Tensors) -> None:
        records = self._job.options.record_timings
        profile = self._job.options.profile or records
        inputs = {name: tensors[name] for name in step.graph.inputs}
        call = StepCall(
            self._job.run.id,
            step.key,
            inputs,
            graph=step.graph,
            file=step.file,
            variant=step.variant,
            numerics=step.numerics,
            profile=profile,
            asks_precision=self._job.options.verify,
        )
        worker, reply = await self._call_quickly_if_possible(step.worker, call)
        if records:
            if step.worker and not reply.warm:
                worker, reply = await self._call(step.worker, call)
            self.timings.note(step, reply)
        imitates = not all(arithmetic.is_numpys_own for arithmetic in step.numerics.imitated.values())
        if imitates or worker.backend != "numpy":
            self._ran_only_on_numpy = False
        self._precisions |= {reply.precision, FloatFormat.FLOAT16 if step.numerics.relaxed else FloatFormat.FLOAT32}
        tensors.update(reply.outputs)
        finished = RunStep(
            device=step.device or worker.name,
            worker=worker.name,
            emulated=step.emulated,
            us=round(reply.us, 1),
            cold=not reply.warm,
            reexported=reply.reexported,
        )
        if earlier := self._finished_steps.get(step.key):
            totals = {"us": round(earlier.us + reply.us, 1), "passes": earlier.passes + 1}
            finished = finished.model_copy(update=totals | {"cold": earlier.cold or finished.cold})
        self._finished_steps[step.key] = finished
        if step.file and not finished.caveats and not profile:
            self.device_time_us = reply.us
        if profile:
            self._note_operation_times(step, finished.device, reply)

    def _note_operation_times(self, step: RunnableStep, device: str, reply: StepReply) -> None:
        operations = self._plan.model.graph.file_operations if reply.from_file else step.graph.operations
        for operation in operations:
            if (us := reply.operation_us.get(operation.name)) is not None:
                earlier = self._operation_times.get((step.key, operation.name))
                self._operation_times[step.key, operation.name] = OperationTime(
                    operation=operation.name,
                    op=operation.op,
                    device=device,
                    emulated=step.emulated,
                    us=round(us + (earlier.us if earlier else 0), 1),
                )

    async def _verify(self, outputs: Mapping[str, Array]) -> None:
        steps = self._plan.steps
        numerics = Numerics(
            relaxed=any(step.numerics.relaxed for step in worker_steps(steps)),
            imitated={name: arithmetic for step in steps for name, arithmetic in step.numerics.imitated.items()},
        )
        graph = self._plan.model.graph
        precision = max(self._precisions, key=list(FloatFormat).index, default=FloatFormat.FLOAT32)
        call = StepCall(
            self._job.run.id,
            "",
            self._job.inputs,
            graph=graph,
            numerics=numerics,
            outputs_to_verify=outputs,
            precision=precision,
        )
        # Every worker has numpy, so a lone GPU worker can check itself.
        device = None if self._pool.has_worker(None) else next(worker_steps(steps)).worker
        _, reply = await self._call(device, call)
        assert reply.accuracy is not None
        self._accuracy = reply.accuracy.model_copy(update={"independent": not self._ran_only_on_numpy})

    async def _call_quickly_if_possible(self, device: str | None, call: StepCall) -> tuple[Identity, StepReply]:
        if self.quick_steps is None:
            return await self._call(device, call)
        worker, reply = await self.quick_steps.attempt(device, call) or await self._call(device, call)
        self.quick_steps.note(device, call, reply)
        return worker, reply

    async def _call(self, device: str | None, call: StepCall) -> tuple[Identity, StepReply]:
        """Returns the worker and its reply. If the worker dies, the call is retried a bounded number of times."""
        while True:
            async with self._pool.lease(device) as worker:
                if self.on_start:
                    await self.on_start()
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
        may_send_graph = partial(check_weights_can_be_sent, self._plan.model)
        return await self._pool.step(worker, replace(call, seconds_left=seconds_left), self._piece_at, may_send_graph)

    def _piece_at(self, position: Position) -> tuple[bytes, bool]:
        digest, offset = position
        total = self._files.size(digest)
        if total <= ALWAYS_HASHED_BYTES:
            return bytes(self._files.get(digest)[offset:]), True
        return self._files.read(digest, offset, _PIECE_BYTES), offset + _PIECE_BYTES >= total

    def _count_lost_worker(self, worker: LiveWorker, device: str | None) -> None:
        """Raises unless the step should wait for the worker's replacement."""
        self._workers_lost += 1
        if device and self._may_fall_back():
            raise WorkerLost(f"The worker of {device} died under this step.") from None
        if self._workers_lost >= self.max_attempts:
            raise WorkerLost(
                f"{self._workers_lost} workers died under this run, the last being {worker.identity.name}. "
                "The graph may need more memory than a worker has; see the worker's log."
            ) from None

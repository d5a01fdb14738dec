"""A Dask worker that keeps prepared steps and runs them when called."""

import asyncio
import dataclasses
import logging
import math
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from distributed import Worker

from app import __version__
from app.backends.interface import Prepared
from app.backends.table import open_backend
from app.base.cache import Cache
from app.cluster.wire import packed, unpacked
from app.engine.accuracy import verify
from app.engine.program import checkpoint
from app.errors import Cancelled, DeadlineExceeded, MusterError, RunFailed, TooLarge
from app.graph.work import peak_bytes
from app.probe.performance import quick_capabilities
from app.worker.messages import Identity, StepCall, StepReply, WorkerConfig

log = logging.getLogger(__name__)

# A kernel cannot be interrupted. If one outlasts its run by this long, the process ends and its nanny starts another.
_STOP_GRACE_SECONDS = 5
_INLINE_US = 500
_STEP_OVERHEAD_BYTES = 256 * 1024


@dataclasses.dataclass
class _Kept:
    prepared: Prepared
    nbytes: int
    # Its time cannot depend on its inputs' values.
    steady: bool
    last_us: float = math.inf


class DaskWorker(Worker):
    """Steps are called through Dask's own RPC, which costs a fraction of a scheduled task or an actor call."""

    def __init__(self, *arguments: Any, worker_config: WorkerConfig, **options: Any) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent stops us in order.
        self._backend = open_backend(worker_config.backend, worker_config.threads, worker_config.memory_limit_bytes)
        self._prepared: Cache[str, _Kept] = Cache(worker_config.prepared_bytes, lambda kept: kept.nbytes)
        self._memory_limit_bytes = worker_config.memory_limit_bytes
        self._compute = ThreadPoolExecutor(1, "compute")
        self._draining = False
        self._turn = asyncio.Lock()
        self._current: StepCall | None = None
        self._stop: MusterError | None = None
        hardware = dataclasses.astuple(self._backend.hardware)
        about = (
            worker_config.name,
            worker_config.host,
            os.getpid(),
            self._backend.name,
            worker_config.shared,
            __version__,
        )
        identity = dataclasses.asdict(Identity(*about, *hardware))
        super().__init__(
            *arguments,
            startup_information={"muster": lambda _: identity},
            metrics={"muster_busy": lambda _: self._turn.locked()},
            **options,
        )
        self.handlers.update(
            muster_ping=lambda: not self._draining,
            muster_drain=self._drain,
            muster_wait=self._wait,
            muster_step=self._step,
            muster_stop=self._cancel,
            muster_measure=self._measure,
        )

    async def _drain(self) -> None:
        self._draining = True
        await self._wait()

    async def _wait(self) -> None:
        async with self._turn:
            pass

    async def _measure(self) -> dict[str, Any]:
        async with self._turn:
            loop = asyncio.get_running_loop()
            return (await loop.run_in_executor(self._compute, quick_capabilities, self._backend)).to_json()

    async def _step(self, call: Any) -> Any:
        return packed(await self._answer(unpacked(call)))

    async def _answer(self, call: StepCall) -> StepReply:
        if self._draining:
            return StepReply("leaving")
        # Refusing to queue means that a step which kills this process takes no other with it.
        if self._turn.locked():
            return StepReply("busy")
        kept = self._prepared.get(call.key)
        if call.graph is None and kept is None:
            return StepReply("unprepared")
        if kept is not None and kept.steady and kept.last_us < _INLINE_US:
            self._stop = None
            return self._run(call)  # Waking the compute thread would take longer than the step.
        async with self._turn:
            loop = asyncio.get_running_loop()
            self._current, self._stop = call, None
            timer = loop.call_later(call.seconds_left, self._interrupt, call, DeadlineExceeded("Past the deadline."))
            try:
                return await loop.run_in_executor(self._compute, self._run, call)
            finally:
                timer.cancel()
                self._current = None

    def _cancel(self, run_id: str) -> None:
        if self._current and self._current.run_id == run_id:
            self._interrupt(self._current, Cancelled("The run was cancelled."))

    def _interrupt(self, call: StepCall, reason: MusterError) -> None:
        self._stop = reason
        asyncio.get_running_loop().call_later(_STOP_GRACE_SECONDS, self._exit_if_running, id(call), call.run_id)

    def _exit_if_running(self, call_id: int, run_id: str) -> None:
        if self._current and (id(self._current), self._current.run_id) == (call_id, run_id):
            log.error("Run %s does not stop, so this worker restarts.", run_id)
            os._exit(1)

    def _checkpoint(self) -> None:
        if self._stop:
            raise self._stop

    def _run(self, call: StepCall) -> StepReply:
        checkpoint.set(self._checkpoint)
        try:
            if call.verify is not None and call.graph is not None:
                report = verify(call.graph, call.inputs, call.verify, call.arithmetic or {}, self._memory_limit_bytes)
                return StepReply("done", accuracy=report)
            kept = self._load(call)
            kept.prepared.prepare(call.inputs)
            times_us: dict[str, float] = {}
            warm, start = kept.last_us < math.inf, time.perf_counter()
            outputs = kept.prepared.run(call.inputs, times_us if call.profile else None)
            kept.last_us = (time.perf_counter() - start) * 1e6
            return StepReply("done", outputs, kept.last_us, warm, times_us)
        except MusterError as error:
            return StepReply("failed", error=(error.code, error.detail))
        except MemoryError:
            return StepReply("failed", error=(TooLarge.code, "The worker has too little memory for this run."))
        except Exception as error:
            log.exception("Run %s failed.", call.run_id)
            return StepReply("failed", error=(RunFailed.code, f"The worker failed: {error!r}"))

    def _load(self, call: StepCall) -> _Kept:
        def load() -> _Kept:
            graph = call.graph
            assert graph is not None
            steady = all(x.is_static for x in graph.operands.values()) and not any(
                x.subgraphs for x in graph.operations
            )
            return _Kept(self._backend.load(graph, call.arithmetic), peak_bytes(graph) + _STEP_OVERHEAD_BYTES, steady)

        return self._prepared.obtain(call.key, load)

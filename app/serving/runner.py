"""The worker's side: keeps loaded steps, and runs one at a time."""

import asyncio
import logging
import os
import socket
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from app import __version__
from app.backends.interface import Backend
from app.base.cache import Cache
from app.base.units import size
from app.engine.accuracy import verify
from app.engine.program import checkpoint
from app.errors import Cancelled, DeadlineExceeded, MusterError, RunFailed, TooLarge
from app.measuring.probe.performance import quick_capabilities
from app.schemas.accuracy import FloatFormat
from app.serving.files import own_copy
from app.serving.loaded import Loaded, LoadedFile, LoadedStep, PreparedSteps
from app.serving.messages import Identity, ModelFile, Position, StepCall, StepReply, WorkerConfig
from app.serving.variants import WorkerVariants

log = logging.getLogger(__name__)

# How long a step may go on after it was told to stop. A kernel cannot be interrupted, only left behind.
_STOP_GRACE_SECONDS = 5


class StepRunner:
    """Use it on one event loop. `on_stuck` is called when a step will not stop, and should end the process."""

    def __init__(self, config: WorkerConfig, backend: Backend, on_stuck: Callable[[], None]) -> None:
        self._backend = backend
        self._variants = WorkerVariants(backend, config.backend)
        self._on_stuck = on_stuck
        self._memory_limit_bytes = config.backend.memory_limit_bytes
        self._loaded = PreparedSteps(config.prepared_bytes, has_own_memory=backend.hardware.type != "CPU")
        self._files = config.files
        self._scratch_dir = config.scratch_dir
        self._compute_thread = ThreadPoolExecutor(1, "compute")
        self._computing = asyncio.Lock()
        self._draining = False
        self._current: StepCall | None = None
        self._stop_reason: MusterError | None = None
        self._stopped_calls: Cache[str, bool] = Cache(1000)
        self.identity = Identity(
            name=config.name,
            host=config.host or socket.gethostname(),
            host_was_given=config.host is not None,
            pid=os.getpid(),
            backend=backend.name,
            shared=config.shared,
            version=__version__,
            type=backend.hardware.type,
            product=backend.hardware.product,
            driver_version=backend.hardware.driver_version,
            variants=self._variants.offer,
        )

    @property
    def is_busy(self) -> bool:
        return self._computing.locked()

    @property
    def operations(self) -> dict[str, Callable[..., Awaitable[Any]]]:
        """What a server may call, by name."""
        for_runs = self.step, self.quick_steps, self.stop, self.wait_until_idle
        offered = (*for_runs, self.takes_work, self.drain, self.measure_quickly)
        return {operation.__name__: operation for operation in offered}

    async def takes_work(self) -> bool:
        return not self._draining

    async def drain(self) -> None:
        """Finishes the current step, and takes no other."""
        self._draining = True
        await self.wait_until_idle()

    async def wait_until_idle(self) -> None:
        async with self._computing:
            pass

    async def measure_quickly(self) -> dict[str, Any]:
        """A capability document, as JSON."""
        async with self._computing:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._compute_thread, self._quick_document)

    def _quick_document(self) -> dict[str, Any]:
        with self._variants.defaults.in_effect():
            return quick_capabilities(self._backend).to_json()

    async def step(self, call: StepCall) -> StepReply:
        if self._draining:
            return StepReply("draining")
        if self._stopped_calls.get(call.id):
            return StepReply("failed", error=(Cancelled.code, "The run was cancelled."))
        # Steps do not queue here, so one that kills this process takes no other with it.
        if self.is_busy:
            return StepReply("busy")
        loaded = self._loaded.get(self._key_of(call))
        if loaded is None and call.graph is None and self._file_to_run(call) is None:
            return StepReply("needs_graph")
        self._stop_reason = None
        if loaded is not None and loaded.is_quick:
            return self._reply_to(call)
        async with self._computing:
            loop = asyncio.get_running_loop()
            self._current = call
            timer = loop.call_later(call.seconds_left, self._interrupt, DeadlineExceeded("Past the deadline."))
            try:
                return await loop.run_in_executor(self._compute_thread, self._reply_within_budget, call)
            finally:
                timer.cancel()
                self._current = None

    async def quick_steps(self, calls: Sequence[StepCall]) -> list[StepReply | None]:
        """Runs those that are loaded and quick. None says that a call must be made as a `step`."""
        if self._draining or self.is_busy:
            return [None] * len(calls)
        self._stop_reason = None
        loaded = [self._loaded.get(self._key_of(call)) for call in calls]
        return [self._reply_to(call) if x and x.is_quick else None for call, x in zip(calls, loaded, strict=True)]

    async def stop(self, call_id: str) -> None:
        # It travels on another connection than its step, and so may arrive first.
        self._stopped_calls.put(call_id, True)
        if self._current and self._current.id == call_id:
            self._interrupt(Cancelled("The run was cancelled."))

    def _interrupt(self, reason: MusterError) -> None:
        self._stop_reason = reason
        asyncio.get_running_loop().call_later(_STOP_GRACE_SECONDS, self._give_up_if_running, reason)

    def _give_up_if_running(self, reason: MusterError) -> None:
        # Each new step clears the reason, so the same reason means the same step.
        if self._current and self._stop_reason is reason:
            log.error("Run %s does not stop, so this worker restarts.", self._current.run_id)
            self._on_stuck()

    def _raise_if_stopped(self) -> None:
        if self._stop_reason:
            raise self._stop_reason

    def _reply_within_budget(self, call: StepCall) -> StepReply:
        reply = self._reply_to(call)
        self._loaded.keep_to_budget()
        return reply

    def _reply_to(self, call: StepCall) -> StepReply:
        checkpoint.set(self._raise_if_stopped)
        try:
            return self._run(call) if call.outputs_to_verify is None else self._verify(call)
        except MusterError as error:
            return StepReply("failed", error=(error.code, error.detail))
        except MemoryError:
            return StepReply("failed", error=(TooLarge.code, "The worker has too little memory for this run."))
        except Exception as error:
            log.exception("Run %s failed.", call.run_id)
            return StepReply("failed", error=(RunFailed.code, f"The worker failed: {error!r}"))

    def _file_to_run(self, call: StepCall) -> ModelFile | None:
        return call.file if call.file and call.file.format in self._backend.formats else None

    def _key_of(self, call: StepCall) -> str:
        file = self._file_to_run(call)
        key = f"{file.digest} {call.numerics.relaxed}" if file else call.key
        return f"{key} {sorted(call.variant.items())}" if call.variant else key

    def _run(self, call: StepCall) -> StepReply:
        variant = self._variants.get(call.variant)
        with variant.in_effect():
            loaded = self._loaded.get(self._key_of(call)) or self._load(call, variant.backend)
            if isinstance(loaded, Position):
                return StepReply("needs_file", wanted=loaded)
            reply = loaded.run(call)
        if not (call.asks_precision and self._backend.is_runtime):
            return reply
        details = loaded.details() if isinstance(loaded, LoadedFile) else {}
        return replace(reply, precision=FloatFormat.used(details, is_cpu=self._backend.hardware.type == "CPU"))

    def _load(self, call: StepCall, backend: Backend) -> Loaded | Position:
        """Returns what it needs next if one of the model's files is missing or damaged on this worker."""
        key = self._key_of(call)
        file = self._file_to_run(call)
        if file is None:
            return self._loaded.load(key, partial(LoadedStep, backend, call))
        if file.nbytes > self._memory_limit_bytes:
            raise TooLarge(
                f"The model has {size(file.nbytes)}, and the worker may use {size(self._memory_limit_bytes)}. "
                "Raise MUSTER_MAX_RUN_BYTES there."
            )
        copy = own_copy(file, self._files, self._scratch_dir)
        return copy if isinstance(copy, Position) else self._loaded.load(key, partial(LoadedFile, backend, copy, call))

    def _verify(self, call: StepCall) -> StepReply:
        assert call.graph is not None and call.outputs_to_verify is not None
        accuracy = verify(
            call.graph,
            call.inputs,
            call.outputs_to_verify,
            call.numerics.imitated,
            self._memory_limit_bytes,
            call.precision,
        )
        return StepReply("done", accuracy=accuracy)

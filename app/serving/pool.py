"""The server's side: which workers are live, whose turn it is on each, and calls to them."""

import asyncio
import contextlib
import dataclasses
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from app.base.batches import Batches
from app.base.cache import Cache
from app.base.silence import SilenceTimer
from app.errors import WorkerLost
from app.serving.messages import Heartbeat, Identity, NotDelivered, Position, StepCall, StepReply, Transport

log = logging.getLogger(__name__)

_SILENCE_SECONDS = 8
# A dead worker takes a few seconds to be started again.
_REPLACEMENT_SECONDS = 20
_CALL_SECONDS = 3
# The worker runs quick steps on its event loop, which must not miss a heartbeat.
_LARGEST_BATCH = 64
_STEPS_REMEMBERED = 1024

Answer = tuple[Identity, StepReply]


@dataclass(eq=False)
class LiveWorker:
    address: str
    identity: Identity
    # A step of this replica has it.
    leased: bool = False
    # It was running a step of any replica at its last heartbeat.
    busy: bool = False
    quarantined: bool = False

    def serves(self, device: str | None) -> bool:
        """None stands for any device without a worker, which a shared worker imitates."""
        if device is None:
            return self.identity.shared and not self.quarantined
        return self.identity.name == device


class WorkerPool:
    """Use it on one event loop. `workers`, `loads` and the `has_` methods may be read from any thread."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        # By address. It is replaced and never changed, so that other threads can read it.
        self.workers: Mapping[str, LiveWorker] = {}
        # The names that send heartbeats, whether or not they have joined yet. None until that is known.
        self.heard: frozenset[str] | None = None
        # The names of those whose token was revoked. Their certificates still hold, so they may still be heard.
        self._barred: frozenset[str] = frozenset()
        self._waiting: list[tuple[str | None, asyncio.Future[LiveWorker]]] = []
        self._joining: dict[str, asyncio.Task[None]] = {}
        self._silence = SilenceTimer(_SILENCE_SECONDS)
        self._last_answer = time.monotonic()

    def close(self) -> None:
        for task in self._joining.values():
            task.cancel()

    def loads(self) -> dict[str, int]:
        """Each device with a live worker, and the steps running or waiting there."""
        waiting = Counter(device for device, _ in list(self._waiting))
        return {x.identity.name: (x.leased or x.busy) + waiting[x.identity.name] for x in self.workers.values()}

    def has_worker(self, device: str | None) -> bool:
        return any(worker.serves(device) for worker in self.workers.values())

    def has_idle_worker(self, device: str | None) -> bool:
        return any(worker.serves(device) and not worker.leased for worker in self.workers.values())

    def has_shared_worker(self, device: str) -> bool:
        return any(worker.serves(device) and worker.identity.shared for worker in self.workers.values())

    async def refresh(self, admit: Callable[[LiveWorker], Awaitable[None]]) -> None:
        """Follows the heartbeats. `admit` registers a newcomer before it gets any work."""
        alive = await self._live_heartbeats()
        if alive is None:
            return
        self.heard = frozenset(beat.identity.name for beat in alive.values())
        for worker in self.workers.values():
            if worker.address in alive:
                worker.busy = alive[worker.address].busy
            else:
                self._drop(worker)
        joined = {worker.identity.name for worker in self.workers.values()}
        for address, beat in alive.items():
            name = beat.identity.name
            if name not in joined and name not in self._joining:
                self._joining[name] = asyncio.create_task(self._join(LiveWorker(address, beat.identity), admit))

    async def _live_heartbeats(self) -> dict[str, Heartbeat] | None:
        """Returns None during an outage that is still too short to count the workers as lost."""
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                beats = await self.transport.heartbeats()
        except OSError:
            return None if time.monotonic() - self._last_answer < _SILENCE_SECONDS else {}
        self._last_answer = time.monotonic()
        silent = self._silence.silent_among({address: beat.stamp for address, beat in beats.items()})
        return {
            address: beat
            for address, beat in beats.items()
            if address not in silent and beat.identity.name not in self._barred
        }

    async def _join(self, worker: LiveWorker, admit: Callable[[LiveWorker], Awaitable[None]]) -> None:
        try:
            if await asyncio.wait_for(self.call(worker, "takes_work"), _CALL_SECONDS):
                await admit(worker)
                self.workers = {**self.workers, worker.address: worker}
                self._hand_out()
        except Exception as error:
            log.warning("Worker %s at %s cannot join yet: %r", worker.identity.name, worker.address, error)
            await asyncio.sleep(1)
        finally:
            del self._joining[worker.identity.name]

    def bar(self, names: frozenset[str]) -> None:
        """Cuts off these workers, with any call that is under way."""
        self._barred = names
        for worker in self.workers.values():
            if worker.identity.name in names:
                self._drop(worker)

    def _drop(self, worker: LiveWorker) -> None:
        self.workers = {address: other for address, other in self.workers.items() if other is not worker}
        self.transport.disconnect(worker.address)

    def mark_quarantined(self, is_quarantined: Callable[[str], bool]) -> None:
        for worker in self.workers.values():
            worker.quarantined = is_quarantined(worker.identity.name)
        self._hand_out()

    @contextlib.asynccontextmanager
    async def lease(self, device: str | None) -> AsyncIterator[LiveWorker]:
        """Gives sole use of a worker for this device. Callers are served in the order in which they came."""
        turn: asyncio.Future[LiveWorker] = asyncio.get_running_loop().create_future()
        self._waiting.append((device, turn))
        try:
            self._hand_out()
            seconds_without_worker = 0
            while not turn.done():
                await asyncio.wait([turn], timeout=1)
                seconds_without_worker = 0 if self.has_worker(device) else seconds_without_worker + 1
                if seconds_without_worker > _REPLACEMENT_SECONDS:
                    raise WorkerLost(
                        f"No worker for {device or 'emulation'} came back within {_REPLACEMENT_SECONDS} s."
                    )
            yield turn.result()
        finally:
            if turn.done():
                turn.result().leased = False
                self._hand_out()
            else:
                self._waiting.remove((device, turn))

    def _hand_out(self) -> None:
        idle = sorted((worker for worker in self.workers.values() if not worker.leased), key=lambda x: x.busy)
        for device, turn in list(self._waiting):
            if not idle:
                return
            if worker := next((worker for worker in idle if worker.serves(device)), None):
                idle.remove(worker)
                self._waiting.remove((device, turn))
                worker.leased = True
                turn.set_result(worker)

    async def call(self, worker: LiveWorker, operation: str, *arguments: Any) -> Any:
        """As `Transport.call`. A worker that fails it leaves the pool until it is heard from again."""
        try:
            if worker.identity.name in self._barred:
                raise NotDelivered("Its token was revoked.")
            return await self.transport.call(worker.address, operation, *arguments)
        except (NotDelivered, OSError):
            self._drop(worker)
            raise

    async def ping(self, worker: LiveWorker) -> None:
        """Raises NotDelivered unless the worker answers."""
        try:
            await asyncio.wait_for(self.call(worker, "takes_work"), _CALL_SECONDS)
        except OSError as error:
            self._drop(worker)
            raise NotDelivered(repr(error)) from error

    async def step(
        self,
        worker: LiveWorker,
        call: StepCall,
        read_piece: Callable[[Position], tuple[bytes, bool]],
        may_send_graph: Callable[[], None],
    ) -> StepReply:
        """Sends the graph or the file only if the worker asks for it. Raises OSError if it died under the step.

        `read_piece` also says whether the piece ends its file. `may_send_graph` raises if not.
        """
        sent = call.without_graph()
        while True:
            reply = await self._step_or_stop(worker, sent)
            if reply.status == "needs_graph":
                may_send_graph()
                sent = call
            elif reply.status == "needs_file":
                assert call.file is not None and reply.wanted is not None
                assert reply.wanted.digest in (call.file.digest, *call.file.part_sizes)
                piece, is_last = await asyncio.to_thread(read_piece, reply.wanted)
                content = np.frombuffer(piece, np.uint8)
                file = dataclasses.replace(call.file, content=content, position=reply.wanted, is_last=is_last)
                sent = dataclasses.replace(sent, file=file)
            elif reply.status == "busy":
                await self._wait_until_idle(worker)
            elif reply.status == "draining":
                self._drop(worker)
                raise NotDelivered("It is draining.")
            else:
                worker.busy = False
                return reply

    async def _step_or_stop(self, worker: LiveWorker, call: StepCall) -> StepReply:
        """If the caller is cancelled, the worker is told to stop too."""
        try:
            return await self.call(worker, "step", call)
        except asyncio.CancelledError:
            # Being cancelled a second time must not keep the worker from hearing of it.
            await asyncio.shield(self._stop(worker, call))
            raise

    async def _stop(self, worker: LiveWorker, call: StepCall) -> None:
        with contextlib.suppress(OSError, NotDelivered):
            await asyncio.wait_for(self.call(worker, "stop", call.id), _CALL_SECONDS)

    async def _wait_until_idle(self, worker: LiveWorker) -> None:
        try:
            await self.call(worker, "wait_until_idle")
        except OSError as error:
            raise NotDelivered(repr(error)) from error


class QuickSteps:
    """Sends a worker many quick steps in one call, which costs far more than such a step. Use it on the event loop."""

    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._batches: dict[str | None, Batches[StepCall, Answer | None]] = {}
        self._was_quick: Cache[tuple[str | None, str], bool] = Cache(_STEPS_REMEMBERED)

    def note(self, device: str | None, call: StepCall, reply: StepReply) -> None:
        self._was_quick.put((device, call.key), reply.quick)

    async def attempt(self, device: str | None, call: StepCall) -> Answer | None:
        """Returns None if the step must take the slow path."""
        if not self._was_quick.get((device, call.key)):
            return None
        if device not in self._batches:
            self._batches[device] = Batches(partial(self._send, device), _LARGEST_BATCH)
        return await self._batches[device].add(call.without_graph())

    async def _send(self, device: str | None, calls: Sequence[StepCall]) -> Sequence[Answer | None]:
        async with self._pool.lease(device) as worker:
            try:
                replies = await self._pool.call(worker, "quick_steps", calls)
            except (NotDelivered, OSError):
                return [None] * len(calls)
        return [(worker.identity, reply) if reply and reply.status == "done" else None for reply in replies]

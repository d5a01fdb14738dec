"""The server's side of the cluster: who is there, whose turn it is, and calls to them."""

import asyncio
import contextlib
import dataclasses
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from distributed.comm.core import Comm
from distributed.core import ConnectionPool, send_recv

from app import __version__
from app.cluster.tls import Credentials
from app.cluster.wire import packed, unpacked
from app.errors import WorkerLost
from app.worker.messages import Identity, StepCall, StepReply

log = logging.getLogger(__name__)

SILENCE_SECONDS = 8
# A nanny needs a few seconds to replace a dead worker.
REPLACEMENT_SECONDS = 20
_CALL_SECONDS = 3


class Unreached(Exception):
    """The worker was gone before it got the step, so the step is not to blame."""


@dataclass(eq=False)
class Member:
    address: str
    identity: Identity
    leased: bool = False
    # As of its last heartbeat, on behalf of any replica.
    busy: bool = False
    # A quarantined worker computes nothing on behalf of others.
    withheld: bool = False
    comms: set[Comm] = field(default_factory=set)

    def serves(self, device: str | None) -> bool:
        """None stands for a device without a worker."""
        return self.identity.shared and not self.withheld if device is None else self.identity.name == device


class Cluster:
    """Use it on one event loop only. `members` and `loads` may be read from any thread."""

    def __init__(self, scheduler: str, credentials: Credentials) -> None:
        self.scheduler = scheduler
        self._pool = ConnectionPool(connection_args=credentials.security().get_connection_args("client"), timeout=2)
        self.members: dict[str, Member] = {}
        # The names that the scheduler hears from, admitted here or not.
        self.heard: frozenset[str] = frozenset()
        self._waiting: list[tuple[str | None, asyncio.Future[Member]]] = []
        self._joining: dict[str, asyncio.Task[None]] = {}
        self._beats: dict[str, tuple[float, float]] = {}
        self._answered_at = time.monotonic()
        # False until the scheduler has answered, or has been silent for so long that no worker can be live.
        self.is_informed = False

    async def start(self) -> None:
        await self._pool.start()

    async def close(self) -> None:
        for task in self._joining.values():
            task.cancel()
        await self._pool.close()

    def loads(self) -> dict[str, int]:
        """Each device with a live worker, and the steps running or waiting there."""
        waiting = Counter(device for device, _ in list(self._waiting))
        return {x.identity.name: (x.leased or x.busy) + waiting[x.identity.name] for x in self.members.values()}

    async def refresh(self, admit: Callable[[Member], Awaitable[None]]) -> None:
        """Follows the scheduler's list of workers. `admit` registers a newcomer before it gets any work."""
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                workers = (await self._pool(self.scheduler).identity(n_workers=-1))["workers"]
        except (OSError, TimeoutError):
            if time.monotonic() - self._answered_at < SILENCE_SECONDS:
                return
            workers = {}
        else:
            self._answered_at = time.monotonic()
        self.is_informed = True
        alive = self._alive(workers)
        self.heard = frozenset(info["muster"]["name"] for info in alive.values())
        for member in list(self.members.values()):
            if member.address in alive:
                member.busy = bool(alive[member.address]["metrics"].get("muster_busy"))
            else:
                self._drop(member)
        taken = {member.identity.name for member in self.members.values()}
        for address, info in alive.items():
            name = info["muster"]["name"]
            if name not in taken and name not in self._joining and info["muster"]["version"] == __version__:
                self._joining[name] = asyncio.create_task(
                    self._join(Member(address, Identity(**info["muster"])), admit)
                )

    def _alive(self, workers: dict[str, Any]) -> dict[str, Any]:
        """A heartbeat's age is judged by our own clock: by when its stamp last changed."""
        now, beats = time.monotonic(), {}
        for address, info in workers.items():
            stamp, since = self._beats.get(address, (None, now))
            beats[address] = info["last_seen"], since if stamp == info["last_seen"] else now
        self._beats = beats
        return {at: info for at, info in workers.items() if "muster" in info and now - beats[at][1] < SILENCE_SECONDS}

    async def _join(self, member: Member, admit: Callable[[Member], Awaitable[None]]) -> None:
        try:
            if not await asyncio.wait_for(self.call(member, "ping"), _CALL_SECONDS):
                return  # It is draining.
            await admit(member)
            self.members = {**self.members, member.address: member}
            self._hand_out()
        except Exception as error:
            log.warning("Worker %s at %s cannot join yet: %r", member.identity.name, member.address, error)
            await asyncio.sleep(1)
        finally:
            del self._joining[member.identity.name]

    def _drop(self, member: Member) -> None:
        self.members = {address: other for address, other in self.members.items() if other is not member}
        for comm in list(member.comms):
            comm.abort()
        self._pool.remove(member.address)

    def withhold(self, is_quarantined: Callable[[str], bool]) -> None:
        for member in self.members.values():
            member.withheld = is_quarantined(member.identity.name)
        self._hand_out()

    def has_idle(self, device: str | None) -> bool:
        return any(member.serves(device) and not member.leased for member in self.members.values())

    def is_shared(self, device: str | None) -> bool:
        return device is not None and any(x.serves(device) and x.identity.shared for x in self.members.values())

    def has_worker(self, device: str | None) -> bool:
        return any(member.serves(device) for member in self.members.values())

    @contextlib.asynccontextmanager
    async def lease(self, device: str | None) -> AsyncIterator[Member]:
        """A worker for this device, to ourselves. Callers are served in the order in which they came."""
        turn: asyncio.Future[Member] = asyncio.get_running_loop().create_future()
        self._waiting.append((device, turn))
        try:
            self._hand_out()
            unserved_seconds = 0
            while not turn.done():
                await asyncio.wait([turn], timeout=1)
                unserved_seconds = 0 if self.has_worker(device) else unserved_seconds + 1
                if unserved_seconds > REPLACEMENT_SECONDS:
                    raise WorkerLost(f"No worker for {device or 'emulation'} came back within {REPLACEMENT_SECONDS} s.")
            yield turn.result()
        finally:
            if turn.done():
                turn.result().leased = False
                self._hand_out()
            else:
                self._waiting.remove((device, turn))

    def _hand_out(self) -> None:
        idle = sorted((member for member in self.members.values() if not member.leased), key=lambda x: x.busy)
        for device, turn in list(self._waiting) if idle else ():
            if member := next((member for member in idle if member.serves(device)), None):
                idle.remove(member)
                self._waiting.remove((device, turn))
                member.leased = True
                turn.set_result(member)

    async def call(self, member: Member, operation: str, **arguments: Any) -> Any:
        """Raises Unreached if no connection could be made, and OSError if it broke."""
        try:
            comm = await self._pool.connect(member.address)
        except OSError as error:
            self._drop(member)
            raise Unreached(str(error)) from error
        member.comms.add(comm)
        try:
            return await send_recv(comm, op=f"muster_{operation}", **arguments)
        except OSError:
            self._drop(member)
            raise
        finally:
            member.comms.discard(comm)
            self._pool.reuse(member.address, comm)

    async def ping(self, member: Member) -> None:
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                await self.call(member, "ping")
        except (OSError, TimeoutError) as error:
            self._drop(member)
            raise Unreached(repr(error)) from error

    async def step(self, member: Member, call: StepCall) -> StepReply:
        """Sends the graph only if the worker asks for it. Raises OSError if the worker died under the step."""
        sent = dataclasses.replace(call, graph=None, arithmetic=None)
        while True:
            try:
                reply: StepReply = unpacked(await self.call(member, "step", call=packed(sent)))
            except asyncio.CancelledError:
                with contextlib.suppress(OSError, Unreached, TimeoutError):
                    await asyncio.wait_for(self.call(member, "stop", run_id=call.run_id), _CALL_SECONDS)
                raise
            if reply.status == "unprepared":
                sent = call
            elif reply.status == "leaving":
                self._drop(member)
                raise Unreached("It is draining.")
            elif reply.status != "busy":
                member.busy = False
                return reply
            else:
                try:
                    await self.call(member, "wait")
                except OSError as error:
                    raise Unreached(repr(error)) from error

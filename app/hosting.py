"""Takes the measurements that are wanted of a worker which this server started, or of a compiler that it hosts."""

import asyncio
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from app.backends.interface import BackendConfig
from app.base.names import NAME_PATTERN, NAME_RULE, as_name
from app.errors import Conflict, Invalid, MusterError, NotFound
from app.graph.ir import Array
from app.measuring.measurer import Measurer
from app.measuring.registration import registration_of
from app.schemas.agents import LONGEST_WAIT_SECONDS, AgentRegistration, Assignment
from app.schemas.measurements import ErrorCode, Result
from app.schemas.tokens import Role, TokenInfo
from app.services.container import Services
from app.services.measurements.assignments import Assignments
from app.services.measurements.waiting_room import WaitingRoom
from app.settings import Settings
from app.store.database import now
from app.store.files import pieces


class LocalMeasuring:
    """It does what an agent does, with the same `Measurer`, and needs no HTTP and no token."""

    def __init__(self, device: str, measurer: Measurer, assignments: Assignments, waiting_room: WaitingRoom) -> None:
        self._device = device
        self._measurer = measurer
        self._assignments = assignments
        self._waiting_room = waiting_room

    async def take_next(self) -> None:
        if not await self._waiting_room.wait(self._device, LONGEST_WAIT_SECONDS) or self._waiting_room.is_closed:
            return
        assignment = await asyncio.to_thread(self._assignments.next_for, self._device, None)
        if assignment is None:
            self._waiting_room.found_none(self._device)
        else:
            await asyncio.to_thread(self._take, assignment)

    def _take(self, assignment: Assignment) -> None:
        try:
            try:
                result = self._measurer.take(assignment, self)
            except (Conflict, Invalid) as error:
                result = self._on_changed_backend(error)
            if result:
                self._assignments.report(self._device, assignment.id, result)
        except NotFound:
            return  # It was withdrawn.

    def _on_changed_backend(self, error: MusterError) -> Result | None:
        return Result.failure(ErrorCode.RUNTIME_ERROR, error.detail)

    def download(self, assignment: Assignment, digest: str) -> Iterable[bytes]:
        return pieces(self._assignments.file(self._device, assignment.id, digest))

    def kept_inputs(self, assignment: Assignment) -> Mapping[str, Array]:
        return self._assignments.kept_inputs(self._device, assignment.id)

    def still_wanted(self, assignment: Assignment) -> bool:
        if self._waiting_room.is_closed:
            return False
        try:
            self._assignments.taken_up(self._device, assignment.id)
        except MusterError as error:
            return not isinstance(error, NotFound)
        return True


@dataclass(frozen=True)
class CompilerDevice:
    name: str
    measurer: Measurer
    registration: AgentRegistration


def compiler_devices(settings: Settings, prefix: str) -> list[CompilerDevice]:
    """Those of MUSTER_COMPILERS. Each is tried, so that a bad option stops the server as it starts."""
    devices = [_compiler_device(settings, prefix, entry) for entry in settings.compilers.split(";") if entry.strip()]
    names = [device.name for device in devices]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise Invalid(f"Two compilers are named '{repeated}'. Give one of them name=NAME.")
    return devices


def _compiler_device(settings: Settings, prefix: str, entry: str) -> CompilerDevice:
    try:
        backend, *pairs = shlex.split(entry)
        options = dict(pair.split("=", 1) for pair in pairs)
    except ValueError:
        example = "vela:ethos-u55-128 host=board sram-bytes=256KiB"
        raise Invalid(f"A compiler is a back end and KEY=VALUE pairs, as in '{example}'; not '{entry}'.") from None
    name = options.pop("name", as_name(f"{prefix}-{backend}".lower()))
    if not re.fullmatch(NAME_PATTERN, name):
        raise Invalid(f"'{name}' cannot be a device's name. A name has {NAME_RULE}.")
    host = options.pop("host", None)
    measurer = Measurer.of(settings, BackendConfig.of(settings, backend, options))
    registration = registration_of(measurer, host, labels={})
    if "compiler" not in registration.details:
        raise Invalid(
            f"{backend} is no compiler here. Put it in MUSTER_EXTRA_WORKERS, or attach it with `muster agent`."
        )
    return CompilerDevice(name, measurer, registration)


class HostedCompiler(LocalMeasuring):
    """A compiler has no worker to stand for it, so it is on record as an agent."""

    def __init__(self, device: CompilerDevice, services: Services) -> None:
        super().__init__(device.name, device.measurer, services.assignments, services.waiting_room)
        self._registration = device.registration
        self._agents = services.agents
        self._actor = TokenInfo(name=device.name, role=Role.AGENT, devices=device.name, created_at=now())

    def register(self) -> None:
        self._agents.register(self._actor, self._device, self._registration)

    async def show_life(self) -> None:
        self._agents.note_call(self._actor, self._device)

    async def take_next(self) -> None:
        try:
            await super().take_next()
        except NotFound:  # Its device was removed.
            await asyncio.to_thread(self.register)

    def _on_changed_backend(self, error: MusterError) -> Result | None:
        """After an upgrade or an edit of its files, the measurement is handed out again under the new driver."""
        try:
            registration = registration_of(self._measurer, self._registration.host, labels={})
        except MusterError as cause:
            return super()._on_changed_backend(cause)
        self._registration = registration
        self.register()
        return None

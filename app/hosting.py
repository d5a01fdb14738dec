"""Takes the measurements that are wanted of a worker which this server started."""

import asyncio
from collections.abc import Iterable, Mapping

from app.errors import Conflict, Invalid, MusterError, NotFound
from app.graph.ir import Array
from app.measuring.measurer import Measurer
from app.schemas.agents import LONGEST_WAIT_SECONDS, Assignment
from app.schemas.measurements import ErrorCode, Result
from app.services.measurements.assignments import Assignments
from app.services.measurements.waiting_room import WaitingRoom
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
                result = Result.failure(ErrorCode.RUNTIME_ERROR, error.detail)
            if result:
                self._assignments.report(self._device, assignment.id, result)
        except NotFound:
            return  # It was withdrawn.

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

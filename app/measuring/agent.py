"""An agent: it asks the server what is wanted of its device, measures that and reports. It only dials out."""

import contextlib
import logging
import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from app.errors import (
    Conflict,
    DeviceOffline,
    Invalid,
    Malformed,
    MusterError,
    NotFound,
    RateLimited,
    TooLarge,
    Unavailable,
    Unreachable,
)
from app.measuring.http_source import HttpSource
from app.measuring.measurer import Measurer
from app.measuring.registration import registration_of
from app.schemas.agents import LONGEST_WAIT_SECONDS, AgentRegistration, Assignment
from app.schemas.measurements import ErrorCode, Result

log = logging.getLogger(__name__)
T = TypeVar("T")

_LONGEST_PAUSE_SECONDS = 15
# An idle agent looks this often whether its runtime or driver was upgraded under it.
_DRIVER_CHECK_SECONDS = 3600
# With `once`, nobody is there to stop an agent whose server never comes back.
_ONCE_PATIENCE_SECONDS = 60


@dataclass
class Agent:
    source: HttpSource
    measurer: Measurer
    host: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    # Ends when nothing is left to measure.
    once: bool = False
    # A worker takes measurements through an agent too, but its device is registered already.
    registers: bool = True
    on_result: Callable[[Assignment, Result], None] = lambda *_: None
    on_registered: Callable[[AgentRegistration], None] = lambda _: None
    _registration: AgentRegistration | None = None
    _described_at: float = 0

    def run(self) -> None:
        """Rides out outages. A refusal that waiting cannot cure, such as a bad token, is raised."""
        while True:
            try:
                self._work()
                return
            except DeviceOffline as error:
                self._wait_for_device(error)

    def _work(self) -> None:
        self._register_if_changed()
        while True:
            try:
                assignment = self._patiently(self.source.next_assignment, 0 if self.once else LONGEST_WAIT_SECONDS)
            except NotFound:
                self._register_again()
                continue
            if assignment:
                self._take(assignment)
            elif self.once:
                return
            elif self._has_cable or time.monotonic() - self._described_at > _DRIVER_CHECK_SECONDS:
                self._register_if_changed()

    @property
    def _has_cable(self) -> bool:
        """Its device can be unplugged while the agent lives, so it is looked for after each idle wait."""
        return self._registration is not None and "tool" in self._registration.details

    def _wait_for_device(self, cause: DeviceOffline) -> None:
        """Returns once the device is registered again. What it had taken up is then handed out anew."""
        log.warning("%s Waiting for it.", cause.detail)
        self._registration = None
        started = time.monotonic()
        pause = 1.0
        while self._registration is None:
            with contextlib.suppress(NotFound):
                self._patiently(self.source.report_offline)
            if self.once and time.monotonic() - started > _ONCE_PATIENCE_SECONDS:
                raise cause
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            with contextlib.suppress(DeviceOffline):
                self._register_if_changed()

    def run_beside_worker(self) -> None:
        """The worker itself reports a refusal such as a bad token, and ends the process."""
        with contextlib.suppress(MusterError):
            self.run()

    def _register_if_changed(self) -> bool:
        if not self.registers:
            return False
        self._described_at = time.monotonic()
        registration = registration_of(self.measurer, self.host, self.labels)
        if registration == self._registration:
            return False
        self._patiently(self.source.register, registration)
        self._registration = registration
        self.on_registered(registration)
        return True

    def _register_again(self) -> None:
        """The device was removed, or the store was restored from before it."""
        self._registration = None
        if not self._register_if_changed():
            time.sleep(_LONGEST_PAUSE_SECONDS)

    def _take(self, assignment: Assignment) -> None:
        # NotFound and Conflict from the server mean that the measurement was withdrawn.
        with contextlib.suppress(NotFound, Conflict):
            if result := self._measure(assignment):
                self._report(assignment, result)

    def _measure(self, assignment: Assignment) -> Result | None:
        try:
            return self._patiently(self.measurer.take, assignment, self.source)
        except Conflict as error:
            # If the driver has changed, the server hands the measurement out again for the new one.
            return None if self._register_if_changed() else Result.failure(ErrorCode.RUNTIME_ERROR, error.detail)
        except Invalid as error:
            return Result.failure(ErrorCode.RUNTIME_ERROR, f"The back end cannot start. {error.detail}")

    def _report(self, assignment: Assignment, result: Result) -> None:
        try:
            self._patiently(self.source.report, assignment, result)
        except (Invalid, Malformed, TooLarge) as refusal:
            result = Result.failure(ErrorCode.RUNTIME_ERROR, f"The server refused the result. {refusal.detail}")
            self._patiently(self.source.report, assignment, result)
        self.on_result(assignment, result)

    def _patiently(self, call: Callable[..., T], *arguments: object) -> T:
        started = time.monotonic()
        pause = 0.5
        while True:
            try:
                return call(*arguments)
            except MusterError as error:
                out_of_patience = self.once and time.monotonic() - started > _ONCE_PATIENCE_SECONDS
                if not _is_transient(error) or out_of_patience:
                    raise
                log.warning("%s Trying again.", error.detail)
            # At random, so that a fleet of agents does not come back all at once.
            time.sleep(random.uniform(pause / 2, pause))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _is_transient(error: MusterError) -> bool:
    return isinstance(error, Unreachable | Unavailable | RateLimited) or error.code == MusterError.code

"""Every error that Muster reports on purpose. Codes are public: they never change and are never reused."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar, Self


class FaultCode(StrEnum):
    """What is wrong at one place in a document."""

    MISSING = "MISSING"
    UNKNOWN_KEY = "UNKNOWN_KEY"
    INVALID_VALUE = "INVALID_VALUE"
    NOT_POSITIVE = "NOT_POSITIVE"
    NOT_SORTED = "NOT_SORTED"
    DUPLICATE = "DUPLICATE"
    DUPLICATE_TYPE = "DUPLICATE_TYPE"
    UNKNOWN_TYPE = "UNKNOWN_TYPE"
    UNKNOWN_OPERATOR = "UNKNOWN_OPERATOR"
    DANGLING_OPERAND = "DANGLING_OPERAND"
    CYCLE = "CYCLE"
    MISMATCH = "MISMATCH"


@dataclass(frozen=True, slots=True)
class Fault:
    pointer: str
    code: str
    detail: str


def pointer(*path: str | int) -> str:
    """The JSON pointer (RFC 6901) to a place in a document."""
    return "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in path)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing when none is near."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word[:100].lower(), by_lower, n=1)
    return f" Did you mean '{by_lower[nearest[0]]}'?" if nearest else ""


class MusterError(Exception):
    """A fault in Muster itself; see the server's log."""

    code: ClassVar[str] = "INTERNAL"

    def __init__(self, detail: str, faults: Sequence[Fault] = (), **extra: Any) -> None:
        super().__init__(detail)
        self.detail = detail
        self.faults = tuple(faults)
        self.extra = extra


class Malformed(MusterError):
    """The bytes cannot be read at all."""

    code = "MALFORMED"


class Invalid(MusterError):
    """The document was read, and breaks a rule."""

    code = "INVALID"

    @classmethod
    def of(cls, faults: Sequence[Fault]) -> Self:
        more = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
        return cls(faults[0].detail + more, faults)

    @classmethod
    def at(cls, where: str, detail: str, code: FaultCode = FaultCode.INVALID_VALUE) -> Self:
        return cls.of([Fault(where, code, detail)])


class InvalidGraph(Invalid):
    """The graph breaks a rule."""

    code = "INVALID_GRAPH"


class UnknownFormat(Invalid):
    """The file is of no format that Muster reads."""

    code = "UNKNOWN_FORMAT"


class NotRunnable(Invalid):
    """The graph can be stored and placed, but Muster has no kernel for one of its operators."""

    code = "NOT_RUNNABLE"


class NoDevice(MusterError):
    """No plan is feasible. `rejected` has each device's reasons, and `bestUs` the time that missed a deadline."""

    code = "NO_DEVICE"


class Unauthenticated(MusterError):
    """There is no valid token."""

    code = "UNAUTHENTICATED"


class Forbidden(MusterError):
    """This token may not do it."""

    code = "FORBIDDEN"


class NotFound(MusterError):
    """There is no such thing, or the route does not take that method."""

    code = "NOT_FOUND"


class Conflict(MusterError):
    """The name or the idempotency key is taken, or things have changed meanwhile."""

    code = "CONFLICT"


class FileDamaged(MusterError):
    """A stored file is missing, or no longer matches its digest. Trying again does not help."""

    code = "FILE_DAMAGED"


class StaleRevision(MusterError):
    """`If-Match` does not name the current revision."""

    code = "STALE_REVISION"


class TooLarge(MusterError):
    """It is past a limit on bytes, operations or time."""

    code = "TOO_LARGE"


class RateLimited(MusterError):
    """The token is past its requests for the minute."""

    code = "RATE_LIMITED"


class VersionMismatch(Invalid):
    """A worker has another version of Muster or Dask than the server."""

    code = "VERSION_MISMATCH"


class Unavailable(MusterError):
    """Nothing is wrong with the request; try it again later."""

    code = "UNAVAILABLE"


class StoreDamaged(Unavailable):
    """SQLite finds its file damaged."""

    code = "STORE_DAMAGED"


class RunFailed(MusterError):
    """A run failed."""

    code = "RUN_FAILED"


class WorkerLost(RunFailed):
    """The workers died under a run."""

    code = "WORKER_LOST"


class Cancelled(RunFailed):
    """A run was cancelled."""

    code = "CANCELLED"


class DeadlineExceeded(RunFailed):
    """A run did not end in time."""

    code = "DEADLINE_EXCEEDED"


class Unreachable(MusterError):
    """The client got no answer from the server."""

    code = "UNREACHABLE"


class DeviceOffline(MusterError):
    """An agent cannot reach its phone or board."""

    code = "DEVICE_OFFLINE"


class MissingExtra(MusterError):
    """An extra must be installed first."""

    code = "MISSING_EXTRA"


def error_classes(root: type[MusterError] = MusterError) -> dict[str, type[MusterError]]:
    found = {root.code: root}
    for child in root.__subclasses__():
        found |= error_classes(child)
    return found


def error_for(code: str, detail: str, faults: Sequence[Fault] = (), **extra: Any) -> MusterError:
    """Rebuilds an error that crossed a process boundary."""
    return error_classes().get(code, MusterError)(detail, faults, **extra)

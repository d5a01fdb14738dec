"""Takes one assignment from its download to its result."""

import contextlib
import socket
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import psutil

from app.backends.interface import BackendConfig
from app.backends.table import open_for_measuring
from app.base.file_cache import FileCache
from app.base.transfers import ALWAYS_HASHED_BYTES
from app.base.units import size
from app.errors import FileDamaged, Invalid, Malformed, NotRunnable
from app.graph.ir import Array
from app.measuring.description import describe
from app.measuring.downloads import downloaded
from app.measuring.isolation import ChildLost, Limits, run_isolated
from app.measuring.locks import TIMING_THE_CORES, Claim, Locks
from app.measuring.measure import Job, OpenBackend, measure
from app.measuring.opening import wrong_format
from app.measuring.timing import PATIENCE
from app.results.metrics import METRICS, metrics_of
from app.results.standing import Answer, answer_of
from app.schemas.agents import AgentRegistration, AgentWelcome, Assignment, Progress, Task
from app.schemas.measurements import ErrorCode, Result, Scenario
from app.settings import Settings

_HEARTBEAT_SECONDS = 2
_MAX_ATTEMPTS = 3
_BY_CHANCE = ("loadUs", "firstUs", "coldUs", "p90Us", "p99Us")
_LEAST_FREE_BYTES = 4 * 2**20


class WorkSource(Protocol):
    """The server, as one device sees it."""

    def register(self, registration: AgentRegistration) -> AgentWelcome: ...

    def next_assignment(self, wait_seconds: float) -> Assignment | None: ...

    def report_offline(self) -> None:
        """Says that the agent cannot reach its device. Registering again ends that."""

    def report(self, assignment: Assignment, result: Result) -> None: ...

    def download(self, assignment: Assignment, digest: str, start: int) -> Iterable[bytes]: ...

    def kept_inputs(self, assignment: Assignment) -> Mapping[str, Array]: ...

    def still_wanted(self, assignment: Assignment, progress: Progress | None) -> bool:
        """Also tells the server that the device is alive. Returns True if the server cannot be asked."""


@dataclass
class Measurer:
    opener: OpenBackend
    cache: FileCache
    limits: Limits
    config: BackendConfig = field(default_factory=BackendConfig)
    _claims: Sequence[Claim] | None = None
    _registration: AgentRegistration | None = None
    _coolest_c: float | None = None

    @classmethod
    def of(cls, settings: Settings, backend: BackendConfig) -> "Measurer":
        cache = FileCache(settings.downloads_dir, settings.download_cache_bytes)
        return cls(open_for_measuring, cache, Limits(settings.max_run_seconds, settings.max_run_bytes), backend)

    def describe(self, host: str | None = None) -> AgentRegistration:
        """Asks the back end what it is now, which also decides what its measurements must lock."""
        try:
            registration, self._claims = next(
                run_isolated(partial(describe, self.opener, self.config, host), self.limits)
            )
        except ChildLost as lost:
            raise NotRunnable(f"The back end cannot start. {lost.detail}") from None
        self._registration = registration
        return registration

    def take(self, assignment: Assignment, source: WorkSource) -> Result | None:
        """Returns None if the measurement was withdrawn meanwhile. Raises as `measure` and the source do."""
        try:
            result = self._take(assignment, source)
        except OSError as error:
            result = Result.failure(ErrorCode.NOT_DOWNLOADED, f"The agent's machine failed: {error}.")
        # A runtime that cannot write fails in its own ways, none of which says anything of the model.
        if result and result.error and (full := _full_temporary_folder()):
            return Result.failure(
                ErrorCode.NOT_DOWNLOADED, f"{full} Free some space, or set TMPDIR. {result.error.detail}"
            )
        return result

    def _take(self, assignment: Assignment, source: WorkSource) -> Result | None:
        task = assignment.task
        watch = _Watch(assignment, source)
        with watch as withdrawn, contextlib.ExitStack() as kept:
            claims = self._present_claims()
            if refusal := self._refusal_of(task):
                return refusal
            try:
                files = kept.enter_context(downloaded(task, self.cache, partial(source.download, assignment)))
                given = source.kept_inputs(assignment) if task.own_inputs else {}
            except (FileDamaged, Malformed, OSError) as error:
                return Result.failure(ErrorCode.NOT_DOWNLOADED, str(error))
            # The limit is for each step, and a long scenario reports as it goes.
            step_seconds = PATIENCE * task.seconds if task.scenario is Scenario.BURST else task.seconds / 10
            limits = Limits(self.limits.seconds + step_seconds, self.limits.memory_bytes)
            offer = self._registration.variants if self._registration else {}
            job = Job(assignment, files.paths, given, self.config, self._coolest_c, claims, offer)
            with Locks() as locks:
                if any(withdrawn.is_set() for _ in locks.take(job.claims)):
                    return None
                call = partial(measure, self.opener, job)
                result = best_attempt(lambda: _last_result(run_isolated(call, limits, withdrawn), watch), assignment)
            if withdrawn.is_set():
                return None
            if result and (start_c := result.metrics.get("startC")) is not None:
                self._coolest_c = min(start_c, self._coolest_c or start_c)
            if any(self.cache.is_damaged(*file) for file in files.formats.items()):
                detail = "The device's copy of the file changed while it was measured. Measuring again replaces it."
                return Result.failure(ErrorCode.NOT_DOWNLOADED, detail)
            return result

    def _refusal_of(self, task: Task) -> Result | None:
        """What can be told of a large model without downloading it."""
        device = self._registration
        if device is None or task.bytes <= ALWAYS_HASHED_BYTES:
            return None
        if device.formats and task.format not in (*device.formats, "json"):
            return Result.failure(ErrorCode.REFUSED, wrong_format(device.backend, device.formats, task.format))
        # A tool's device may be anywhere, with any memory.
        if "tool" in device.details and device.machine != socket.gethostname():
            return None
        installed = psutil.virtual_memory().total
        limit = min(self.limits.memory_bytes or installed, installed)
        if task.bytes <= limit:
            return None
        remedy = "" if task.bytes > installed else " Raise MUSTER_MAX_RUN_BYTES on the device."
        detail = f"The model has {size(task.bytes)}, and may take {size(limit)} of memory. It was not downloaded."
        return Result.failure(ErrorCode.OUT_OF_MEMORY, detail + remedy)

    def _present_claims(self) -> Sequence[Claim]:
        """Beside a worker nothing has asked the back end yet. One that cannot start says so when it is measured."""
        if self._claims is None:
            with contextlib.suppress(Invalid, NotRunnable):
                self.describe()
        return self._claims or [TIMING_THE_CORES]


def _full_temporary_folder() -> str | None:
    try:
        with tempfile.TemporaryFile(buffering=0) as trial:
            if trial.write(bytes(_LEAST_FREE_BYTES)) == _LEAST_FREE_BYTES:
                return None
    except OSError:
        pass
    return "The agent's temporary folder is full, or cannot be written."


def best_attempt(attempt: Callable[[], Result | None], assignment: Assignment) -> Result | None:
    """A load or a tail can be slow by chance, and waiting does not cure that. A slow one is measured again, afresh."""

    def count_slow(result: Result) -> int:
        metrics, baseline = metrics_of(result), assignment.baseline_metrics
        return sum(
            METRICS[x].is_worse(metrics[x], baseline[x], 0) for x in _BY_CHANCE if x in metrics and x in baseline
        )

    best = attempt()
    for _ in range(_MAX_ATTEMPTS - 1 if assignment.task.scenario is Scenario.BURST else 0):
        if best is None or answer_of(best) is not Answer.RUNS or not count_slow(best):
            break
        again = attempt()
        # A crash or wrong outputs are never measured away.
        if again is None or answer_of(again) is not Answer.RUNS or count_slow(again) < count_slow(best):
            best = again
    return best


class _Watch:
    """Tells the server of the progress. Entering it gives an event that is set once the work is no longer wanted."""

    def __init__(self, assignment: Assignment, source: WorkSource) -> None:
        self.progress: Progress | None = None
        self._assignment = assignment
        self._source = source
        self._withdrawn = threading.Event()
        self._finished = threading.Event()

    def __enter__(self) -> threading.Event:
        threading.Thread(target=self._keep_asking, daemon=True).start()
        return self._withdrawn

    def __exit__(self, *_: object) -> None:
        self._finished.set()

    def _keep_asking(self) -> None:
        while not self._finished.wait(_HEARTBEAT_SECONDS):
            if not self._source.still_wanted(self._assignment, self.progress):
                self._withdrawn.set()
                return


def _last_result(steps: Iterable[Result | Progress], watch: _Watch) -> Result | None:
    """If the child is lost after it gave a partial result, that result stands."""
    last = None
    try:
        for step in steps:
            if isinstance(step, Progress):
                watch.progress = step
            else:
                last = step
    except ChildLost as lost:
        return last or Result.failure(lost.reason, lost.detail)
    return last

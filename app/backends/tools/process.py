"""Runs a benchmark tool on this machine, without a shell, and makes a result of what it printed."""

import contextlib
import mmap
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from app.base.text import decode
from app.errors import Invalid, RunFailed, TooLarge
from app.fleet.device import DeviceType
from app.formats.tflite_signatures import signatures_of
from app.importers.detect import MAX_REPORT_BYTES, read_report
from app.importers.evidence import result_on
from app.importers.json_metrics import printed_metrics, result_of_metrics
from app.importers.report import ModelRun, ReportedDevice
from app.schemas.agents import Task
from app.schemas.measurements import ErrorCode, Result

_WATCH_SECONDS = 0.1
_TAIL_LENGTH = 1500


@dataclass(frozen=True)
class Ended:
    # None if it was stopped at the limit on its time or its output.
    status: int | None
    # Both streams, in the order of writing.
    output: str
    timed_out: bool = False

    @property
    def last_line(self) -> str:
        return self.output.strip().rpartition("\n")[2][-300:]

    @property
    def last_words(self) -> str:
        """As one line. A client's message often has several, with the cause in the first."""
        lines = [line.strip() for line in self.output.splitlines() if line.strip()]
        return " ".join(line[:300] for line in lines[-5:])


def run(arguments: Sequence[str], seconds: float, stdin: int | IO[bytes] = subprocess.DEVNULL) -> Ended:
    """The program stays in our process group, so it ends with that. A PIPE as `stdin` stays open and empty."""
    deadline = time.monotonic() + seconds
    status, output = capture(arguments, seconds, MAX_REPORT_BYTES, stdin)
    return Ended(status, decode(output), timed_out=status is None and time.monotonic() >= deadline)


def capture(
    arguments: Sequence[str], seconds: float, max_bytes: int, stdin: int | IO[bytes] = subprocess.DEVNULL
) -> tuple[int | None, bytes]:
    """Returns the status, or None if a limit stopped the program, and what it wrote."""
    deadline = time.monotonic() + seconds
    # Not a pipe, which a process that it leaves behind would hold open.
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(arguments, stdin=stdin, stdout=output, stderr=output) as process,
    ):
        status = None
        while status is None and time.monotonic() < deadline and os.fstat(output.fileno()).st_size <= max_bytes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(_WATCH_SECONDS)
        process.kill()
        return status, _start_of(output.fileno(), max_bytes)


def _start_of(descriptor: int, max_bytes: int) -> bytes:
    """Leaves alone the file's position, which a process that is still writing shares. Windows has no `pread`."""
    length = min(os.fstat(descriptor).st_size, max_bytes)
    if not length:
        return b""
    with mmap.mmap(descriptor, length, access=mmap.ACCESS_READ) as content:
        return content[:]


@dataclass(frozen=True)
class ToolOutput:
    ended: Ended
    path: Path
    task: Task
    # Takes secrets out of a text.
    censor: Callable[[str], str] = str

    def result(self, device_type: str) -> Result:
        timed = self._timed_devices()
        if not timed and self.ended.status == 0 and (printed := printed_metrics(self.ended.output)):
            return self._of_metrics(printed)
        run = timed[0].run if len(timed) == 1 else None
        if failure := self._failure(run, len(timed)):
            return failure
        assert run
        try:
            result = result_on(timed[0], DeviceType(device_type))
        except Invalid as error:
            return self._failed(ErrorCode.RUNTIME_ERROR, error.detail)
        if result.error:
            return result
        if run.ignored_flags:
            result = result.with_note(self.censor(f"The program does not know {', '.join(run.ignored_flags)}."))
        return self._with_what_was_left_out(result)

    def _of_metrics(self, printed: Mapping[str, Any]) -> Result:
        try:
            result = result_of_metrics(printed)
        except Invalid as error:
            return self._failed(ErrorCode.RUNTIME_ERROR, self.censor(error.detail))
        if result.error:
            return Result.failure(ErrorCode.REFUSED, self.censor(result.error.detail))
        details = {key: self.censor(text) for key, text in result.details.items()}
        return self._with_what_was_left_out(result.model_copy(update={"details": details}))

    def _with_what_was_left_out(self, result: Result) -> Result:
        if self.task.own_inputs:
            result = result.with_note("The tool was timed on its own inputs, not on those kept with the model.")
        if self.task.agreement or self.task.data_set:
            result = result.with_note("The data set was not run: a benchmark tool cannot run one.")
        return result

    def _timed_devices(self) -> list[ReportedDevice]:
        try:
            return [device for device in read_report(self.ended.output.encode()).devices if device.run]
        except (Invalid, TooLarge):
            return []

    def _failure(self, run: ModelRun | None, runs: int) -> Result | None:
        status = self.ended.status
        if self.ended.timed_out:
            return self._failed(ErrorCode.TIMED_OUT, "It ran out of time. Raise MUSTER_MAX_RUN_SECONDS for the agent.")
        if status is None:
            return self._failed(ErrorCode.RUNTIME_ERROR, "It printed more than a report may hold.")
        if run and run.result.error:
            return self._failed(ErrorCode(run.result.error.code), run.result.error.detail)
        if status < 0:
            return self._failed(ErrorCode.CRASHED, f"It ended with signal {-status}.")
        if status > 0:
            return self._failed(ErrorCode.RUNTIME_ERROR, f"It ended with status {status}.")
        if runs > 1:
            return self._failed(ErrorCode.RUNTIME_ERROR, f"It printed {runs} benchmarks. Let it run only one.")
        if run is None or run.result.latency is None:
            return self._failed(ErrorCode.RUNTIME_ERROR, "It printed no time that Muster can read.")
        if other := self._other_case(run):
            return self._failed(ErrorCode.RUNTIME_ERROR, other)
        return None

    def _other_case(self, run: ModelRun) -> str | None:
        wanted = {x.name: x.shape for x in self.task.inputs}
        if run.shapes not in (None, list(wanted.values())):
            return f"It ran the shapes {run.shapes}, not {list(wanted.values())}."
        if any(wanted.get(name, shape) != shape for name, shape in run.named_shapes.items()):
            return f"It ran the shapes {run.named_shapes}, not {wanted}."
        if (run.batch or 1) > 1 and not any(run.batch in shape for shape in wanted.values()):
            return f"It ran a batch of {run.batch}, not {wanted}."
        if self.task.is_resized and "--input_layer_shape" in run.ignored_flags:
            return "This build takes no shapes, and ran the file's own. Use TFLite's benchmark_model."
        if self.task.rate and "--run_frequency" in run.ignored_flags:
            return "This build cannot keep to a rate. Use a newer benchmark_model."
        if run.signature and (signature := first_signature(self.path, self.task)) not in (None, run.signature):
            return f"It ran the signature '{run.signature}', not '{signature}'."
        return None

    def _failed(self, code: ErrorCode, cause: str) -> Result:
        # Cutting first could leave half of a secret, which would no longer be recognised.
        tail = self.censor(self.ended.output).strip()[-_TAIL_LENGTH:]
        cause = self.censor(cause)[:400] if code is ErrorCode.REFUSED else cause[:400]
        return Result.failure(code, f"{cause}\nIts output ends:\n{tail}" if tail else cause)


def first_signature(path: Path, task: Task) -> str | None:
    """The one to measure, where a tool could take another."""
    if task.format != "tflite":
        return None
    with path.open("rb") as file, contextlib.suppress(Invalid):
        signatures = signatures_of(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
        return next((x.key for x in signatures if x.subgraph == 0), None) if len(signatures) > 1 else None
    return None


def require_usual_shapes(task: Task, advice: str) -> None:
    """Refuses other shapes than the file's own, for a tool that cannot be told them."""
    if task.is_resized:
        raise RunFailed(f"The model is wanted at other shapes than its file's. {advice}")

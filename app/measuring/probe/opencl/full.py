"""The whole OpenCL probe, and the document that it makes."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from app.backends.interface import MAX_TEXT_LENGTH, SensorOptions
from app.backends.opencl.backend import OpenClBackend
from app.capability.document import Capabilities, FloatingPoint, OperandPerformance, Source, Sources, Transfer
from app.capability.merge import merged
from app.errors import MusterError, RunFailed, WorkerLost
from app.graph.types import OperandType, Precision
from app.importers import clinfo
from app.measuring.probe.description import description_of
from app.measuring.probe.energy import AUTOMATIC, energy_per_time
from app.measuring.probe.full import MAX_ROUNDS, MIN_ROUNDS, Progress
from app.measuring.probe.opencl import timing
from app.measuring.probe.opencl.experiments import Driver, FloatFindings, float_findings
from app.measuring.probe.opencl.timing import TypicalWork
from app.measuring.probe.performance import MEASURED_TYPES, median_and_spread, performance_of
from app.measuring.probe.sandbox import Sandbox

_TRANSFER_BYTES = (4, 2**12, 2**16, 2**19, 2**22, 2**24)
# A call may compile several kernels, which a small board does slowly.
_CALL_SECONDS = 90


@dataclass
class _Samples:
    work_us: dict[TypicalWork, list[float]] = field(default_factory=lambda: defaultdict(list))
    launch_us: list[float] = field(default_factory=list)
    transfer_us: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))
    # Why each of these has no time.
    failures: dict[TypicalWork, str] = field(default_factory=dict)


def probe(
    open_backend: Callable[[], OpenClBackend],
    seconds: float = 45,
    progress: Progress = lambda *_: None,
    kinds: Sequence[OperandType] = MEASURED_TYPES,
    call_seconds: float = _CALL_SECONDS,
    sensors: SensorOptions = AUTOMATIC,
) -> Capabilities:
    """`open_backend` must pickle. A slow device takes longer than `seconds`, as it still gets three rounds."""
    start = time.monotonic()

    def share_done() -> float:
        return min((time.monotonic() - start) / seconds, 1)

    with Sandbox(open_backend, call_seconds) as sandbox:
        driver = Driver(sandbox, lambda stage: progress(stage, share_done()))
        declared = driver.call("Opening the device", _declared)
        declared_floats = declared.floating_point or FloatingPoint()
        floats = [float_findings(driver, precision, declared_floats.of(precision)) for precision in Precision]
        works = _works(driver.call("Choosing the types", _kinds_with_kernels, kinds), floats)
        samples = _Samples()
        for rounds_done in range(MAX_ROUNDS):
            if rounds_done >= MIN_ROUNDS and share_done() >= 1:
                break
            _time_one_round(driver, works, samples)
        steady = max(samples.work_us, key=lambda work: work == TypicalWork(OperandType.TENSOR_FLOAT32))
        power = energy_per_time(sandbox, sensors, partial(_repeatable, steady))
    details = {**(declared.details or {}), **_findings_in_words(floats, samples.failures)}
    return declared.model_copy(
        update={"floating_point": _floating_point(floats), "details": details, **_speeds(works, samples, *power)}
    )


def _repeatable(work: TypicalWork, backend: OpenClBackend) -> Callable[[], object]:
    return partial(timing.work_us, backend, work)


def _declared(backend: OpenClBackend) -> Capabilities:
    report = clinfo.read_json(backend.declaration())
    assert report is not None
    return merged(description_of(backend), report.devices[0].stated)


def _kinds_with_kernels(backend: OpenClBackend, kinds: Sequence[OperandType]) -> list[OperandType]:
    return [kind for kind in kinds if backend.has_kernels_for(kind)]


def _works(kinds: Sequence[OperandType], floats: Iterable[FloatFindings]) -> list[TypicalWork]:
    absent = {findings.precision for findings in floats if not findings.found.supported}
    strict = [TypicalWork(kind) for kind in kinds if kind.precision not in absent]
    relaxed = [
        TypicalWork(kind, relaxed_math=True, in_half=Precision.HALF not in absent)
        for kind in kinds
        if kind.precision is Precision.SINGLE
    ]
    return strict + relaxed


def _time_one_round(driver: Driver, works: Sequence[TypicalWork], samples: _Samples) -> None:
    """Everything runs once a round, so that each spread covers changes in the device's load and clock."""
    for work in works:
        if work not in samples.failures:
            try:
                us = driver.call(f"Timing {work}", timing.work_us, work)
            except WorkerLost:
                raise
            except MusterError as error:
                samples.failures[work] = error.detail
            else:
                samples.work_us[work].append(us)
    if len(samples.failures) == len(works):
        raise RunFailed(f"The OpenCL device ran none of the probe's kernels. {next(iter(samples.failures.values()))}")
    samples.launch_us.append(driver.call("Timing a launch", timing.launch_us))
    for nbytes in _TRANSFER_BYTES:
        samples.transfer_us[nbytes].append(driver.call("Timing transfers", timing.transfer_us, nbytes))


def _speeds(works: Sequence[TypicalWork], samples: _Samples, power: float, power_source: Source) -> dict[str, Any]:
    timed = [work for work in works if work not in samples.failures]
    infos = {work: performance_of(work.kind, samples.work_us[work], power) for work in timed}
    strict = {work.kind: info for work, info in infos.items() if not work.relaxed_math}
    relaxed = {work.kind: info for work, info in infos.items() if work.relaxed_math}
    launch_us, launch_spread = median_and_spread(samples.launch_us)
    transfers = []
    for nbytes, times_us in samples.transfer_us.items():
        us, spread = median_and_spread(times_us)
        transfers.append(Transfer(bytes=nbytes, us=us, spread=spread))
    return {
        "operand_performance": [OperandPerformance(type=kind, info=strict[kind]) for kind in sorted(strict)],
        "relaxed_scalar": relaxed.get(OperandType.FLOAT32),
        "relaxed_tensor": relaxed.get(OperandType.TENSOR_FLOAT32),
        "launch_us": launch_us,
        "launch_spread": launch_spread,
        "transfers": transfers,
        "sources": Sources(performance=Source.MEASURED, transfers=Source.MEASURED, energy=power_source),
    }


def _floating_point(floats: Sequence[FloatFindings]) -> FloatingPoint | None:
    """The declaration fills in only the flags that no experiment can show."""
    found = FloatingPoint(**{x.precision.value: x.found for x in floats})
    declared = {x.precision.value: x.declared.to_json() for x in floats if x.found.supported}
    measured = Capabilities(operand_performance=[], floating_point=found)
    return merged(measured, {"floatingPoint": declared}).floating_point


def _findings_in_words(floats: Sequence[FloatFindings], failures: Mapping[TypicalWork, str]) -> dict[str, str]:
    words = {f"Disagreement on {subject}": seen for x in floats for subject, seen in x.disagreements()}
    words = words or {"Disagreements": "none between the driver's declaration and the experiments"}
    words |= {f"Relaxed math in {x.precision.value}": x.relaxed_changes() for x in floats if x.found.supported}
    words |= {f"No time for {work}": " ".join(why.split())[:MAX_TEXT_LENGTH] for work, why in failures.items()}
    return words

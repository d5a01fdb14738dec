"""One measurement, in the process that holds the runtime."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from app.backends.compiler import Compiler
from app.backends.interface import Backend, BackendConfig, BaseBackend, SensorOptions, Tool
from app.backends.onnx_guard import require_self_contained
from app.backends.table import config_for
from app.capability.document import Source
from app.errors import Conflict, DeviceOffline, Invalid, MusterError, NotRunnable, TooLarge
from app.formats.parts import MAX_ENGINE_BYTES
from app.formats.table import GRAPH_FORMATS
from app.graph.ir import Array
from app.measuring.data_set import run_data_set
from app.measuring.diff.runs import with_diff
from app.measuring.locks import TIMING_THE_CORES, USING_THE_CORES, Claim, Locks
from app.measuring.memory import PeakMemory
from app.measuring.opening import needs_export, open_model, require_format
from app.measuring.reference import references_for, with_accuracy
from app.measuring.scenarios import in_process, through_tools
from app.measuring.sensors.choice import Sensors
from app.measuring.sensors.instruments import Instruments
from app.results.metrics import CELSIUS, METRICS, MICROJOULES, WATTS
from app.results.variants import Offer
from app.schemas.agents import Assignment, ComparedFile, Progress, Task
from app.schemas.measurements import ErrorCode, MeasurementStatus, Result, Scenario

OpenBackend = Callable[[BackendConfig], BaseBackend]


@dataclass(frozen=True)
class Job:
    """All that the measuring process is given."""

    assignment: Assignment
    # By digest.
    paths: Mapping[str, Path]
    # The user's own inputs.
    given: Mapping[str, Array]
    config: BackendConfig
    # The lowest temperature at which a measurement has started on this device.
    coolest_c: float | None
    # What the agent has locked for it.
    claims: Sequence[Claim]
    offer: Offer

    @property
    def task(self) -> Task:
        return self.assignment.task

    @property
    def path(self) -> Path:
        return self.paths[self.task.digest]


def measure(opener: OpenBackend, job: Job) -> Iterator[Result | Progress]:
    """Yields the result as it grows, so that a crash while outputs are compared loses little.

    Raises Conflict if the back end's driver is no longer the one that the assignment is for, and DeviceOffline if
    its device cannot be reached.
    """
    backend = opener(job.config)
    if backend.hardware.driver_version != job.assignment.driver_version:
        raise Conflict(
            f"The driver changed from '{job.assignment.driver_version}' to '{backend.hardware.driver_version}'. "
            "Restart the worker or the agent."
        )
    config = config_for(job.task.variant, job.offer, job.config)
    try:
        backend = opener(config) if config.changes else backend
    except (Invalid, NotRunnable) as error:
        yield _failure(error)
        return
    recipe = backend.recipe(config) if config.changes else []
    with backend.in_effect(config):
        for step in _steps(backend, job):
            yield step.model_copy(update={"recipe": recipe}) if isinstance(step, Result) else step


def _steps(backend: BaseBackend, job: Job) -> Iterator[Result | Progress]:
    match backend:
        case Backend():
            yield from _timed(backend, job)
        case Tool():
            yield from _benchmarked(backend, job)
        case Compiler() if job.task.scenario is not Scenario.BURST:
            yield Result.failure(
                ErrorCode.NOT_OFFERED, f"A compiler runs nothing, so it has no {job.task.scenario} run."
            )
        case Compiler():
            for step in _compiled(backend, job.task, job.paths, job.given):
                yield step.model_copy(update={"source": Source.ESTIMATED}) if isinstance(step, Result) else step


def _ready_instruments(backend: BaseBackend, job: Job) -> Generator[Progress, None, Instruments]:
    options = _needed_sensors(job.config.sensors, job.task)
    instruments = Instruments(Sensors(backend, options))
    yield from instruments.wait_until_cool(job.coolest_c, options.cool_seconds)
    instruments.measure_idle()
    return instruments


def _needed_sensors(options: SensorOptions, task: Task) -> SensorOptions:
    """A meter and a cool start take seconds, which a quick look spends only where they decide."""
    if task.screens_for is None:
        return options
    units = {METRICS[name].unit for name in task.screens_for if name in METRICS}
    if units.isdisjoint([MICROJOULES, WATTS]):
        options = replace(options, meter="none", meter_command="")
    return replace(options, thermometer="none") if task.scenario is Scenario.BURST and CELSIUS not in units else options


def _needs_outputs(task: Task) -> bool:
    """A quick look leaves the comparison to the final, unless it is after accuracy."""
    return task.screens_for is None or not {"top1", "top5"}.isdisjoint(task.screens_for)


def _completed(result: Result, instruments: Instruments, task: Task) -> Result:
    """A start is timed once, so only a burst, which can be repeated, keeps it."""
    if result.error:
        return result
    if task.scenario is not Scenario.BURST:
        result = result.model_copy(update={"load_us": None, "first_us": None})
    return instruments.added_to(result)


def _timed(backend: Backend, job: Job) -> Iterator[Result | Progress]:
    try:
        inputs = job.task.inputs_with(job.given)
        result, outputs = yield from _run(backend, job, inputs)
    except (MusterError, MemoryError) as error:
        yield _with_advice_on_inputs(_failure(error), job)
        return
    yield from _with_outputs_compared(result, backend, job.task, job.paths, inputs, outputs)


def _with_advice_on_inputs(failure: Result, job: Job) -> Result:
    """An int32 or int64 input is usually a rate, a length or an index, and a random one can break the model."""
    random = [f"'{x.name}'" for x in job.task.inputs if x.dtype in ("int32", "int64") and x.name not in job.given]
    if not random or failure.error is None or failure.error.code != ErrorCode.RUNTIME_ERROR:
        return failure
    return failure.with_note(f"It got random values for {', '.join(random)}. If those matter, give real inputs.")


def _benchmarked(tool: Tool, job: Job) -> Iterator[Result | Progress]:
    task, path = job.task, job.path
    try:
        require_format(tool, task.format)
        if task.format == "onnx":
            require_self_contained(path)
        instruments = yield from _ready_instruments(tool, job)
        result = _completed((yield from through_tools.timed(tool, path, task, instruments)), instruments, task)
    except DeviceOffline:
        raise
    except MusterError as error:
        result = _failure(error)
    if task.has_text and not result.error and "perplexity" in (task.screens_for or ["perplexity"]):
        yield from _with_perplexity(result, tool, job)
        return
    # A language model has no outputs to compare.
    if result.error or task.is_screening or task.lengths:
        yield result
        return
    yield result.with_note("The outputs were not compared: the run that writes them did not finish.")
    try:
        inputs = task.inputs_with(job.given)
        outputs = tool.outputs(path, task, inputs)
    except (MusterError, MemoryError, OSError) as error:  # Even if the device is lost now, its time stands.
        yield result.with_note(f"The outputs were not compared. {error}")
        return
    yield result.with_note("The outputs were not compared: the reference did not finish.")
    result = result.model_copy(update={"details": {**result.details, "precision": str(tool.precision)}})
    with Locks() as locks:
        # The reference computes here, where another agent may be timing the cores.
        for _ in locks.take([] if TIMING_THE_CORES in job.claims else [USING_THE_CORES]):
            yield Progress(1, 1)
        yield with_accuracy(result, None, task, path, inputs, outputs)


def _with_perplexity(result: Result, tool: Tool, job: Job) -> Iterator[Result]:
    assert job.task.data_set
    yield result.with_note("The run over the text crashed, or ran out of time or memory.")
    try:
        with np.load(job.paths[job.task.data_set.data_digest]) as arrays:
            (text,) = arrays.values()
        perplexity = tool.perplexity(job.path, job.task, text.tobytes())
    except (MusterError, OSError) as error:  # Even if the device is lost now, its time stands.
        yield result.with_note(f"It has no perplexity. {error}")
        return
    yield result.model_copy(update={"metrics": {**result.metrics, "perplexity": perplexity}})


def _compiled(
    compiler: Compiler, task: Task, paths: Mapping[str, Path], given: Mapping[str, Array]
) -> Iterator[Result | Progress]:
    try:
        require_format(compiler, task.format)
        inputs = task.inputs_with(given)
        compilation = compiler.compile(paths[task.digest], inputs, task.max_bytes)
    except (MusterError, MemoryError) as error:
        yield _failure(error)
        return
    result = compilation.result
    if compilation.simulate is None or compiler.simulator is None or not _needs_outputs(task):
        yield result
        return
    yield result.with_note("The outputs were not compared: the simulator did not finish.")
    try:
        outputs = compilation.simulate()
    except (MusterError, MemoryError) as error:
        yield result.with_note(f"The outputs were not compared: the simulator failed. {error}")
        return
    yield from _with_outputs_compared(result, compiler.simulator, task, paths, inputs, outputs)


def _with_outputs_compared(
    result: Result,
    backend: Backend,
    task: Task,
    paths: Mapping[str, Path],
    inputs: Sequence[Array],
    outputs: Sequence[Array],
) -> Iterator[Result | Progress]:
    if not _needs_outputs(task):
        yield result
        return
    yield result.with_note("The outputs were not compared: the reference did not finish.")
    result = with_accuracy(result, backend, task, paths[task.digest], inputs, outputs)
    if task.data_set is None:
        yield result
        return
    yield result.with_note("The run over the data set crashed, or ran out of time or memory.")
    other = task.agreement.stored if task.agreement else None
    try:
        if other and task.data_set.by_layer:
            yield from with_diff(result, (_backend_of(other, backend, task), backend), task.data_set, other, paths)
        else:
            yield from run_data_set(result, backend, task.data_set, other, paths)
    except (MusterError, MemoryError) as error:
        yield result.with_note(f"The run over the data set failed. {error}")


def _backend_of(other: ComparedFile, backend: Backend, task: Task) -> Backend:
    """A file is compared with itself to see where the device departs from its reference."""
    references = references_for(backend, task) if other.digest == task.digest else []
    return references[0]() if references else backend


def _run(backend: Backend, job: Job, inputs: Sequence[Array]) -> Generator[Progress, None, tuple[Result, list[Array]]]:
    """Returns the figures and the first inference's outputs. Later ones differ for a model that has state."""
    task = job.task
    instruments = yield from _ready_instruments(backend, job)
    memory = PeakMemory()
    start = time.perf_counter()
    model = open_model(backend, job.path, task.format)
    model.bind(inputs)
    loaded = time.perf_counter()
    model.invoke()
    first_ended = time.perf_counter()
    outputs = model.outputs()
    # The samples of a quick model take megabytes themselves, so the peak is read before they are taken.
    model.invoke()
    peak_bytes = memory.added_bytes()
    timed = yield from in_process.timed(model.invoke, job.assignment, instruments)

    skips_profile = _is_too_large_to_profile(backend, task)
    details = dict(model.details())
    if backend.hardware.is_software:
        details["software"] = "true"
    result = Result(
        status=MeasurementStatus.SUCCEEDED,
        latency=timed.latency,
        metrics=timed.metrics,
        curve=timed.curve,
        load_us=round((loaded - start) * 1e6, 1),
        first_us=round((first_ended - loaded) * 1e6, 1),
        peak_bytes=peak_bytes,
        operations=model.operations() if _needs_operations(backend, task) and not skips_profile else [],
        details=details,
        notes=["The runtime was given Muster's export of the graph."] if needs_export(backend, task.format) else [],
    )
    if skips_profile:
        result = result.with_note("Its operations were not timed: that would hold so large a model twice.")
    if backend.hardware.type != "CPU" and result.accelerated_count == 0:
        raise NotRunnable(f"{backend.name} took none of the model's operations, so any time would be the CPU's.")
    return _completed(result, instruments, task), outputs


def _needs_operations(backend: Backend, task: Task) -> bool:
    """Profiling loads the model again. On an accelerator, only that tells whether a time is the CPU's."""
    return task.screens_for is None or "fallbacks" in task.screens_for or backend.hardware.type != "CPU"


def _is_too_large_to_profile(backend: Backend, task: Task) -> bool:
    is_reloaded = backend.is_runtime and task.format in GRAPH_FORMATS
    return is_reloaded and backend.hardware.type == "CPU" and task.bytes > MAX_ENGINE_BYTES


def _failure(error: MusterError | MemoryError) -> Result:
    if isinstance(error, MemoryError | TooLarge):
        return Result.failure(ErrorCode.OUT_OF_MEMORY, str(error) or "The runtime ran out of memory.")
    return Result.failure(
        ErrorCode.REFUSED if isinstance(error, NotRunnable) else ErrorCode.RUNTIME_ERROR, error.detail
    )

"""The whole probe: support, performance, timings and floating-point behaviour."""

import contextlib
import math
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np

from app.backends.interface import Backend, SensorOptions
from app.capability.document import Capabilities, PerformanceInfo, Source, Sources, Timing, Transfer
from app.capability.rules import Rule
from app.errors import MusterError, RunFailed
from app.graph.ir import Graph
from app.graph.types import OperandType
from app.graph.work import Work, work_of
from app.measuring.probe import support
from app.measuring.probe.energy import AUTOMATIC, energy_per_time
from app.measuring.probe.files import FILE_TYPES, FileTimer
from app.measuring.probe.graphs import is_timed
from app.measuring.probe.networks import NETWORKS, SMALL_NETWORKS, passthrough
from app.measuring.probe.performance import (
    MEASURED_TYPES,
    GraphTimer,
    document_of,
    median_and_spread,
    performance_of,
    typical_timer,
)
from app.measuring.probe.sandbox import Sandbox

# Told what is being measured, and the share of the whole that is done.
Progress = Callable[[str, float], None]

MIN_ROUNDS = 3
MAX_ROUNDS = 25
# A runtime that takes only files is judged by benchmarks of the user's models, so its probe is kept short.
_MAX_FILE_ROUNDS = 8
_TRANSFER_ELEMENTS = (1, 2**10, 2**14, 2**17, 2**20)
_COPIES = 8
# Between two steps a worker waits, and other code fills the caches. A step is then slower than in a tight loop, so
# the probe does the same.
_PAUSE_SECONDS = 0.005
_CACHE_BYTES = 2**24

# A timing task is a function and its argument.
_Task = tuple[Any, Any]
_Samples = Mapping[_Task, list[Any]]

# These are filled in the sandbox's process, where the tasks run.
_type_timers: dict[tuple[OperandType, int], GraphTimer | FileTimer] = {}
_copy_in_turn: Counter[OperandType] = Counter()
# Two sizes this close, as a distance in the logarithms of flops and bytes, say the same about a series.
_CLOSE = 0.8
# Convolutions take most of most models' time.
_CLOSE_FOR_CONV = 0.3
# Fewer rows cannot be fitted to arithmetic and bytes.
_LEAST_ROWS = 3

_Series = tuple[str, OperandType, str | None]


@cache
def _timer(backend: Backend, make: Callable[..., Graph], *arguments: int) -> GraphTimer:
    return GraphTimer(backend, make(*arguments))


def _time_operations(backend: Backend, number: int) -> dict[str, float]:
    """The mean of a cold run and a warm one: between two runs, a real model's data partly leaves the caches."""
    timer = _timer(backend, NETWORKS[number])
    cold_us: dict[str, float] = {}
    warm_us: dict[str, float] = {}
    timer.run_us(cold_us)
    timer.run_us(warm_us)
    return {name: (cold_us.get(name, us) + us) / 2 for name, us in warm_us.items()}


def _time_type(backend: Backend, kind: OperandType) -> float:
    """Buffer addresses can halve or double a time, so copies of the graph take turns and the spread shows that."""
    _copy_in_turn[kind] += 1
    key = kind, _copy_in_turn[kind] % _COPIES
    if key not in _type_timers:
        _type_timers[key] = typical_timer(backend, kind)
    return min(_type_timers[key].run_us() for _ in range(3))


def _time_passthrough(backend: Backend, elements: int) -> float:
    return _paused_run_us(_timer(backend, passthrough, elements))


def _time_pause(backend: Backend, number: int) -> float:
    """What a small network takes after a pause, beyond its time in a tight loop."""
    timer = _timer(backend, SMALL_NETWORKS[number])
    return _paused_run_us(timer) - min(timer.run_us() for _ in range(3))


def _paused_run_us(timer: GraphTimer) -> float:
    timer.run_us()
    time.sleep(_PAUSE_SECONDS)
    np.ones(_CACHE_BYTES, np.uint8)
    return timer.run_us()


def _float32_work(backend: Backend) -> Callable[[], object]:
    return typical_timer(backend, OperandType.TENSOR_FLOAT32).run_us


def probe(
    open_backend: Callable[[], Backend],
    seconds: float = 45,
    progress: Progress = lambda *_: None,
    sensors: SensorOptions = AUTOMATIC,
) -> Capabilities:
    """`open_backend` must pickle. A slow machine takes longer than `seconds`, as it still gets three rounds."""
    start = time.monotonic()

    def report_stage(stage: str) -> float:
        done = min((time.monotonic() - start) / seconds, 1)
        progress(stage, done)
        return done

    with Sandbox(open_backend) as sandbox:
        if not sandbox.call(attrgetter("takes_graphs")):
            return _probe_with_files(sandbox, report_stage, sensors)
        rules = _operators(sandbox, report_stage)
        tasks: list[_Task] = [(_time_type, kind) for kind in MEASURED_TYPES]
        tasks += [(_time_operations, number) for number in range(len(NETWORKS))]
        tasks += [(_time_pause, number) for number in range(len(SMALL_NETWORKS))]
        tasks += [(_time_passthrough, elements) for elements in _TRANSFER_ELEMENTS]
        samples = _samples(sandbox, tasks, MAX_ROUNDS, report_stage)
        if not any(task is _time_type for task, _ in samples):
            raise RunFailed("The back end ran none of the probe's graphs.")
        power, power_source = energy_per_time(sandbox, sensors, _float32_work)
        report_stage("Floating-point behaviour")
        document = sandbox.call(document_of, _performance(samples, power))
    sources = dict.fromkeys(Sources.model_fields, Source.MEASURED) | {"energy": power_source}
    measured = {"operations": rules, "timings": _timings(samples), "sources": Sources(**sources)}
    return document.model_copy(update=measured | _launch_and_transfers(samples))


def _probe_with_files(sandbox: Sandbox, report_stage: Callable[[str], float], sensors: SensorOptions) -> Capabilities:
    """Probes a runtime that takes only files. It runs no graph, so operators and timings are left out.

    An accelerator may take none of the probe's files, and yet take those that were compiled for it.
    """
    samples = _samples(sandbox, [(_time_type, kind) for kind in FILE_TYPES], _MAX_FILE_ROUNDS, report_stage)
    power, power_source = energy_per_time(sandbox, sensors, _float32_work)
    report_stage("Floating-point behaviour")
    document = sandbox.call(document_of, _performance(samples, power))
    sources = document.sources and document.sources.model_copy(update={"energy": power_source})
    return document.model_copy(update={"sources": sources})


def _operators(sandbox: Sandbox, report_stage: Callable[[str], float]) -> dict[str, Rule]:
    report_stage("Operators")
    offered = sandbox.call(methodcaller("operators"))
    rules = {op: Rule.model_validate({"kernel": kind}) for op, kind in (offered or {}).items()}
    for op, tests in support.cases().items():
        if offered is None or op in offered:
            report_stage(f"Operators: {op}")
            if (rule := support.rule_from_tests(sandbox, tests)) is not None:
                rules[op] = rule.model_copy(update={"kernel": (offered or {}).get(op)})
    return dict(sorted(rules.items()))


def _samples(sandbox: Sandbox, tasks: list[_Task], rounds: int, report_stage: Callable[[str], float]) -> _Samples:
    """Runs every task once a round, so that each spread covers changes in the machine's load during the probe."""
    samples: dict[_Task, list[Any]] = defaultdict(list)
    for done in range(rounds):
        if report_stage(f"Timings, round {done + 1}") >= 1 and done >= MIN_ROUNDS:
            break
        for function, argument in tasks:
            with contextlib.suppress(MusterError):
                result = sandbox.call(function, argument)
                samples[function, argument].append(result)
        # A task that failed is not tried again.
        tasks = [task for task in tasks if len(samples.get(task, ())) > done]
    return samples


def _performance(samples: _Samples, power: float) -> dict[OperandType, PerformanceInfo]:
    rows = {}
    for kind in MEASURED_TYPES:
        if times_us := samples.get((_time_type, kind)):
            rows[kind] = performance_of(kind, times_us, power)
    return rows


def _timings(samples: _Samples) -> list[Timing]:
    by_work: dict[Work, list[float]] = defaultdict(list)
    for number, make in enumerate(NETWORKS):
        if rounds := samples.get((_time_operations, number)):
            graph = make()
            for operation in filter(is_timed, graph.operations):
                if times_us := [x[operation.name] for x in rounds if operation.name in x]:
                    by_work[work_of(operation, graph)] += times_us
    return _timing_rows(by_work)


def _first_use_us(samples: _Samples, launch_us: float) -> float | None:
    """Returns the extra time after a pause, less the launch, averaged over the routines that the networks use."""
    total_us, routines = 0.0, 0
    for number, make in enumerate(SMALL_NETWORKS):
        if extra_us := samples.get((_time_pause, number)):
            graph = make()
            total_us += statistics.median(extra_us) - launch_us
            routines += len({work_of(operation, graph).routine for operation in graph.operations})
    return round(max(total_us / routines, 0), 1) if routines else None


def _launch_and_transfers(samples: _Samples) -> dict[str, Any]:
    times = {
        n: median_and_spread(times_us) for n in _TRANSFER_ELEMENTS if (times_us := samples.get((_time_passthrough, n)))
    }
    if not times:
        return {}
    launch_us, launch_spread = min(times.values())
    transfers = []
    for elements, (us, spread) in times.items():
        # A difference is as uncertain as the two figures that it came from.
        one_way = (us - launch_us) / 2
        uncertainty_us = (us * spread + launch_us * launch_spread) / 2
        transfers.append(
            Transfer(bytes=4 * elements, us=round(one_way, 2), spread=round(uncertainty_us / max(one_way, 1), 3))
        )
    launch = {"launch_us": launch_us, "launch_spread": launch_spread, "first_use_us": _first_use_us(samples, launch_us)}
    return launch | {"transfers": transfers}


def _timing_rows(times_us: Mapping[Work, Sequence[float]]) -> list[Timing]:
    """Keeps only the sizes that are needed. The choice ignores the times, so two probes have the same rows."""
    rows = []
    for (op, kind, variant), works in sorted(_series(times_us).items(), key=lambda item: str(item[0])):
        kept = _spaced(works)
        is_free = not any(any(times_us[work]) for work in kept)
        for work in kept[-1:] if is_free else kept:
            us, spread = median_and_spread(times_us[work])
            sizes = {"bytes": work.bytes, "flops": work.flops}
            rows.append(Timing(op=op, type=kind, variant=variant, **sizes, us=us, spread=spread))
    return rows


def _series(times_us: Mapping[Work, Sequence[float]]) -> dict[_Series, list[Work]]:
    """A narrow variant with too few sizes joins the broadest one."""
    series: dict[_Series, list[Work]] = defaultdict(list)
    for work in times_us:
        assert work.type is not None
        series[work.op, work.type, work.variant].append(work)
    for (op, kind, variant), works in list(series.items()):
        if variant and "/" in variant and len(_spaced(works)) < _LEAST_ROWS:
            series[op, kind, variant.partition("/")[0]] += series.pop((op, kind, variant))
    return series


def _spaced(works: Sequence[Work]) -> list[Work]:
    """Sorts by size, and drops each size that is close to a larger one."""
    kept: list[Work] = []
    for work in sorted(works, key=lambda work: (work.flops, work.bytes), reverse=True):
        close = _CLOSE_FOR_CONV if work.op == "Conv" else _CLOSE
        if all(math.dist(_place(work), _place(other)) > close for other in kept):
            kept.append(work)
    return kept[::-1]


def _place(work: Work) -> tuple[float, float]:
    return math.log1p(work.flops), math.log1p(work.bytes)

"""The whole probe: support, performance, timings and floating-point behaviour."""

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np

from app.backends.interface import Backend
from app.capability.document import Capabilities, Source, Sources, Timing, Transfer
from app.capability.rules import Rule
from app.errors import MusterError, RunFailed
from app.graph.ir import Graph
from app.graph.types import OperandType
from app.graph.work import Work, work_of
from app.probe import support
from app.probe.networks import NETWORKS, passthrough
from app.probe.performance import (
    MEASURED_TYPES,
    Bench,
    document_of,
    performance_info,
    reference_time_us,
    summary,
    typical_work,
)
from app.probe.sandbox import Sandbox

# Told what is being measured, and the share of the whole that is done.
Progress = Callable[[str, float], None]

REFERENCE_WATTS = 5.0
_MIN_ROUNDS, _MAX_ROUNDS = 3, 25
_TRANSFER_ELEMENTS = (1, 2**10, 2**14, 2**17, 2**20)
_COPIES = 8
_ROWS_PER_SERIES = 32
# A worker launches a step after waiting for it, which is slower than in a tight loop. So the probe waits too.
_PAUSE_SECONDS = 0.02

# These live in the sandbox's process.
_benches: dict[Hashable, Bench] = {}
_turns: Counter[OperandType] = Counter()


def _bench(backend: Backend, key: Hashable, make: Callable[[], Graph]) -> Bench:
    if key not in _benches:
        _benches[key] = Bench(backend, make())
    return _benches[key]


def _time_operations(backend: Backend, number: int) -> dict[str, float]:
    """On a second run: a real model repeats its kernels, so it pays for cold caches far less than a short one does."""
    bench = _bench(backend, ("network", number), NETWORKS[number])
    times_us: dict[str, float] = {}
    bench.us()
    bench.us(times_us)
    return times_us


def _time_type(backend: Backend, kind: OperandType) -> float:
    """Where buffers happen to lie can halve or double a time, so several copies take turns and the spread shows it."""
    _turns[kind] += 1
    bench = _bench(backend, ("type", kind, _turns[kind] % _COPIES), partial(typical_work, kind))
    return min(bench.us() for _ in range(3))


def _time_passthrough(backend: Backend, elements: int) -> float:
    bench = _bench(backend, ("elements", elements), partial(passthrough, elements))
    time.sleep(_PAUSE_SECONDS)
    return bench.us()


def _watts(backend: Backend) -> float | None:
    """Under steady float32 work. The counter covers the whole package or card."""
    before, start = backend.joules(), time.perf_counter()
    while before is not None and time.perf_counter() - start < 1:
        _time_type(backend, OperandType.TENSOR_FLOAT32)
    after = backend.joules()
    return (after - before) / (time.perf_counter() - start) if after and before and after > before else None


def _offered(backend: Backend) -> Mapping[str, str | None] | None:
    return backend.operators()


def probe(
    open_backend: Callable[[], Backend], seconds: float = 45, progress: Progress = lambda *_: None
) -> Capabilities:
    """`open_backend` must pickle. A slow machine takes longer than `seconds`, as it still gets three rounds."""
    start = time.monotonic()

    def report(stage: str) -> float:
        progress(stage, done := min((time.monotonic() - start) / seconds, 1))
        return done

    with Sandbox(open_backend) as sandbox:
        rules = _operators(sandbox, report)
        samples = _samples(sandbox, report)
        if not any(task is _time_type for task, _ in samples):
            raise RunFailed("The back end ran none of the probe's graphs.")
        watts = sandbox.call(_watts)
        rows = {
            kind: performance_info(
                np.divide(found, reference_time_us(typical_work(kind))).tolist(),
                (watts or REFERENCE_WATTS) / REFERENCE_WATTS,
            )
            for kind in MEASURED_TYPES
            if (found := samples.get((_time_type, kind)))
        }
        report("Floating-point behaviour")
        document = sandbox.call(document_of, rows)
    sources = dict.fromkeys(Sources.model_fields, Source.MEASURED) | ({} if watts else {"energy": Source.ESTIMATED})
    found_too = {"operations": rules, "timings": _timings(samples), "sources": Sources(**sources)}
    return document.model_copy(update=found_too | _launch_and_transfers(samples))


def _operators(sandbox: Sandbox, report: Callable[[str], float]) -> dict[str, Rule]:
    report("Operators")
    offered = sandbox.call(_offered)
    rules = {op: Rule.model_validate({"kernel": kind}) for op, kind in (offered or {}).items()}
    for op, tests in support.cases().items():
        if offered is None or op in offered:
            report(f"Operators: {op}")
            if (rule := support.verdict(sandbox, tests)) is not None:
                rules[op] = rule.model_copy(update={"kernel": (offered or {}).get(op)})
    return dict(sorted(rules.items()))


def _samples(sandbox: Sandbox, report: Callable[[str], float]) -> dict[tuple[Any, Any], list[Any]]:
    """In rounds, so that each figure's spread takes in the machine's moods over the whole probe."""
    tasks: list[tuple[Any, Any]] = [(_time_type, kind) for kind in MEASURED_TYPES]
    tasks += [(_time_operations, number) for number in range(len(NETWORKS))]
    tasks += [(_time_passthrough, elements) for elements in _TRANSFER_ELEMENTS]
    samples: dict[tuple[Any, Any], list[Any]] = defaultdict(list)
    for done in range(_MAX_ROUNDS):
        if report(f"Timings, round {done + 1}") >= 1 and done >= _MIN_ROUNDS:
            break
        for function, argument in tasks:
            with contextlib.suppress(MusterError):
                result = sandbox.call(function, argument)
                samples[function, argument].append(result)
        tasks = [task for task in tasks if len(samples.get(task, ())) > done]
    return samples


def _timings(samples: Mapping[tuple[Any, Any], list[Any]]) -> list[Timing]:
    by_work: dict[Work, list[float]] = defaultdict(list)
    for number, make in enumerate(NETWORKS):
        if rounds := samples.get((_time_operations, number)):
            graph = make()
            for operation in graph.operations:
                by_work[work_of(operation, graph)] += [x[operation.name] for x in rounds if operation.name in x]
    series = defaultdict(list)
    for work in sorted((work for work in by_work if by_work[work]), key=lambda work: (work.flops, work.bytes)):
        us, spread = summary(by_work[work])
        assert work.type is not None
        about = {"op": work.op, "type": work.type, "variant": work.variant, "bytes": work.bytes, "flops": work.flops}
        series[work.op, work.type, work.variant or ""].append(Timing(**about, us=us, spread=spread))
    return [row for _, rows in sorted(series.items()) for row in rows[:: -(-len(rows) // _ROWS_PER_SERIES)]]


def _launch_and_transfers(samples: Mapping[tuple[Any, Any], list[Any]]) -> dict[str, Any]:
    times = {n: summary(found) for n in _TRANSFER_ELEMENTS if (found := samples.get((_time_passthrough, n)))}
    if not times:
        return {}
    launch_us, launch_spread = min(times.values())
    transfers = []
    for elements, (us, spread) in times.items():
        # A difference is as uncertain as the two figures that it came from.
        one_way, doubt_us = (us - launch_us) / 2, (us * spread + launch_us * launch_spread) / 2
        transfers.append(
            Transfer(bytes=4 * elements, us=round(one_way, 2), spread=round(doubt_us / max(one_way, 1), 3))
        )
    return {"launch_us": launch_us, "launch_spread": launch_spread, "transfers": transfers}

"""The scenarios for a tool. It gives only a summary of each run, so a long scenario is a row of short runs."""

import statistics
import time
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import NamedTuple

from app.backends.interface import Tool
from app.base.units import counted, percent
from app.measuring.scenarios.curves import Stretch, last_quarter, with_curve
from app.measuring.sensors.instruments import Instruments, Trace
from app.measuring.sensors.recording import Window
from app.schemas.agents import Progress, Task
from app.schemas.measurements import Latency, Result, Scenario

# Few, as the device rests while each run loads the model.
_RUNS = 20
_SHORTEST_RUN_SECONDS = 1
_LONGEST_RUN_SECONDS = 60
# For a command that ends at once, whatever it is told. A curve holds no more.
_MOST_RUNS = 500
_SECONDS_FOR_A_SLOW_METER = 20
# Of a tool's timed loop, the shares that are left out at its start and its end: only the program's end is seen.
_EARLY_SHARE = 0.1
_LATE_SHARE = 0.25
_NOTABLE_REST = 0.2


class _Run(NamedTuple):
    result: Result
    ended: float
    # How long its timed loop took. That is the last thing a tool does.
    loop_seconds: float

    @property
    def latency(self) -> Latency:
        assert self.result.latency
        return self.result.latency

    @property
    def window(self) -> Window:
        """In which the model surely ran."""
        return Window(self.ended - (1 - _EARLY_SHARE) * self.loop_seconds, self.ended - _LATE_SHARE * self.loop_seconds)


def timed(tool: Tool, path: Path, task: Task, instruments: Instruments) -> Generator[Progress, None, Result]:
    if task.scenario is Scenario.BURST:
        return _burst(tool, path, task, instruments)
    with instruments.tracing() as trace:
        start = time.perf_counter()
        runs = yield from _runs_in_a_row(tool, path, task, start)
    if runs[-1].result.error:
        return runs[-1].result
    latencies = [run.latency for run in runs]
    result = runs[-1].result.model_copy(update={"latency": _joined(latencies)})
    if task.rate:
        return _paced(result, runs, task.rate, tool, instruments, trace)
    return _sustained(result, runs, start, instruments, trace)


def _run(tool: Tool, path: Path, task: Task) -> _Run:
    start = time.perf_counter()
    result = tool.benchmark(path, task)
    ended = time.perf_counter()
    if result.latency is None or result.latency.runs is None:
        return _Run(result, ended, min(task.seconds, (ended - start) / 2))
    period_seconds = 1 / task.rate if task.rate and tool.can_pace else 0
    # A run of llama-bench is a whole answer, and each of its tokens an inference.
    each = task.lengths.answer if task.lengths and result.is_per_token else 1
    loop_seconds = result.latency.runs * each * max(result.latency.median_us / 1e6, period_seconds)
    return _Run(result, ended, min(loop_seconds, ended - start))


def _burst(tool: Tool, path: Path, task: Task, instruments: Instruments) -> Result:
    if not instruments.has_meter:
        return tool.benchmark(path, task)
    for seconds in (task.seconds, max(task.seconds, _SECONDS_FOR_A_SLOW_METER)):
        with instruments.tracing() as trace:
            run = _run(tool, path, task.model_copy(update={"seconds": seconds}))
        if run.result.latency is None:
            return run.result
        if trace.watts(run.window) or (trace.power and trace.power.fault):
            break
    instruments.note_energy(trace, [run.window], run.latency.median_us)
    if run.latency.runs is None and trace.watts(run.window):
        return run.result.with_note("The log does not count its runs, so the power is that of the tool's last half.")
    return run.result


def _runs_in_a_row(tool: Tool, path: Path, task: Task, start: float) -> Generator[Progress, None, list[_Run]]:
    """Ends at the first that fails."""
    seconds = min(max(task.seconds / _RUNS, _SHORTEST_RUN_SECONDS), _LONGEST_RUN_SECONDS)
    part = task.model_copy(update={"seconds": max(seconds, 2 / task.rate) if task.rate else seconds})
    runs: list[_Run] = []
    while not runs or runs[-1].ended - start < task.seconds:
        run = _run(tool, path, part)
        if run.result.error:
            return [run]
        if len(runs) == _MOST_RUNS:
            runs = runs[::2]
        runs.append(run)
        yield Progress(run.ended - start, task.seconds)
    return runs


def _joined(latencies: Sequence[Latency]) -> Latency:
    counts = [each.runs for each in latencies if each.runs]
    return Latency(
        median_us=statistics.median(each.median_us for each in latencies),
        min_us=min((each.min_us for each in latencies if each.min_us), default=None),
        max_us=max((each.max_us for each in latencies if each.max_us), default=None),
        runs=min(sum(counts), 2**31 - 1) or None,
    )


def _sustained(result: Result, runs: Sequence[_Run], start: float, instruments: Instruments, trace: Trace) -> Result:
    stretches = [Stretch(run.window, [run.latency.median_us], run.latency.runs or 1) for run in runs]
    result = with_curve(result, stretches, start, trace)
    if result.is_per_token:
        hot = {"tokensPerSecond": 1e6 / result.metrics["sustainedUs"]}
        result = result.model_copy(update={"metrics": result.metrics | hot})
    windows = [stretch.window for stretch in last_quarter(stretches, start)]
    instruments.note_energy(trace, windows, result.metrics["sustainedUs"])
    rest = 1 - sum(run.loop_seconds for run in runs) / (runs[-1].ended - start)
    if rest > _NOTABLE_REST and all(run.latency.runs for run in runs):
        note = f"Starting the tool and warming up took {percent(rest)} of the time, so an application may get hotter."
        return result.with_note(note)
    return result


def _paced(
    result: Result, runs: Sequence[_Run], rate: float, tool: Tool, instruments: Instruments, trace: Trace
) -> Result:
    period_us = 1e6 / rate
    shares = [_late_share(run.latency, period_us) for run in runs]
    result = result.model_copy(update={"metrics": {**result.metrics, "missedShare": statistics.fmean(shares)}})
    if any(run.latency.max_us is None for run in runs):
        result = result.with_note(f"Late frames are judged by the typical times of {counted(len(runs), 'run')} alone.")
    elif any(0 < share < 1 for share in shares):
        result = result.with_note("The tool gives only a summary, so the share of late frames is an upper bound.")
    if not tool.can_pace:
        instruments.give_no_energy("The tool cannot pause between frames, so it shows no frame's energy.")
        return result.with_note("The tool cannot keep to a rate. It ran back to back, and each time was held to it.")
    assert result.latency
    instruments.note_energy(trace, [run.window for run in runs], max(period_us, result.latency.median_us))
    return result


def _late_share(latency: Latency, period_us: float) -> float:
    """The least that the log can vouch for. Where it does not give its slowest time, the slowest given stands in."""
    by_share_above = {0.9: latency.p10_us, 0.5: latency.median_us, 0.1: latency.p90_us, 0.01: latency.p99_us}
    given = {share: us for share, us in by_share_above.items() if us}
    given[0] = latency.max_us or max(given.values())
    bounds = [share for share, us in given.items() if us <= period_us]
    if latency.std_us and latency.median_us < period_us:
        # Cantelli's inequality, which holds however the times are spread.
        bounds.append(latency.std_us**2 / (latency.std_us**2 + (period_us - latency.median_us) ** 2))
    return min(bounds, default=1)

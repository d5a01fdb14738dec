"""The table of metrics. Budgets, verdicts, reports and the manual's list all read it.

To add one, give it a row, and let the code that measures it put its value into `Result.metrics`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from app.base.units import binary_size, duration, energy, power, size
from app.schemas.measurements import OutputAgreement, Result, Scenario


@dataclass(frozen=True, eq=False)
class Unit:
    name: str
    write: Callable[[float], str]
    # What a budget may be written in, and how many of this unit each is.
    multiples: Mapping[str, float]


_BYTE_MULTIPLES = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}

MICROSECONDS = Unit("µs", duration, {"us": 1, "µs": 1, "ms": 1e3, "s": 1e6})
BYTES = Unit("bytes", size, _BYTE_MULTIPLES)
BOARD_BYTES = Unit("bytes", binary_size, _BYTE_MULTIPLES)
MICROJOULES = Unit("µJ", energy, {"uJ": 1, "µJ": 1, "mJ": 1e3, "J": 1e6})
WATTS = Unit("W", power, {"mW": 1e-3, "W": 1})
SECONDS = Unit("s", lambda seconds: duration(seconds * 1e6), {"s": 1, "min": 60})
CELSIUS = Unit("°C", "{:.0f} °C".format, {"C": 1, "°C": 1})
SHARE = Unit("share", "{:.2%}".format, {"%": 0.01})
# JSON has no infinity, and no difference between two floats gives more than this.
_IDENTICAL_DB = 400
_DB_IN_WORDS: dict[float, str] = {_IDENTICAL_DB: "identical", -_IDENTICAL_DB: "lost"}
DECIBELS = Unit("dB", lambda value: _DB_IN_WORDS.get(value, f"{value:.1f} dB"), {"dB": 1})
TOKEN_RATE = Unit("tokens/s", lambda rate: f"{rate:,.{0 if rate >= 1000 else 1 if rate >= 10 else 2}f} t/s", {"t/s": 1})
SCORE = Unit("score", "{:,.3f}".format, {})
COUNT = Unit("count", "{:,.0f}".format, {})


class Room(NamedTuple):
    """How far a metric may move from its baseline: by the threshold or `share`, whichever is more, plus `amount`."""

    share: float = 0
    amount: float = 0
    takes_threshold: bool = True


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    unit: Unit
    # Finds it among a result's other keys. Without this, it comes in `Result.metrics`.
    read: Callable[[Result], float | None] | None = None
    # None if only a budget judges it.
    room: Room | None = None
    higher_is_better: bool = False
    # It has no noise, so a single result can lower its baseline.
    is_exact: bool = False
    # With fewer inferences than this it would mean nothing.
    least_runs: int = 1
    # Reports show it even when no verdict mentions it.
    is_column: bool = False
    # The scenario that every result with it comes from, and that always gives it.
    scenario: Scenario | None = None

    def is_worse(self, value: float, than: float, threshold: float, noise: float = 1) -> bool:
        """Whether it lies beyond its room. `noise` is a further factor that something else can explain."""
        if self.room is None:
            return False
        factor = (1 + max(threshold * self.room.takes_threshold, self.room.share)) * noise
        if self.higher_is_better:
            return value < than / factor - self.room.amount
        return value > than * factor + self.room.amount

    def best(self, *values: float) -> float:
        return max(values) if self.higher_is_better else min(values)

    def worst(self, *values: float) -> float:
        return min(values) if self.higher_is_better else max(values)

    def write(self, value: float, is_estimate: bool = False) -> str:
        """A compiler's sizes are facts, and its times are estimates."""
        return ("est. " if is_estimate and self.unit is MICROSECONDS else "") + self.unit.write(value)


def _latency(key: str) -> Callable[[Result], float | None]:
    return lambda result: getattr(result.latency, key, None)


def _board_memory(kind: str) -> Callable[[Result], float | None]:
    return lambda result: getattr((result.memory or {}).get(kind), "needed_bytes", None)


def _cold_us(result: Result) -> float | None:
    return None if result.load_us is None or result.first_us is None else result.load_us + result.first_us


def _outputs(result: Result) -> list[OutputAgreement]:
    return result.agreement.outputs if result.agreement else []


def _agreement(result: Result) -> float | None:
    return min((output.top1 for output in _outputs(result) if output.top1 is not None), default=None)


def _snr_db(result: Result) -> float | None:
    by_value = [output for output in _outputs(result) if not (output.skipped or output.are_boxes)]
    ratios = [-_IDENTICAL_DB if x.lost_values else _IDENTICAL_DB if x.identical else x.snr_db for x in by_value]
    return None if None in ratios else min((ratio for ratio in ratios if ratio is not None), default=None)


# Loading and the first inference are timed once, and wait for the disk and the allocator.
_TIMED_ONCE = Room(share=1, amount=10_000)
# A process's resident memory differs by about this much between identical runs.
_RESIDENT = Room(amount=2 * 2**20)
# The threshold is for times. Losing that share of right answers would be a disaster.
_ONE_POINT = Room(amount=0.01, takes_threshold=False)
# Nor is it for perplexity. Eight bits cost under 1%, and a good mix of four a few percent.
_CLEAR_RISE = Room(share=0.05, takes_threshold=False)

_ROWS = (
    Metric("medianUs", "Median", MICROSECONDS, _latency("median_us"), Room(), is_column=True),
    Metric("quietUs", "Quiet median", MICROSECONDS, _latency("quiet_us"), Room()),
    Metric("minUs", "Min", MICROSECONDS, _latency("min_us")),
    Metric("p90Us", "p90", MICROSECONDS, _latency("p90_us"), Room(0.75, 100), least_runs=10, is_column=True),
    Metric("p99Us", "p99", MICROSECONDS, _latency("p99_us"), Room(1.5, 1000), least_runs=100, is_column=True),
    Metric("sustainedUs", "Sustained", MICROSECONDS, room=Room(), is_column=True, scenario=Scenario.SUSTAINED),
    Metric("throttleSeconds", "Throttled after", SECONDS, higher_is_better=True, is_column=True),
    Metric("missedShare", "Late frames", SHARE, room=_ONE_POINT, is_column=True, scenario=Scenario.PACED),
    Metric("promptTokensPerSecond", "Prompt", TOKEN_RATE, room=Room(), higher_is_better=True, is_column=True),
    Metric("tokensPerSecond", "Generation", TOKEN_RATE, room=Room(), higher_is_better=True, is_column=True),
    Metric("firstTokenUs", "First token", MICROSECONDS, room=Room(), is_column=True),
    Metric("loadUs", "Load", MICROSECONDS, lambda result: result.load_us, _TIMED_ONCE, is_column=True),
    Metric("firstUs", "First", MICROSECONDS, lambda result: result.first_us, _TIMED_ONCE, is_column=True),
    Metric("coldUs", "Cold start", MICROSECONDS, _cold_us, _TIMED_ONCE),
    Metric("acceleratorUs", "NPU part", MICROSECONDS, lambda result: result.accelerator_us, Room(), is_exact=True),
    Metric("peakBytes", "Memory", BYTES, lambda result: result.peak_bytes, _RESIDENT, is_column=True),
    Metric("sramBytes", "SRAM", BOARD_BYTES, _board_memory("sram"), Room(), is_exact=True, is_column=True),
    Metric("flashBytes", "Flash", BOARD_BYTES, _board_memory("flash"), Room(), is_exact=True, is_column=True),
    Metric("dramBytes", "DRAM", BOARD_BYTES, _board_memory("dram"), Room(), is_exact=True, is_column=True),
    Metric("fileBytes", "File", BYTES, is_exact=True),
    Metric("fallbacks", "Fallbacks", COUNT, lambda x: x.fallback_count, Room(takes_threshold=False), is_exact=True),
    Metric("offloadedLayers", "Offloaded layers", COUNT, higher_is_better=True, is_exact=True),
    Metric("energyUj", "Energy", MICROJOULES, room=Room(), is_column=True),
    Metric("powerW", "Power", WATTS, is_column=True),
    Metric("idleW", "Idle power", WATTS),
    Metric("startC", "Start temperature", CELSIUS),
    Metric("peakC", "Peak temperature", CELSIUS),
    Metric("top1", "Top-1", SHARE, room=_ONE_POINT, higher_is_better=True, is_exact=True, is_column=True),
    Metric("top5", "Top-5", SHARE, room=_ONE_POINT, higher_is_better=True, is_exact=True, is_column=True),
    Metric("agreement", "Agreement", SHARE, _agreement, higher_is_better=True, is_exact=True, is_column=True),
    Metric("snrDb", "SNR", DECIBELS, _snr_db, higher_is_better=True, is_exact=True, is_column=True),
    Metric("perplexity", "Perplexity", SCORE, room=_CLEAR_RISE, is_exact=True, is_column=True),
)
METRICS = {metric.name: metric for metric in _ROWS}


def metrics_of(result: Result) -> dict[str, float]:
    """An unknown metric is absent, never zero."""
    runs = result.latency.runs if result.latency else None
    found = {}
    for name, metric in METRICS.items():
        value = metric.read(result) if metric.read else result.metrics.get(name)
        if value is not None and (runs is None or runs >= metric.least_runs):
            found[name] = value
    return found


def is_of_scenario(result: Result, scenario: Scenario) -> bool:
    return all(name in result.metrics for name, metric in METRICS.items() if metric.scenario is scenario)

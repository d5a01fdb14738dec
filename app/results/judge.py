"""The one judge of a result, whether it comes from a benchmark, a check, a log or a compiler."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from app.base.units import counted
from app.results.budgets import Budget
from app.results.metrics import METRICS, MICROJOULES, MICROSECONDS, WATTS, Metric, metrics_of
from app.results.series import BUSY_PACE
from app.results.standing import Answer, answer_of
from app.schemas.measurements import Latency, Outcome, Result, Verdict

_STANDARD_ERRORS = 2
_OPERATORS_NAMED = 10
# Waiting for a core during this share of a measurement is enough to lengthen its tail and its load.
_DISTURBED_SHARE = 0.01
# The factor that this can explain.
_MOST_DISTURBANCE = 10
_NOTABLE_PACE = 1.02
_OTHER_WORK = "Other work took the machine's cores meanwhile. Measure again when it is idle."
_SPEEDS = ("medianUs", "quietUs", "acceleratorUs")
# A language model's, for its prompt and its answer. In each, the first that both results have decides.
_PROMPT_SPEEDS = ("promptTokensPerSecond", "firstTokenUs")
_ANSWER_SPEED = "tokensPerSecond"
_RUNS_VARY = "The runs vary too much to be sure. Measure again with more runs."
# Of several outcomes, the first of these is the verdict's.
_WORST_FIRST = (Outcome.REGRESSION, Outcome.FAILED, Outcome.UNKNOWN, Outcome.TOO_NOISY, Outcome.PASSED)


@dataclass(frozen=True)
class Baseline:
    """What a result is compared with: the level of its series, or another file's result."""

    metrics: Mapping[str, float]
    # The result that its speed is from.
    result: Result
    pace_us: float | None
    works: bool = True
    is_another_model: bool = False
    # A person chose it, so nothing is asked about the machine at that time.
    is_endorsed: bool = False
    # The one that counted its energy.
    meter: str | None = None

    @classmethod
    def of(cls, result: Result) -> "Baseline":
        pace_us = result.latency.pace_us if result.latency else None
        return cls(metrics_of(result), result, pace_us, is_another_model=True, meter=_meter_of(result))

    @classmethod
    def of_accuracy(cls, result: Result) -> "Baseline":
        return cls({name: x for name, x in metrics_of(result).items() if name in ("top1", "top5")}, result, None)

    @property
    def latency(self) -> Latency | None:
        if "medianUs" not in self.metrics:
            return None
        return Latency(median_us=self.metrics["medianUs"], quiet_us=self.metrics.get("quietUs"), pace_us=self.pace_us)


@dataclass(frozen=True)
class Terms:
    threshold: float
    budgets: Sequence[Budget] = ()
    # Otherwise a runtime that refuses a file has simply answered.
    must_run: bool = False
    # The indices of the file's operations that only compute constants. Nobody needs to accelerate those.
    constant_operations: Container[int] = ()
    # What was asked for and cannot be told, in sentences, such as the other file's time.
    unknowns: Sequence[str] = ()


class _Ground(NamedTuple):
    """One reason for a verdict."""

    outcome: Outcome
    text: str
    # The metric whose figure it quotes.
    metric: str | None = None


def judge(result: Result, baseline: Baseline | None, terms: Terms) -> Verdict:
    """What could not be told is no pass."""
    metrics = metrics_of(result)
    grounds = list(_failure(result, baseline, terms))
    if result.error is None:
        grounds += [ground for budget in terms.budgets for ground in _against_budget(result, metrics, budget, terms)]
        grounds += _against_baseline(result, metrics, baseline, terms.threshold) if baseline else []
        grounds += _lost_values(result)
        if result.labelled and "top1" not in metrics:
            grounds.append(_Ground(Outcome.UNKNOWN, "Top-1 is unknown: the device did not get through the data set."))
        if result.has_text and "perplexity" not in metrics:
            grounds.append(_Ground(Outcome.UNKNOWN, "Perplexity is unknown: the device did not get through the text."))
        grounds += [_Ground(Outcome.UNKNOWN, text) for text in terms.unknowns]
    outcomes = {ground.outcome for ground in grounds}
    was_compared = baseline and result.error is None and _has_speed(baseline.metrics) >= _has_speed(metrics)
    default = Outcome.PASSED if was_compared or (terms.must_run and not baseline) else Outcome.NO_BASELINE
    return Verdict(
        outcome=next((outcome for outcome in _WORST_FIRST if outcome in outcomes), default),
        reasons=[ground.text for ground in sorted(grounds, key=lambda ground: _WORST_FIRST.index(ground.outcome))],
        metrics=[name for name in METRICS if any(ground.metric == name for ground in grounds)],
        baseline=dict(baseline.metrics) if baseline else {},
    )


def _meter_of(result: Result) -> str | None:
    return result.meter.label if result.meter else None


def _has_speed(metrics: Mapping[str, float]) -> bool:
    return not metrics.keys().isdisjoint(_SPEEDS)


def _failure(result: Result, baseline: Baseline | None, terms: Terms) -> Iterator[_Ground]:
    has_worked = baseline is not None and baseline.works and not baseline.is_another_model
    outcome = Outcome.REGRESSION if has_worked else Outcome.FAILED
    answer = answer_of(result)
    if answer is Answer.WRONG and result.accuracy:
        faults = [f" '{output.name}' {output.fault}." for output in result.accuracy.outputs if output.fault]
        yield _Ground(
            outcome, f"Its outputs are out of tolerance, against {result.accuracy.reference}.{''.join(faults[:1])}"
        )
    elif result.error and has_worked:
        yield _Ground(outcome, f"It no longer runs. {result.error.detail}")
    elif result.error and (terms.must_run or answer is not Answer.REFUSED):
        yield _Ground(outcome, ("" if result.is_compiled else "It did not run. ") + result.error.detail)


def _lost_values(result: Result) -> Iterator[_Ground]:
    for output in result.agreement.outputs if result.agreement else ():
        if output.lost_values:
            lost = counted(output.lost_values, "value")
            yield _Ground(
                Outcome.FAILED, f"'{output.name}' has NaN or infinity in {lost} where the other file has numbers."
            )


def _against_budget(result: Result, metrics: Mapping[str, float], budget: Budget, terms: Terms) -> Iterator[_Ground]:
    metric = budget.metric_among(metrics)
    value = metrics.get(metric.name)
    if value is None:
        yield _Ground(Outcome.UNKNOWN, f"{metric.label} is unknown: {_why_unknown(result, metric)}")
    elif not budget.allows(value):
        found, limit = metric.write(value, result.is_compiled), metric.write(budget.limit)
        exactly = f" ({value:.10g} against {budget.limit:.10g})" if found.endswith(limit) else ""
        must = "may be at most" if budget.is_upper_limit else "must be at least"
        which = _fallen_back(result) if metric.name == "fallbacks" else ""
        yield _Ground(Outcome.FAILED, f"{metric.label}: {found}{which}, and {must} {limit}{exactly}.", metric.name)
    elif metric.name == "fallbacks" and not result.acceleration:
        untold = sum(x.accelerated is None and x.index not in terms.constant_operations for x in result.operations)
        if not budget.allows(value + untold):
            text = f"Acceleration is unknown for {counted(untold, 'operation')} of {len(result.operations)}."
            yield _Ground(Outcome.UNKNOWN, text)


def _why_unknown(result: Result, metric: Metric) -> str:
    runs = result.latency.runs if result.latency else None
    if runs and runs < metric.least_runs:
        return f"it needs {metric.least_runs} runs, and there was time for {runs}. Give more --seconds."
    if metric.unit in (MICROJOULES, WATTS):
        return _why_no_energy(result)
    hint = f" It needs --scenario {metric.scenario}." if metric.scenario else ""
    return f"this measurement gave no {metric.name}.{hint}"


def _why_no_energy(result: Result) -> str:
    if result.meter is None:
        return "the device has no meter. Give its agent the option 'meter'."
    return f"its meter gave none. {result.meter.problem or ''}".strip()


def _against_baseline(
    result: Result, metrics: Mapping[str, float], baseline: Baseline, threshold: float
) -> Iterator[_Ground]:
    comparison = _Comparison(result, metrics, baseline, threshold)
    # A token's time is its rate over again.
    generation = list(comparison.generation())
    speed = generation or list(comparison.speed())
    yield from comparison.prompt()
    yield from speed
    yield from comparison.fallbacks()
    yield from comparison.energy()
    judged = (
        *_SPEEDS,
        *_PROMPT_SPEEDS,
        _ANSWER_SPEED,
        "fallbacks",
        "energyUj",
        *(["sustainedUs"] if generation else ()),
    )
    worse = [name for name in METRICS if name not in judged and comparison.is_worse(name)]
    # Some figures only follow from others, and would say the same again.
    if any(ground.outcome is not Outcome.PASSED for ground in speed):
        worse = [name for name in worse if name not in ("p90Us", "p99Us")]
    if "loadUs" in worse or "firstUs" in worse:
        worse = [name for name in worse if name != "coldUs"]
    yield from map(comparison.worsening, worse)


@dataclass(frozen=True)
class _Comparison:
    result: Result
    metrics: Mapping[str, float]
    baseline: Baseline
    threshold: float

    def both_have(self, name: str) -> bool:
        return name in self.metrics and name in self.baseline.metrics

    def is_worse(self, name: str, noise: float = 1) -> bool:
        if not self.both_have(name):
            return False
        return METRICS[name].is_worse(self.metrics[name], self.baseline.metrics[name], self.threshold, noise)

    def change(self, name: str) -> str:
        metric, before, after = METRICS[name], self.baseline.metrics[name], self.metrics[name]
        was = metric.write(before, self.baseline.result.is_compiled)
        ratio = f" ({after / before:.2f}x)" if before and not metric.higher_is_better else ""
        return f"{metric.label} went from {was} to {metric.write(after, self.result.is_compiled)}{ratio}."

    def _too_noisy(self, name: str, why: str) -> _Ground:
        return _Ground(Outcome.TOO_NOISY, f"Too noisy to judge. {self.change(name)} {why}", name)

    @property
    def pace(self) -> float:
        """How many times as slow the machine itself was, compared with the baseline's time."""
        pace_us = self.result.latency.pace_us if self.result.latency else None
        return pace_us / self.baseline.pace_us if pace_us and self.baseline.pace_us else 1

    def speed(self) -> Iterator[_Ground]:
        """Noise only adds time, so the quietest stretch decides where both results have one."""
        # Another file may leave other parts to the CPU, so its NPU part says nothing.
        parts = () if self.baseline.is_another_model else ("acceleratorUs",)
        deciding = next(filter(self.both_have, ("quietUs", "medianUs", *parts)), None)
        if deciding is None:
            if _has_speed(self.baseline.metrics) or self.baseline.is_another_model:
                yield _Ground(Outcome.UNKNOWN, "Its speed cannot be compared: a time is unknown.")
            return
        if self.is_worse(deciding):
            yield self._slowdown(deciding)
        elif self.pace * BUSY_PACE < 1 and not self.baseline.is_endorsed and self.is_worse(deciding, self.pace):
            why = f"The machine was {1 / self.pace:.2f}x as slow for the baseline, which may hide a slowdown."
            yield _Ground(Outcome.TOO_NOISY, f"Too noisy to judge. {why} Measure again.")
        elif self.is_worse("medianUs"):
            text = f"{self.change('medianUs')} That was a passing disturbance: its quietest stretch is as before."
            yield _Ground(Outcome.PASSED, text, "quietUs")

    def _slowdown(self, deciding: str) -> _Ground:
        quoted = "medianUs" if self.is_worse("medianUs") else deciding
        if deciding == "quietUs":
            noise, why = max(self.pace, 1), self._machine_was_slow
        else:
            noise, why = _uncertainty(self.baseline.result.latency, self.result.latency), _RUNS_VARY
        if self.is_worse(deciding, noise):
            return _Ground(Outcome.REGRESSION, self.change(quoted), quoted)
        return self._too_noisy(quoted, why)

    @property
    def _machine_was_slow(self) -> str:
        if self.pace < _NOTABLE_PACE:
            return "That lies on the limit. Measure again."
        return f"The machine itself was {self.pace:.2f}x as slow throughout. Measure again when it is idle."

    def prompt(self) -> Iterator[_Ground]:
        if name := next(filter(self.both_have, _PROMPT_SPEEDS), None):
            yield from self._beyond_spread(name, self.baseline.result.prompt_latency, self.result.prompt_latency)

    def generation(self) -> Iterator[_Ground]:
        return self._beyond_spread(_ANSWER_SPEED, self.baseline.result.latency, self.result.latency)

    def _beyond_spread(self, name: str, before: Latency | None, after: Latency | None) -> Iterator[_Ground]:
        if self.is_worse(name, _uncertainty(before, after)):
            yield _Ground(Outcome.REGRESSION, self.change(name), name)
        elif self.is_worse(name):
            yield self._too_noisy(name, _RUNS_VARY)

    def worsening(self, name: str) -> _Ground:
        """For a metric that lies beyond its room."""
        if METRICS[name].unit is MICROSECONDS:
            if not self.is_worse(name, max(self.pace, 1)):
                return self._too_noisy(name, self._machine_was_slow)
            if self._was_disturbed and not self.is_worse(name, _MOST_DISTURBANCE):
                return self._too_noisy(name, _OTHER_WORK)
        elif name == "missedShare" and self._was_disturbed:
            return self._too_noisy(name, _OTHER_WORK)
        return _Ground(Outcome.REGRESSION, self.change(name), name)

    def energy(self) -> Iterator[_Ground]:
        name = "energyUj"
        if name not in self.baseline.metrics:
            return
        if name not in self.metrics:
            # A meter that was taken away is somebody's choice. One that fails may hide a rise.
            outcome = Outcome.UNKNOWN if self.result.meter else Outcome.PASSED
            yield _Ground(outcome, f"Energy was not compared: {_why_no_energy(self.result)}")
        elif _meter_of(self.result) != self.baseline.meter:
            yield _Ground(Outcome.PASSED, f"Energy was not compared: the baseline's meter was {self.baseline.meter}.")
        elif self.is_worse(name, max(self.pace, self._passing_slowdown, 1) + self._share_of_added_idle_power):
            yield _Ground(Outcome.REGRESSION, self.change(name), name)
        elif self.is_worse(name):
            why = "The machine was busier, or drew more while idle. Measure again when it is idle."
            yield self._too_noisy(name, why)

    @property
    def _passing_slowdown(self) -> float:
        """The factor by which the median grew beyond the quietest stretch. A meter counts that time too."""
        if not (self.both_have("medianUs") and self.both_have("quietUs")):
            return 1
        before, after = self.baseline.metrics, self.metrics
        return (after["medianUs"] / after["quietUs"]) / (before["medianUs"] / before["quietUs"])

    @property
    def _share_of_added_idle_power(self) -> float:
        """Of the baseline's power, what something else has come to draw."""
        if not (self.both_have("idleW") and self.baseline.metrics.get("powerW")):
            return 0
        return max(self.metrics["idleW"] - self.baseline.metrics["idleW"], 0) / self.baseline.metrics["powerW"]

    @property
    def _was_disturbed(self) -> bool:
        latency = self.result.latency
        return latency is not None and (latency.waiting_share or 0) > _DISTURBED_SHARE

    def fallbacks(self) -> Iterator[_Ground]:
        if not self.both_have("fallbacks"):
            return
        before, after = self.baseline.metrics["fallbacks"], self.metrics["fallbacks"]
        if self.baseline.is_another_model:
            # Another file has other operations, such as those that quantize its input, so only the shares compare.
            is_worse = _share(after, self.result) > _share(before, self.baseline.result) + self.threshold
        else:
            is_worse = after > before
        if is_worse:
            which = _fallen_back(self.result, self.baseline.result)
            yield _Ground(Outcome.REGRESSION, f"Fallbacks went from {before:.0f} to {after:.0f}{which}.", "fallbacks")


def _uncertainty(before: Latency | None, after: Latency | None) -> float:
    """The ratio of two medians that their standard errors can explain."""
    if before is None or after is None:
        return 1
    return 1 + _STANDARD_ERRORS * math.hypot(_standard_error_us(before), _standard_error_us(after)) / before.median_us


def _standard_error_us(latency: Latency) -> float:
    return (latency.std_us or 0) / math.sqrt(latency.runs or 1)


def _share(fallbacks: float, result: Result) -> float:
    total = len(result.operations) or (result.acceleration and result.acceleration.total)
    return fallbacks / (total or 1)


def _fallen_back(result: Result, earlier: Result | None = None) -> str:
    """Names the operators, leaving out operations that fell back in the earlier result too."""
    known = {x.name for x in earlier.operations if x.accelerated is False} if earlier else set()
    operators = dict.fromkeys(x.op for x in result.operations if x.accelerated is False and x.name not in known)
    return f" ({', '.join(list(operators)[:_OPERATORS_NAMED])})" if operators else ""

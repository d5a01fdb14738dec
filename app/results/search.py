"""The search for a device's best variant. It keeps no state: each next step follows from the trials so far.

First it screens, with quick looks, one setting at a time. Then the finalists and the default are measured in turns.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from app.results.budgets import Budget
from app.results.judge import Terms, judge
from app.results.metrics import Metric
from app.results.standing import Answer, answer_of
from app.results.variants import Offer, Variant, defaults_of
from app.schemas.measurements import Measurement

# A quick look is noisy, so the walk moves only for this gain.
_WORTH_MOVING = 1.02
# Within this factor of the best, a variant may yet turn out better: the walk goes on, and it may be a finalist.
_CLOSE = 1.1
# One worse number does not end the walk along a setting. Threads wait for the slowest core, which may be a weak one or
# one that another machine shares. So two threads can be slower than one, while eight are far faster.
_WORSE_IN_A_ROW_TO_STOP = 2
# Two changes that are each within this factor of the best are also tried together.
_TIE = 1.05
# Of the time limit. The rest is for the finals.
_SHARE_FOR_SCREENING = 2 / 3
# A value that was this many times as bad as the one that it replaced is not tried again with other settings.
_CLEAR_LOSER = 1.5
# The gain that decides after each round of finals.
_DECISIVE_GAINS = (1.5, 1.1, 1.03, 1.03)
# These decide where the work is done, and not what is computed.
_PLACING = ("threads", "cores")


class Trial(NamedTuple):
    """What to measure next."""

    variant: Variant
    is_screening: bool


class Ending(NamedTuple):
    default: Measurement | None
    best: Measurement | None
    # Why the default stays, or why nothing won.
    reason: str | None = None


class _Wanted(Exception):
    """The search cannot go on without this trial."""

    def __init__(self, variant: Variant, is_screening: bool) -> None:
        self.trial = Trial(variant, is_screening)


class _Score(NamedTuple):
    """Less is better. Meeting the budgets comes first."""

    over_budget: float
    cost: float

    def beats(self, other: "_Score", factor: float = 1) -> bool:
        if self.over_budget != other.over_budget:
            return self.over_budget < other.over_budget
        return self.cost * factor < other.cost


_FAILED = _Score(math.inf, math.inf)


def gain(metric: Metric, value: float, over: float) -> float | None:
    """How many times as good the first value is. None if a zero or a sign leaves no ratio."""
    if value == over:
        return 1
    return _cost(metric, over) / _cost(metric, value) if min(value, over) > 0 else None


def _cost(metric: Metric, value: float) -> float:
    if not metric.higher_is_better:
        return value
    return 1 / value if value > 0 else math.inf


@dataclass(frozen=True)
class Search:
    metric: Metric
    budgets: Sequence[Budget]
    offer: Offer
    # The variant in use when it began.
    incumbent: Variant
    # Finished, oldest first, each with every setting spelled out.
    trials: Sequence[Measurement]
    # If false, only the incumbent is held against the default.
    explores: bool = True
    # The share of its time limit that has passed.
    time_used: float = 0

    def next_step(self) -> Trial | Ending:
        try:
            return self._finals(self._challengers())
        except _Wanted as wanted:
            return wanted.trial

    @property
    def _default(self) -> Variant:
        return defaults_of(self.offer)

    def _results(self, variant: Variant, screening: bool) -> list[Measurement]:
        return [each for each in self.trials if each.variant == variant and each.screening == screening]

    def _challengers(self) -> list[Variant]:
        start = {**self._default, **self.incumbent}
        if not self.explores or not self.offer:
            return [start] if start != self._default else []
        default_score = self._screened(self._default)
        self._walk(start if self._screened(start) < default_score else self._default)
        looked_at = sorted((each.variant for each in self.trials if each.screening), key=self._screened)
        close = [x for x in looked_at[:2] if not self._is_better(looked_at[0], x, _CLOSE)]
        challengers: list[Variant] = [x for x in close if self._is_better(x, self._default, _WORTH_MOVING)]
        # The variant in use is never dropped only for lack of time.
        return challengers if start in (*looked_at, self._default) else [*challengers, start]

    def _walk(self, best: Variant) -> None:
        """Improves one setting at a time, until none gains."""
        losers: set[tuple[str, str]] = set()
        before = None
        while best != before:
            before = best
            for setting in self.offer:
                best = self._best_along(setting, best, losers)
            if best == before:
                best = self._best_of_near_ties(best)

    def _best_of_near_ties(self, best: Variant) -> Variant:
        """Two changes that each do about as well may gain together."""
        changes = [(x, value) for x, values in self.offer.items() for value in values if value != best[x]]
        seen = [change for change in changes if self._results(_with(best, *change), screening=True)]
        scores = sorted((self._screened(_with(best, *change)), change) for change in seen)
        ties = [change for score, change in scores if not self._screened(best).beats(score, _TIE)]
        both = {**best, **dict(ties[:2])}
        return both if self._is_better(both, best, _WORTH_MOVING) else best

    def _best_along(self, setting: str, start: Variant, losers: set[tuple[str, str]]) -> Variant:
        """Returns the best variant that differs only in this setting. Adds clearly worse values to `losers`."""
        best = start
        for values in _directions(self.offer[setting], start[setting]):
            worse_in_a_row = 0
            for value in values:
                if (setting, value) in losers or worse_in_a_row == _WORSE_IN_A_ROW_TO_STOP:
                    break
                variant = _with(start, setting, value)
                if self._screened(variant) == _FAILED:
                    continue  # That says nothing of the next value.
                worse_in_a_row = worse_in_a_row + 1 if self._is_better(best, variant, _CLOSE) else 0
                if self._is_better(variant, best, _WORTH_MOVING):
                    best = variant
                # The best number of threads depends on the other settings, so a number gets another chance.
                elif self._is_better(start, variant, _CLEAR_LOSER) and not value.isdigit():
                    losers.add((setting, value))
        return best

    def _is_better(self, variant: Variant, other: Variant, factor: float) -> bool:
        """Whether its quick look beats the other's by more than that factor."""
        return self._screened(variant).beats(self._screened(other), factor)

    def _screened(self, variant: Variant) -> _Score:
        if self._is_ruled_out(variant):
            return _FAILED
        if looks := self._results(variant, screening=True):
            return self._score(looks[0])
        if self.time_used > _SHARE_FOR_SCREENING:
            return _FAILED
        raise _Wanted(variant, is_screening=True)

    def _is_ruled_out(self, variant: Variant) -> bool:
        """Wrong outputs stay wrong on other cores."""
        if finals := self._results(variant, screening=False):
            return any(map(self._fault_of, finals))
        return any(answer_of(x) is Answer.WRONG and _computing(x.variant) == _computing(variant) for x in self.trials)

    def _score(self, result: Measurement) -> _Score:
        """A quick look may lack a budget's metric, and is given the benefit of the doubt."""
        if answer_of(result) is not Answer.RUNS or self.metric.name not in result.metrics:
            return _FAILED
        over_budget = sum(_excess(budget, result.metrics) for budget in self.budgets)
        return _Score(over_budget, _cost(self.metric, result.metrics[self.metric.name]))

    def _quiet_score(self, final: Measurement) -> _Score:
        """Noise only adds time, so a final's quietest stretch tells a real gain in speed from a lucky one."""
        score = self._score(final)
        if self.metric.name == "medianUs" and "quietUs" in final.metrics:
            return score._replace(cost=final.metrics["quietUs"])
        return score

    def _fault_of(self, final: Measurement) -> str | None:
        """Why it cannot win."""
        any_value = Budget(self.metric, math.inf)
        verdict = judge(final, None, Terms(0, [any_value, *self.budgets], must_run=True))
        if not verdict.outcome.is_pass:
            return " ".join(verdict.reasons)
        if final.accuracy is None and any(each.accuracy for each in self._results(self._default, screening=False)):
            return "Its outputs could not be compared, though the default's were."
        return None

    def _finals(self, challengers: list[Variant]) -> Ending:
        for rounds, decisive_gain in enumerate(_DECISIVE_GAINS, 1):
            defaults = self._measured(self._default, rounds)
            default = self._typical(defaults)
            by_variant = [self._measured(variant, rounds) for variant in challengers]
            sound = [results for results in by_variant if not any(map(self._fault_of, results))]
            if fault := next(filter(None, map(self._fault_of, defaults)), None):
                best = min(map(self._typical, sound), key=self._score, default=None)
                return Ending(default, best, None if best else f"No variant will do. With the defaults: {fault}")
            ahead = [results for results in sound if self._wins_every_turn(results, defaults)]
            if not ahead:
                break
            leader = min(ahead, key=lambda results: self._score(self._typical(results)))
            best = self._typical(leader)
            is_sure = rounds == len(_DECISIVE_GAINS) or self._lies_apart(leader, defaults)
            gains_enough = self._score(best).beats(self._score(default), decisive_gain)
            gains_when_quiet = self._quiet_score(best).beats(self._quiet_score(default), decisive_gain)
            if is_sure and gains_enough and gains_when_quiet:
                return Ending(default, best)
            if self.time_used >= 1 and len(self._results(self._default, screening=False)) == rounds:
                return Ending(default, default, "Time ran out before a gain was sure.")
            challengers = [best.variant]
        return Ending(default, default, self._why_the_default_stays)

    def _wins_every_turn(self, results: Sequence[Measurement], others: Sequence[Measurement]) -> bool:
        turns = zip(results, others, strict=True)
        return all(self._quiet_score(ours) < self._quiet_score(theirs) for ours, theirs in turns)

    def _lies_apart(self, results: Sequence[Measurement], others: Sequence[Measurement]) -> bool:
        """Its worst beats the others' best by more than either varies."""
        ours, theirs = sorted(map(self._quiet_score, results)), sorted(map(self._quiet_score, others))
        spread = max(x[-1].cost / x[0].cost if x[0].cost > 0 else 1 for x in (ours, theirs))
        return ours[-1].beats(theirs[0], spread)

    def _measured(self, variant: Variant, rounds: int) -> list[Measurement]:
        results = self._results(variant, screening=False)
        if len(results) < rounds:
            raise _Wanted(variant, is_screening=False)
        return results[:rounds]

    def _typical(self, results: Sequence[Measurement]) -> Measurement:
        return sorted(results, key=self._score)[len(results) // 2]

    @property
    def _why_the_default_stays(self) -> str:
        if not self.offer:
            return "The device offers no settings. `muster agent --vary` adds some."
        if not self.explores:
            return "Under this driver, the tuned variant is no longer better. Tune again."
        if self.time_used > _SHARE_FOR_SCREENING:
            return "No variant that there was time for is better beyond the noise."
        return "No sound variant is better beyond the noise."


def _directions(values: Sequence[str], present: str) -> list[list[str]]:
    """Numbers are walked up and then down, until it stays worse. Each word is a direction of its own."""
    if not all(value.isascii() and value.isdigit() for value in values):
        return [[value] for value in values if value != present]
    ordered = sorted(values, key=int)
    at = ordered.index(present)
    return [ordered[at + 1 :], ordered[:at][::-1]]


def _with(variant: Variant, setting: str, value: str) -> Variant:
    return {**variant, setting: value}


def _computing(variant: Variant) -> Variant:
    return {setting: value for setting, value in variant.items() if setting not in _PLACING}


def _excess(budget: Budget, metrics: Mapping[str, float]) -> float:
    value = metrics.get(budget.metric.name)
    return 0 if value is None or budget.allows(value) else abs(value - budget.limit) / (abs(budget.limit) or 1)

"""What follows from a series of results: its baseline, its open regressions, and where accepting or pinning leads."""

import functools
import itertools
import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace

from app.results.metrics import METRICS, MICROJOULES, MICROSECONDS, WATTS, Metric
from app.schemas.measurements import Outcome

# A gain has lasted once this many results in a row have it.
LASTING_RESULTS = 3
# Smaller gains are left out, or noise would wear a baseline down over a year of results.
_LEAST_GAIN = 0.05
# A machine counts as busy if a fixed piece of arithmetic takes this many times as long as at another time.
BUSY_PACE = 1.3


@dataclass(frozen=True)
class Entry:
    """A judged result: a measurement, or a revision of a device's capabilities."""

    # Later results have greater ids.
    id: str
    version: int = 0
    outcome: Outcome = Outcome.PASSED
    # It ran, with outputs that were not found wrong.
    works: bool = True
    # It passed only because its job allowed more than the server does.
    is_loose: bool = False
    is_accepted: bool = False
    is_pinned: bool = False
    is_compiled: bool = False
    metrics: Mapping[str, float] = field(default_factory=dict)
    pace_us: float | None = None
    # The one that counted its energy.
    meter: str | None = None

    @property
    def place(self) -> tuple[int, str]:
        """In its series."""
        return self.version, self.id

    @property
    def is_endorsed(self) -> bool:
        return self.is_accepted or self.is_pinned

    @property
    def has_passed(self) -> bool:
        return self.works and (self.is_endorsed or (self.outcome.is_pass and not self.is_loose))

    @property
    def settles(self) -> bool:
        """Whether it replaces the results before it. One that could not be judged does not."""
        return self.has_passed or self.is_endorsed or self.outcome is Outcome.REGRESSION


@dataclass(frozen=True)
class Level:
    """A baseline. Each metric has its own level, so it need not equal any one result."""

    # The result that last set its speed.
    source: Entry
    metrics: Mapping[str, float]
    pace_us: float | None
    meter: str | None
    is_pinned: bool = False
    # False once someone has accepted that the model no longer works here.
    works: bool = True


@dataclass(frozen=True)
class Replay:
    """How far the reading of a series has got. It holds all that the next entry needs of the earlier ones."""

    # The place of the last entry.
    reached: tuple[int, str] = (0, "")
    level: Level | None = None
    # The good results since the last that settled otherwise, as far as a lasting gain needs them.
    good: tuple[Entry, ...] = ()
    starts_endorsed: bool = False

    @classmethod
    def of(cls, series: Sequence[Entry], version: float = math.inf) -> "Replay":
        """Up to this version. It starts from what a person last pinned or accepted, if anything."""
        entries = sorted((each for each in series if each.version <= version), key=lambda each: each.place)
        endorsed = [each for each in entries if each.is_endorsed and each.works]
        start = max(endorsed, key=lambda each: (each.version, each.is_pinned, each.id), default=None)
        return functools.reduce(cls.after, entries[entries.index(start) if start else 0 :], cls())

    def after(self, entry: Entry) -> "Replay":
        """The entry must have a later place, and be no new start."""
        if self.level is None:
            if not entry.has_passed:
                return Replay(entry.place)
            first = Level(entry, entry.metrics, entry.pace_us, entry.meter, entry.is_pinned)
            return Replay(entry.place, first, (entry,), entry.is_endorsed)
        level, good = self.level, self.good
        if entry.is_accepted or entry.has_passed:
            level = replace(level, works=entry.works)
        if level.is_pinned:
            return replace(self, reached=entry.place, level=level)
        if entry.has_passed and entry.meter not in (None, level.meter):
            level = _with_meter_of(level, entry)
            good = tuple(replace(each, metrics=_without_energy(each.metrics)) for each in good)
        if _was_busy(level, entry) and not self.starts_endorsed:
            level = _lowered_to(level, entry)
        if entry.has_passed:
            good = (*good, entry)[-LASTING_RESULTS:]
            level = _with_lasting_gains(level, good)
        elif entry.settles:
            good = ()
        return Replay(entry.place, level, good, self.starts_endorsed)


def level_of(series: Sequence[Entry], version: float = math.inf) -> Level | None:
    """The baseline for this version, which later versions do not touch.

    It starts from what a person last pinned or accepted, or else from the first good result. Unless it is pinned,
    lasting gains then lower it. Nothing else moves it, so small steps add up and one lucky result is forgotten.
    """
    return Replay.of(series, version).level


def _with_meter_of(level: Level, entry: Entry) -> Level:
    """Another meter covers other parts, so the level of energy starts anew."""
    return replace(level, metrics={**entry.metrics, **_without_energy(level.metrics)}, meter=entry.meter)


def _without_energy(metrics: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if METRICS[name].unit not in (MICROJOULES, WATTS)}


def _was_busy(level: Level, later: Entry) -> bool:
    """Whether a later result shows that the machine was busy when the level was taken."""
    if not (later.has_passed or later.outcome is Outcome.TOO_NOISY) or not level.pace_us or not later.pace_us:
        return False
    return level.pace_us > BUSY_PACE * later.pace_us


def _lowered_to(level: Level, entry: Entry) -> Level:
    units = (MICROSECONDS, MICROJOULES) if entry.meter == level.meter else (MICROSECONDS,)
    slowed = {name: value for name, value in entry.metrics.items() if METRICS[name].unit in units}
    lowered = {name: min(value, level.metrics.get(name, value)) for name, value in slowed.items()}
    return replace(level, source=entry, metrics={**level.metrics, **lowered}, pace_us=entry.pace_us)


def _with_lasting_gains(level: Level, recent: Sequence[Entry]) -> Level:
    newest = recent[-1]
    moved = {}
    for name, value in newest.metrics.items():
        if name not in level.metrics:
            moved[name] = value
        elif (gained := _lasting_gain(METRICS[name], level.metrics[name], recent)) is not None:
            moved[name] = gained
    level = replace(level, metrics={**level.metrics, **moved})
    if moved.keys().isdisjoint(["medianUs", "quietUs", "acceleratorUs"]):
        return level
    # A level is the slowest of the results that lowered it, so its pace is theirs too.
    return replace(level, source=newest, pace_us=max((each.pace_us for each in recent if each.pace_us), default=None))


def _lasting_gain(metric: Metric, level: float, recent: Sequence[Entry]) -> float | None:
    """The value that all of the recent results reach, if it is better than the level."""
    if metric.is_exact or recent[-1].is_compiled:
        value = recent[-1].metrics[metric.name]
        return value if metric.best(value, level) != level else None
    values = [each.metrics[metric.name] for each in recent if metric.name in each.metrics]
    if len(values) < LASTING_RESULTS:
        return None
    value = metric.worst(*values)
    return value if metric.best(value, level) != level and abs(value - level) > _LEAST_GAIN * abs(level) else None


def open_regressions(series: Sequence[Entry], stored_versions: Container[int]) -> set[str]:
    """The ids of those that nobody has endorsed, and that no later result of their version or a newer one replaces."""
    found = set()
    settled_version = -1
    for entry in sorted(series, key=lambda each: each.id, reverse=True):
        if entry.settles and entry.version > settled_version and entry.version in stored_versions:
            settled_version = entry.version
            if entry.outcome is Outcome.REGRESSION and not entry.is_endorsed:
                found.add(entry.id)
    return found


def last_good_version(all_series: Sequence[Sequence[Entry]], stored_versions: Sequence[int]) -> int:
    """The newest that passed in every case. Failing that, the newest that has not failed, or else the newest."""
    passed: set[int] = set()
    failed: set[int] = set()
    for series in all_series:
        in_order = sorted(series, key=lambda each: (each.version, each.settles, each.id))
        for version, entries in itertools.groupby(in_order, key=lambda each: each.version):
            *_, deciding = entries
            (passed if deciding.has_passed else failed).add(version)
    return max(stored_versions, key=lambda version: (version not in failed, version in passed - failed, version))


def pins_after_pinning(series: Sequence[Entry], chosen: Entry, pinned: bool) -> set[str]:
    """A version has one pin, which also holds for later versions. Unpinning removes any that holds for this one."""
    pins = [each for each in series if each.is_pinned]
    if pinned:
        return {each.id for each in pins if each.version < chosen.version} | {chosen.id}
    return {each.id for each in pins if each.version > chosen.version}


def pins_after_accepting(series: Sequence[Entry], chosen: Entry) -> set[str]:
    """A pin moves forward to what is accepted, or the next result would fail again."""
    pins = [each for each in series if each.is_pinned]
    if chosen.works and any((each.version, each.id) < (chosen.version, chosen.id) for each in pins):
        later = {each.id for each in pins if (each.version, each.id) > (chosen.version, chosen.id)}
        return pins_after_pinning(series, chosen, pinned=True) | later
    return {each.id for each in pins}


def pins_after_undoing(series: Sequence[Entry], accepted: Entry, pins_before: Container[str] | None) -> set[str]:
    """A pin that the acceptance moved goes back, unless someone has moved it since."""
    pins = {each.id for each in series if each.is_pinned}
    if pins_before is None or not accepted.is_pinned:
        return pins
    displaced = {each.id for each in series if each.id in pins_before and each.version == accepted.version}
    return (pins - {accepted.id}) | displaced

"""Linux's powercap, which has the RAPL counters of Intel's and AMD's processors."""

from collections.abc import Sequence
from functools import partial

from app.measuring.sensors.files import SensorFiles, Survey, beside, number_in
from app.measuring.sensors.interface import Meter, Reading, Readings, SensorFault

FILE_NAME = "energy_uj"
_RANGE = "max_energy_range_uj"
_ZONES = "/sys/class/powercap/intel-rapl:*"
PATTERNS = (f"{_ZONES}/name",)
_PAUSE_SECONDS = 0.02


def find(files: SensorFiles, survey: Survey) -> Meter | None:
    """A package's count holds those of its cores, so only packages are added up."""
    packages = [path for path, name in survey.matching(f"{_ZONES}/name").items() if name.startswith("package")]
    counters = [beside(path, FILE_NAME) for path in packages]
    return _meter(files, counters, "the processor, without its memory") if counters else None


def at(files: SensorFiles, paths: Sequence[str]) -> Meter:
    return _meter(files, paths, f"what {' and '.join(paths)} counts")


def _meter(files: SensorFiles, paths: Sequence[str], covers: str) -> Meter:
    return Meter("powercap", covers, partial(_readings, files, paths))


def _readings(files: SensorFiles, paths: Sequence[str]) -> Readings:
    stated = files.survey(*(beside(path, _RANGE) for path in paths))
    ranges = [number_in(stated.get(beside(path, _RANGE)) or "0") for path in paths]
    total_uj, before = 0, None
    for lines in files.watch(paths, _PAUSE_SECONDS):
        counts = list(map(number_in, lines))
        total_uj += sum(map(_rise, before or counts, counts, ranges))
        before = counts
        yield Reading(total_uj / 1e6, is_count=True)


def _rise(before: int, after: int, wraps_at: int) -> int:
    if after >= before:
        return after - before
    if before - after > wraps_at / 2 > 0:
        return after + wraps_at - before
    raise SensorFault("Its counter was reset meanwhile.")

"""A processor's cores: which sets and how many threads are worth trying, and keeping to a set."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from app.errors import Invalid

ALL_CORES = "all"
_RANGE = re.compile(r"([0-9]{1,4})(?:-([0-9]{1,4}))?")
_CPUS = Path("/sys/devices/system/cpu")
# Cores of one design may differ by a few percent in their highest clock.
_SLOWER = 0.9


def cores_in(text: str) -> set[int]:
    """As taskset takes them: 0-3,6."""
    cores: set[int] = set()
    for part in text.split(","):
        bounds = _RANGE.fullmatch(part.strip())
        numbers = range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1) if bounds else ()
        if not numbers:
            raise Invalid(f"The option 'cores' is {ALL_CORES}, or a list such as 4-7 or 0,2; not '{text}'.")
        cores.update(numbers)
    return cores


def cores_text(cores: Collection[int]) -> str:
    firsts = sorted(core for core in cores if core - 1 not in cores)
    lasts = sorted(core for core in cores if core + 1 not in cores)
    return ",".join(
        f"{first}-{last}" if last > first else str(first) for first, last in zip(firsts, lasts, strict=True)
    )


def usable_cores(chosen: str | None = None) -> set[int]:
    """Of this machine."""
    if chosen:
        return cores_in(chosen)
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def offered_threads(default: int, cores: Collection[int]) -> list[str]:
    counts = {2**power for power in range(len(cores).bit_length())} | {len(cores) or 1}
    return list(map(str, [default, *sorted(counts - {default})]))


def sets_by_speed(clock_by_core: Mapping[int, int]) -> list[str]:
    """Where cores differ: all but the slowest, and the slowest, which may be the thriftiest."""
    slowest = min(clock_by_core.values(), default=0)
    little = {core for core, clock in clock_by_core.items() if clock * _SLOWER <= slowest}
    big = clock_by_core.keys() - little
    return [cores_text(big), cores_text(little)] if big else []


def pinning_recipe(cores: str | None) -> list[str]:
    return [f"os.sched_setaffinity(0, {sorted(cores_in(cores))})  # before the runtime starts"] if cores else []


def offered_cores() -> list[str]:
    """Of this machine. Only Linux tells."""
    clocks = _by_core("cpu_capacity") or _by_core("cpufreq/cpuinfo_max_freq")
    return [ALL_CORES, *sets_by_speed({core: int(text) for core, text in clocks.items()})]


def _by_core(name: str) -> dict[int, str]:
    try:
        return {core: (_CPUS / f"cpu{core}" / name).read_text() for core in usable_cores()}
    except OSError:
        return {}


def require_usable(cores: str | None) -> None:
    """Of this machine."""
    if cores is None:
        return
    if not hasattr(os, "sched_setaffinity"):
        raise Invalid("The option 'cores' works only on Linux.")
    if not cores_in(cores) <= usable_cores():
        raise Invalid(f"The option 'cores' names {cores}, and this process may use {cores_text(usable_cores())}.")


@contextlib.contextmanager
def pinned_to(cores: str | None) -> Iterator[None]:
    """Keeps this thread on those cores, and for good the threads that it starts meanwhile."""
    require_usable(cores)
    if cores is None or not hasattr(os, "sched_setaffinity"):
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores_in(cores))
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)

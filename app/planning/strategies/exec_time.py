"""Samsung ONE's ExecTime: whole microseconds, looked up and interpolated as that runtime does."""

import bisect

from app.capability.curves import Curve

# Marks an operation that a back end cannot run.
UNSUPPORTED = 2**31 - 1


def exec_time(curve: Curve, size: int) -> int:
    sizes, times = ([round(value) for value in row] for row in curve.points.tolist())
    at = bisect.bisect_left(sizes, size)
    if len(sizes) == 1 or sizes[at : at + 1] == [size]:
        return times[min(at, len(sizes) - 1)]
    at = min(max(at, 1), len(sizes) - 1)
    rise, run = (size - sizes[at - 1]) * (times[at] - times[at - 1]), sizes[at] - sizes[at - 1]
    # C's division, which truncates toward zero.
    time = times[at - 1] + (rise // run if rise >= 0 else -(-rise // run))
    return times[at - 1] if time < 0 and size > sizes[at] else max(time, 1)

"""How much memory some work adds to this process at its peak."""

import contextlib
import re
from pathlib import Path

_STATUS = Path("/proc/self/status")
_CLEAR_REFS = Path("/proc/self/clear_refs")
# Written to clear_refs, it sets the recorded peak back to what is resident now.
_RESET_PEAK = "5"


def _peak_resident_bytes() -> int:
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+) kB", _STATUS.read_text())
    return int(kibibytes) * 1024


class PeakMemory:
    """Counts from its creation. It sees host memory only, and only on Linux."""

    def __init__(self) -> None:
        self._start_bytes: int | None = None
        with contextlib.suppress(OSError, ValueError):
            _CLEAR_REFS.write_text(_RESET_PEAK)
            self._start_bytes = _peak_resident_bytes()

    def added_bytes(self) -> int | None:
        return None if self._start_bytes is None else max(_peak_resident_bytes() - self._start_bytes, 0)

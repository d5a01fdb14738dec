"""Facts about the machine that this process runs on."""

import platform
from pathlib import Path

_CPUINFO = Path("/proc/cpuinfo")
_RAPL_ENERGY = Path("/sys/class/powercap/intel-rapl:0/energy_uj")


def cpu_name() -> str:
    lines = _CPUINFO.read_text(errors="replace").splitlines() if _CPUINFO.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.lower().startswith(("model name", "hardware")))
    return next(names, "") or platform.processor() or platform.machine()


def cpu_joules() -> float | None:
    try:
        return int(_RAPL_ENERGY.read_text()) / 1e6
    except (OSError, ValueError):
        return None

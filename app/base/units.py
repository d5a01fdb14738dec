"""Figures as people read them."""


def duration(us: float | None) -> str:
    if us is None:
        return "unknown"
    for limit, divisor, unit in ((999.5, 1, "µs"), (999_500, 1e3, "ms")):
        if us < limit:
            return f"{us / divisor:.3g} {unit}"
    return f"{us / 1e6:,.0f} s" if us >= 1e8 else f"{us / 1e6:.3g} s"


def size(nbytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:,.1f} TB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")

"""Figures as people read them."""

import math
import re

from app.errors import Invalid

# "256K" is left out, since people mean two things by it.
_SIZE = re.compile(r"[0-9]{1,16}(\.[0-9]+)? ?([kMG]i?B|B)?", re.IGNORECASE)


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


def binary_size(nbytes: int) -> str:
    """For a board's memories, which are sold in powers of two."""
    if nbytes < 2**10:
        return f"{nbytes} B"
    unit, unit_bytes = ("KiB", 2**10) if nbytes < 10 * 2**20 else ("MiB", 2**20)
    # Rounded up, so that what does not fit never reads as if it did.
    return f"{math.ceil(10 * nbytes / unit_bytes) / 10:g} {unit}"


def memory_name(kind: str) -> str:
    return kind.upper() if kind in ("sram", "dram") else kind


def parse_size(text: str, what: str) -> int:
    from pydantic import ByteSize, TypeAdapter  # The command line's help must stay quick.

    if not _SIZE.fullmatch(text):
        raise Invalid(f"{what} takes bytes, as in 262144, 256KiB or 2MiB; not '{text}'.")
    return int(TypeAdapter(ByteSize).validate_python(text))

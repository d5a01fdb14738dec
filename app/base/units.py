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


def energy(uj: float) -> str:
    for limit, divisor, unit in ((999.5, 1, "µJ"), (999_500, 1e3, "mJ")):
        if uj < limit:
            return f"{uj / divisor:.3g} {unit}"
    return f"{uj / 1e6:,.0f} J" if uj >= 1e8 else f"{uj / 1e6:.3g} J"


def power(watts: float) -> str:
    if watts < 0.9995:
        return f"{watts * 1e3:.3g} mW"
    return f"{watts:,.0f} W" if watts >= 100 else f"{watts:.3g} W"


def size(nbytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:,.1f} TB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def percent(share: float) -> str:
    """Nearly all is never written as all, nor a few as none."""
    rounded = round(100 * share)
    if rounded == 100 and share < 1:
        return ">99%"
    return "<1%" if rounded == 0 and share > 0 else f"{rounded}%"


def binary_size(nbytes: float) -> str:
    """For a board's memories, which are sold in powers of two."""
    if nbytes < 2**10:
        return f"{nbytes:.0f} B"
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


def parse_shape(text: str) -> list[int]:
    sizes = re.findall(r"[^\s,xX×]+", text.strip("[]() "))  # noqa: RUF001
    if not all(size.isascii() and size.isdigit() for size in sizes):
        raise Invalid(f"'{text}' is not a shape. Write it as 1,3,224,224.")
    return [int(size) for size in sizes]

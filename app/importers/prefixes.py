"""Takes off what a logger, a CI system or a mail program put at the start of each line."""

import os
import re
import string
from collections.abc import Iterator

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_MOMENT = rf"(?:(?:\d{{4}}-)?\d\d-\d\d[T ])?{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
_KNOWN = (
    # logcat's layouts: threadtime, Android Studio's, and brief.
    rf"{_MOMENT} +\d+ +\d+ [VDIWEF] [^:\n]{{1,60}}:",
    rf"{_MOMENT} +\d+-\d+ +\S+ +\S+ +[VDIWEF] ",
    r"[VDIWEF]/[\w.-]{1,60} *(?:\( *\d+\))?:",
    _MOMENT,
    rf"\[{_MOMENT}\]",
    # The kernel's and serial consoles' seconds.
    r"\[ *\d+\.\d+\]",
    r"(?:INFO|WARNING|VERBOSE):",
    # Docker Compose.
    r"[\w.-]{1,100}[-_]\d{1,4} +\|",
    ">",
)
# Each takes one space with it, and leaves the line's own indentation.
_KNOWN_PREFIXES = re.compile(rf"^(?:(?:{'|'.join(_KNOWN)}) ?){{1,8}}", re.MULTILINE)
_MAX_PREFIX_LENGTH = 300
_LINES_COMPARED = 1000
_COUNTER = re.compile(r" *\d+")


def without_known_prefixes(text: str) -> str:
    return _KNOWN_PREFIXES.sub("", text)


def readings(text: str) -> Iterator[str]:
    """The forms in which to try a text, for a prefix that is the same on each line apart from the numbers in it.

    One that every line has is likely a logger's. One that half of them have is more likely the report's own.
    """
    lines = [line for line in text.split("\n", _LINES_COMPARED)[:_LINES_COMPARED] if line.strip()]
    starts = sorted(_COUNTER.sub("0", line[:_MAX_PREFIX_LENGTH]) for line in lines)
    middle_half = starts[len(starts) // 4 : len(starts) * 3 // 4 + 1]
    for prefix in dict.fromkeys([_shared_start(starts), "", _shared_start(middle_half)]):
        pattern = r" *+\d++".join(map(re.escape, prefix.split("0")))
        yield re.sub(rf"^{pattern}[ \t]?", "", text, flags=re.MULTILINE) if prefix else text


def _shared_start(lines: list[str]) -> str:
    if len(lines) < 2:
        return ""
    shared = os.path.commonprefix(lines)  # noqa: RUF071, as these are no paths
    # Letters at its end start the lines' own words, as with "Input" and "Inference".
    return shared.rstrip(string.ascii_letters).rstrip(' \t"')

"""Takes off what a logger, a CI system or a mail program put at the start of each line."""

import os
import re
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


def without_common_prefixes(text: str) -> Iterator[str]:
    """For a prefix of any form, apart from the numbers in it: the one of all lines, then the one of half of them."""
    lines = [line for line in text.split("\n", _LINES_COMPARED)[:_LINES_COMPARED] if line.strip()]
    starts = sorted(_COUNTER.sub("0", line[:_MAX_PREFIX_LENGTH]) for line in lines)
    middle_half = starts[len(starts) // 4 : len(starts) * 3 // 4 + 1]
    shared = (os.path.commonprefix(some) for some in (starts, middle_half))  # noqa: RUF071, as these are no paths
    for prefix in dict.fromkeys(x.rstrip(' \t"') for x in shared):
        if prefix and len(lines) > 1:
            pattern = r" *+\d++".join(map(re.escape, prefix.split("0")))
            yield re.sub(rf"^{pattern}[ \t]?", "", text, flags=re.MULTILINE)

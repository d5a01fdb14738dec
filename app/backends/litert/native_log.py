"""LiteRT's native code writes to the process's stderr. That is noise to a user, and the only place for some facts."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from app.backends.native_stderr import NativeLog, captured
from app.errors import MusterError

_ERROR_LINE = re.compile(r"^(?:ERROR:|Error:|Warning: (?=Couldn't))(.*)", re.MULTILINE)
_SOURCE_LOCATION = re.compile(r"(?:└ )?(?:ERROR: )?\[[\w./]+:\d+\]")


@contextmanager
def failing_as(kind: type[MusterError]) -> Iterator[NativeLog]:
    """Captures the log, and turns LiteRT's exceptions into this kind of error."""
    log = NativeLog()
    try:
        with captured() as log:
            yield log
    except (RuntimeError, ValueError) as error:
        raise kind(own_words(error, log.text)) from None


def own_words(error: Exception, log: str = "") -> str:
    """The cause is often in the log alone, while the exception lists only lines of LiteRT's source."""
    lines = [*_ERROR_LINE.findall(log), *str(error).splitlines()]
    sentences = (_SOURCE_LOCATION.sub("", line).strip(" .:") for line in lines)
    return f"LiteRT: {'; '.join(dict.fromkeys(filter(None, sentences))) or error}."

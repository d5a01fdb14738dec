"""LiteRT's native code writes to the process's stderr. That is noise to a user, and the only place for some facts."""

import logging
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from app.errors import MusterError

_STDERR = 2
# There is one stderr, so one thread at a time may divert it.
_diverting = threading.RLock()
_ERROR_LINE = re.compile(r"^(?:ERROR:|Error:|Warning: (?=Couldn't))(.*)", re.MULTILINE)
_SOURCE_LOCATION = re.compile(r"(?:└ )?(?:ERROR: )?\[[\w./]+:\d+\]")
_logger = logging.getLogger(__name__)


@dataclass
class NativeLog:
    # Filled in as the capture ends.
    text: str = ""


@contextmanager
def captured() -> Iterator[NativeLog]:
    log = NativeLog()
    with _diverting, tempfile.TemporaryFile() as file:
        original = os.dup(_STDERR)
        os.dup2(file.fileno(), _STDERR)
        try:
            yield log
        finally:
            os.dup2(original, _STDERR)
            os.close(original)
            file.seek(0)
            log.text = file.read().decode(errors="replace")
            if log.text:
                _logger.debug("LiteRT wrote: %s", log.text)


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

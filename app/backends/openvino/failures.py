"""OpenVINO's errors, without the lines of its source that they passed through."""

import contextlib
import re
from collections.abc import Iterator

from app.backends.failures import quoting
from app.errors import MusterError

_SOURCE_LOCATION = re.compile(r"(Exception from|Check '.*' failed at) \S+:\d+:")


@contextlib.contextmanager
def failing_as(kind: type[MusterError], what: str) -> Iterator[None]:
    try:
        yield
    except (MusterError, MemoryError):
        raise
    except Exception as error:  # Each of OpenVINO's readers has its own exceptions.
        raise in_own_words(kind, what, error) from error


def in_own_words(kind: type[MusterError], what: str, error: Exception) -> MusterError:
    words = " ".join(_SOURCE_LOCATION.sub("", str(error)).split())
    return quoting(kind, what, RuntimeError(words) if words else error)

"""OpenVINO's errors, without the lines of its source that they passed through."""

import contextlib
import re

from app.backends import failures
from app.errors import MusterError

_SOURCE_LOCATION = re.compile(r"(Exception from|Check '.*' failed at) \S+:\d+:")


def failing_as(kind: type[MusterError], what: str) -> contextlib.AbstractContextManager[None]:
    return failures.failing_as(kind, what, in_own_words)


def in_own_words(kind: type[MusterError], what: str, error: Exception) -> MusterError:
    words = " ".join(_SOURCE_LOCATION.sub("", str(error)).split())
    return failures.quoting(kind, what, RuntimeError(words) if words else error)

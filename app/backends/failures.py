"""Turns whatever a vendor's library raises into one of Muster's errors, in the library's own words."""

import contextlib
from collections.abc import Iterator

from app.errors import MusterError

_MAX_QUOTED_LENGTH = 1000


@contextlib.contextmanager
def failing_as(kind: type[MusterError], what: str) -> Iterator[None]:
    try:
        yield
    except (MusterError, MemoryError):
        raise
    except Exception as error:  # A native library's exceptions share no narrower base.
        raise quoting(kind, what, error) from error


def quoting(kind: type[MusterError], what: str, error: Exception) -> MusterError:
    return kind(f"{what}: {str(error).strip()[:_MAX_QUOTED_LENGTH]}")

"""Turns whatever a vendor's library raises into one of Muster's errors, in the library's own words."""

import contextlib
from collections.abc import Callable, Iterator

from app.errors import MusterError

_MAX_QUOTED_LENGTH = 1000
Quote = Callable[[type[MusterError], str, Exception], MusterError]


def quoting(kind: type[MusterError], what: str, error: Exception) -> MusterError:
    return kind(f"{what}: {str(error).strip()[:_MAX_QUOTED_LENGTH]}")


@contextlib.contextmanager
def failing_as(kind: type[MusterError], what: str, quote: Quote = quoting) -> Iterator[None]:
    try:
        yield
    except (MusterError, MemoryError):
        raise
    except Exception as error:  # A native library's exceptions share no narrower base.
        raise quote(kind, what, error) from error

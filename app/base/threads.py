"""Keeps long work off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
# Work on fewer bytes than this takes less time than handing it to a thread.
_SMALL_BYTES = 16 * 1024


async def in_thread_if_large(nbytes: int, work: Callable[[], T]) -> T:
    """For encoding and decoding. Never for SQL, which may wait however little it does."""
    return work() if nbytes < _SMALL_BYTES else await asyncio.to_thread(work)

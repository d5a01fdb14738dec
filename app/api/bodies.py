"""Reads a request's body, decompressed and within a limit."""

import asyncio
import math
import time
import zlib
from collections.abc import AsyncIterator

from fastapi import Request

from app.errors import Malformed, TooLarge

_INFLATED_PIECE_BYTES = 2**20
# A body that is held in memory may inflate to this size, and beyond it only to this many times what was sent.
_ALWAYS_INFLATED_BYTES = 32 * 2**20
_MAX_INFLATION = 50
# A body must keep arriving at this rate, and may fall this far behind it.
_PATIENCE_SECONDS = 30.0
_SLOWEST_BYTES_PER_SECOND = 1000


async def whole_body(request: Request, limit_bytes: int, setting: str | None = None) -> bytes:
    """In memory, where a small request must not become a large one."""
    return b"".join([chunk async for chunk in chunks(request, limit_bytes, setting, _MAX_INFLATION)])


async def chunks(
    request: Request, limit_bytes: int, setting: str | None = None, max_inflation: float = math.inf
) -> AsyncIterator[bytes]:
    """The body is refused as soon as it passes the limit, compressed or not. `setting` is what raises the limit."""
    remedy = f"Send less, or raise {setting}." if setting else "Send less."
    too_large = TooLarge(f"The body is larger than {limit_bytes} bytes. {remedy}")
    if int(request.headers.get("content-length", 0)) > limit_bytes:
        raise too_large
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding not in ("identity", "gzip", "deflate"):
        raise Malformed("The Content-Encoding must be gzip or deflate.")
    stream = _limited(_timely(request.stream()), limit_bytes, too_large)
    if encoding != "identity":
        stream = _limited(_inflated(stream, max_inflation), limit_bytes, too_large)
    async for chunk in stream:
        yield chunk


async def _timely(stream: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    seconds_left = _PATIENCE_SECONDS
    while True:
        start = time.monotonic()
        try:
            async with asyncio.timeout(seconds_left):
                chunk = await anext(stream, None)
        except TimeoutError:
            raise Malformed("The body stopped arriving before its end. Send it again.") from None
        if chunk is None:
            return
        seconds_left += len(chunk) / _SLOWEST_BYTES_PER_SECOND - (time.monotonic() - start)
        seconds_left = min(seconds_left, _PATIENCE_SECONDS)
        yield chunk


async def _limited(stream: AsyncIterator[bytes], limit_bytes: int, too_large: TooLarge) -> AsyncIterator[bytes]:
    total = 0
    async for chunk in stream:
        total += len(chunk)
        if total > limit_bytes:
            raise too_large
        yield chunk


async def _inflated(stream: AsyncIterator[bytes], max_inflation: float) -> AsyncIterator[bytes]:
    # With 32 added, zlib takes both a gzip header and its own.
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    sent_bytes = inflated_bytes = 0
    try:
        async for chunk in stream:
            sent_bytes += len(chunk)
            while chunk and not inflater.eof:
                piece = inflater.decompress(chunk, _INFLATED_PIECE_BYTES)
                inflated_bytes += len(piece)
                if inflated_bytes > max(_ALWAYS_INFLATED_BYTES, max_inflation * sent_bytes):
                    raise TooLarge(f"The body inflates to over {max_inflation} times its size. Send it uncompressed.")
                yield piece
                chunk = inflater.unconsumed_tail
                await asyncio.sleep(0)
        yield inflater.flush()
    except zlib.error as error:
        raise Malformed(f"The body cannot be decompressed: {error}") from None
    if not inflater.eof:
        raise Malformed("The compressed body is cut short.")

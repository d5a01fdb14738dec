"""Reads a request's body, decompressed and within a limit."""

import asyncio
import zlib
from collections.abc import AsyncIterator

from fastapi import Request

from app.errors import Malformed, TooLarge

_INFLATED_PIECE_BYTES = 2**20


async def chunks(request: Request, limit_bytes: int, setting: str | None = None) -> AsyncIterator[bytes]:
    """The body is refused as soon as it passes the limit, compressed or not. `setting` is what raises the limit."""
    remedy = f"Send less, or raise {setting}." if setting else "Send less."
    too_large = TooLarge(f"The body is larger than {limit_bytes} bytes. {remedy}")
    if int(request.headers.get("content-length", 0)) > limit_bytes:
        raise too_large
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding not in ("identity", "gzip", "deflate"):
        raise Malformed("The Content-Encoding must be gzip or deflate.")
    stream = _limited(request.stream(), limit_bytes, too_large)
    if encoding != "identity":
        stream = _limited(_inflated(stream), limit_bytes, too_large)
    async for chunk in stream:
        yield chunk


async def _limited(stream: AsyncIterator[bytes], limit_bytes: int, too_large: TooLarge) -> AsyncIterator[bytes]:
    total = 0
    async for chunk in stream:
        total += len(chunk)
        if total > limit_bytes:
            raise too_large
        yield chunk


async def _inflated(stream: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    # With 32 added, zlib takes both a gzip header and its own.
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        async for chunk in stream:
            while chunk and not inflater.eof:
                yield inflater.decompress(chunk, _INFLATED_PIECE_BYTES)
                chunk = inflater.unconsumed_tail
                await asyncio.sleep(0)
        yield inflater.flush()
    except zlib.error as error:
        raise Malformed(f"The body cannot be decompressed: {error}") from None
    if not inflater.eof:
        raise Malformed("The compressed body is cut short.")

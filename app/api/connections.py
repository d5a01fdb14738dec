"""Closes connections that never finish a request's head. Uvicorn alone would keep them open for ever."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

FIRST_HEAD_SECONDS = 20.0


class ImpatientProtocol(HttpToolsProtocol):
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_after(FIRST_HEAD_SECONDS)

    def on_headers_complete(self) -> None:
        self._close_after(None)
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        # Each byte restarts uvicorn's own timer, even a byte of a body that was refused unread.
        if not self.pipeline:
            self._close_after(self.timeout_keep_alive)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._close_after(None)
        super().connection_lost(exc)

    def _close_after(self, seconds: float | None) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = None if seconds is None else self.loop.call_later(seconds, self.transport.close)

"""Logs: JSON lines for a collector, or plain lines for a terminal."""

import json
import logging
import sys
from contextvars import ContextVar
from datetime import UTC, datetime

from app.base.text import printable

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        trace = self.formatException(record.exc_info) if record.exc_info else None
        fields = {"requestId": request_id.get(), **getattr(record, "fields", {})}
        fields = {key: value for key, value in fields.items() if value is not None}
        if self._as_json:
            head = {"time": time, "level": record.levelname, "logger": record.name, "message": record.getMessage()}
            return json.dumps(head | fields | ({"trace": trace} if trace else {}))
        line = " ".join([time, record.levelname, record.getMessage(), *(f"{k}={v}" for k, v in fields.items())])
        return printable(line) + (f"\n{trace}" if trace else "")


def configure(level: str | None) -> None:
    """A terminal gets warnings as text. Anything else gets JSON, with a line for each request."""
    on_terminal = sys.stderr.isatty()
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=not on_terminal))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("app").setLevel((level or ("warning" if on_terminal else "info")).upper())

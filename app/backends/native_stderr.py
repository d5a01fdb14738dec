"""Captures what a runtime's native code writes to the process's stderr."""

import logging
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_STDERR = 2
# There is one stderr, so one thread at a time may divert it.
_diverting = threading.RLock()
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
                _logger.debug("The runtime wrote: %s", log.text)

"""Messages as they travel between processes."""

import pickle
from typing import Any

from distributed.protocol.serialize import ToPickle

from app.worker.messages import StepCall, StepReply

_SMALL_BYTES = 64 * 1024


def packed(message: StepCall | StepReply) -> Any:
    """Dask sends a large message's arrays without copying them, but its machinery is slow for a small one."""
    tensors = message.outputs if isinstance(message, StepReply) else message.inputs
    small = (
        getattr(message, "graph", None) is None
        and sum(getattr(x, "nbytes", _SMALL_BYTES) for x in tensors.values()) < _SMALL_BYTES
    )
    return pickle.dumps(message) if small else ToPickle(message)


def unpacked(received: Any) -> Any:
    return pickle.loads(received) if isinstance(received, bytes) else received

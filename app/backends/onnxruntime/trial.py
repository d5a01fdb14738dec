"""Shows whether a provider works. A build lists every provider in it, even one whose libraries are missing."""

import re
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from app.backends.native import captured, failing_as
from app.backends.onnxruntime.providers import FATAL_ONLY
from app.backends.onnxruntime.sessions import SessionFactory
from app.errors import NotRunnable

_WARNING = 2
_SHAPE = (1, 4, 8, 8)
_CAUSE = re.compile(r"(?:Failed to load library|Failed to create|\[ERROR\]) [^\n\x1b]{1,400}")


def require_working(sessions: SessionFactory) -> Any:
    """Returns the session that showed it."""
    # Only the process's log tells why a provider did not start.
    onnxruntime.set_default_logger_severity(_WARNING)
    try:
        with captured() as log, failing_as(NotRunnable, "Its first run failed"):
            session = sessions.start(_convolution(), sessions.options())
            session.run(None, {"x": np.ones(_SHAPE, np.float32)})
            return session
    except NotRunnable as error:
        cause = _CAUSE.search(log.text)
        said = f"{error.detail} {cause[0]}" if cause else error.detail
        raise NotRunnable(f"ONNX Runtime lists {sessions.provider.name}, but it does not work here. {said}") from None
    finally:
        onnxruntime.set_default_logger_severity(FATAL_ONLY)


def _convolution() -> bytes:
    """CUDA's provider starts without cuDNN, and misses it only at a convolution."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, _SHAPE) for name in "xy")
    weights = numpy_helper.from_array(np.ones((4, 4, 3, 3), np.float32), "w")
    node = helper.make_node("Conv", ["x", "w"], ["y"], pads=[1, 1, 1, 1])
    graph = helper.make_graph([node], "trial", [x], [y], [weights])
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()

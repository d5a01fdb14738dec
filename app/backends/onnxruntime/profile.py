"""Times the kernels of one warm run with ONNX Runtime's profiler."""

import json
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_KERNEL_SUFFIX = "_kernel_time"


@dataclass(frozen=True)
class Kernel:
    # Of the node, after every optimization.
    name: str
    op: str
    provider: str
    # How long the host waited. A GPU's kernel is only queued in this time.
    us: float


def profile(start: Callable[[Any], Any], options: Any, feed: Mapping[str, Any]) -> tuple[Any, list[Kernel]]:
    """The outputs and the kernels. A session gives its profile only once, so this starts one with `options`."""
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(folder) / "profile")
        session = start(options)
        try:
            session.run(None, feed)
            outputs = session.run(None, feed)
        finally:
            path = Path(session.end_profiling())
        events = json.loads(path.read_text(errors="replace"), strict=False)
    warm_start = max(event["ts"] for event in events if event["name"] == "model_run")
    warm = [event for event in events if event["ts"] >= warm_start and event["name"].endswith(_KERNEL_SUFFIX)]
    return outputs, [_kernel(event) for event in warm]


def _kernel(event: Mapping[str, Any]) -> Kernel:
    arguments = event.get("args", {})
    name = event["name"].removesuffix(_KERNEL_SUFFIX)
    return Kernel(name, arguments.get("op_name", ""), arguments.get("provider", ""), event["dur"])

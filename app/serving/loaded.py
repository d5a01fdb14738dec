"""The steps and files that a worker keeps loaded between runs, within a budget for their memory."""

import ctypes
import gc
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping

import numpy as np
import psutil

from app.backends.interface import Backend
from app.base.file_cache import PrivateFile
from app.base.manifest import model_bytes
from app.errors import NotRunnable
from app.graph.ir import Graph
from app.graph.memory import footprint
from app.graph.tensors import DTYPES
from app.serving.messages import StepCall, StepReply

# A step that is quicker than this runs on the event loop, because waking a thread would take longer.
_INLINE_US = 500
_OVERHEAD_BYTES = 256 * 1024
# Collecting garbage is slow, so several steps are dropped at once.
_SHARE_DROPPED = 0.25
# glibc keeps freed memory until malloc_trim is called. Other C libraries neither have it nor need it.
_MALLOC_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)


class LoadedStep:
    def __init__(self, backend: Backend, call: StepCall) -> None:
        assert call.graph is not None
        self._graph = backend.load(call.graph, call.numerics)
        self._is_reexported = backend.is_runtime
        self._has_steady_time = _has_steady_time(call.graph)
        self._last_us: float | None = None
        self.estimated_bytes = footprint(call.graph).total_bytes + _OVERHEAD_BYTES

    @property
    def is_quick(self) -> bool:
        return self._has_steady_time and self._last_us is not None and self._last_us < _INLINE_US

    def run(self, call: StepCall) -> StepReply:
        self._graph.prepare(call.inputs)
        warm = self._last_us is not None
        operation_us: dict[str, float] = {}
        start = time.perf_counter()
        outputs = self._graph.run(call.inputs, operation_us if call.profile else None)
        self._last_us = (time.perf_counter() - start) * 1e6
        return StepReply(
            "done", outputs, self._last_us, warm, self.is_quick, operation_us, reexported=self._is_reexported
        )


class LoadedFile:
    """A model's own file in a runtime. It serves every input shape."""

    # The next shapes may take any time, and a runtime that hangs must not take the event loop with it.
    is_quick = False

    def __init__(self, runtime: Backend, file: PrivateFile, call: StepCall) -> None:
        self._file = file
        self._model = runtime.open(file.path, call.numerics)
        self._last_shapes: list[tuple[int, ...]] | None = None
        # The weights, and a runtime's packed copy of them.
        self.estimated_bytes = 2 * model_bytes(file.path) + _OVERHEAD_BYTES

    def run(self, call: StepCall) -> StepReply:
        assert call.file is not None
        inputs = [call.inputs[name] for name in call.file.inputs]
        shapes = [array.shape for array in inputs]
        # A runtime plans its memory again when the shapes change.
        warm = shapes == self._last_shapes
        self._last_shapes = None
        self._model.bind(inputs)
        start = time.perf_counter()
        self._model.invoke()
        us = (time.perf_counter() - start) * 1e6
        self._last_shapes = shapes
        outputs = dict(zip(call.file.outputs, self._model.outputs(), strict=True))
        for name, value in outputs.items():
            if not isinstance(value, np.ndarray) or value.dtype.name not in DTYPES:
                raise NotRunnable(f"The output '{name}' is not a tensor of numbers or booleans, so it cannot be sent.")
        profiled = self._model.operations() if call.profile else []
        operation_us = {operation.name: operation.us for operation in profiled if operation.us is not None}
        return StepReply("done", outputs, us, warm, operation_us=operation_us, from_file=True)

    def details(self) -> Mapping[str, str]:
        return self._model.details()


def _has_steady_time(graph: Graph) -> bool:
    """True if shapes are static and there is no control flow."""
    is_static = all(operand.is_static for operand in graph.operands.values())
    return is_static and not any(operation.subgraphs for operation in graph.operations)


Loaded = LoadedStep | LoadedFile


class PreparedSteps:
    """A worker's loaded steps. The least recently used are dropped first, and the last stays however large it is.

    No estimate sees a runtime's arenas, or what is shared between steps. So what counts is how much the process has
    grown. That leaves out a device's own memory, where the estimates must keep to the budget too.
    """

    def __init__(self, budget_bytes: int, has_own_memory: bool) -> None:
        self._budget_bytes = budget_bytes
        self._has_own_memory = has_own_memory
        self._process = psutil.Process()
        self._idle_bytes = 0
        self._steps: OrderedDict[str, Loaded] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: str) -> Loaded | None:
        with self._lock:
            if key in self._steps:
                self._steps.move_to_end(key)
            return self._steps.get(key)

    def load(self, key: str, make: Callable[[], Loaded]) -> Loaded:
        # With no step left, the idle size can be measured again. A library that was loaded late may have raised it.
        self._drop_while_over_budget(least_kept=0)
        if not self._steps:
            _give_back_freed_memory()
            self._idle_bytes = self._resident_bytes()
        loaded = make()
        with self._lock:
            self._steps[key] = loaded
        return loaded

    def keep_to_budget(self) -> None:
        """Call it after a run, since a step takes its working memory only then."""
        self._drop_while_over_budget(least_kept=1)

    def _drop_while_over_budget(self, least_kept: int) -> None:
        if len(self._steps) <= least_kept or not self._is_over_budget():
            return
        _give_back_freed_memory()
        while len(self._steps) > least_kept and self._is_over_budget():
            self._drop_oldest()
            gc.collect()
            _give_back_freed_memory()

    def _drop_oldest(self) -> None:
        with self._lock:
            dropped = [self._steps.popitem(last=False) for _ in range(math.ceil(len(self._steps) * _SHARE_DROPPED))]
        dropped.clear()  # Outside the lock, as a runtime may take its time to unload.

    def _is_over_budget(self) -> bool:
        if self._has_own_memory and self._estimated_bytes() > self._budget_bytes:
            return True
        return self._resident_bytes() - self._idle_bytes > self._budget_bytes

    def _estimated_bytes(self) -> int:
        with self._lock:
            return sum(step.estimated_bytes for step in self._steps.values())

    def _resident_bytes(self) -> int:
        return int(self._process.memory_info().rss)


def _give_back_freed_memory() -> None:
    if _MALLOC_TRIM:
        _MALLOC_TRIM(0)

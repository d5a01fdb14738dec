"""A compiled graph: a flat list of calls on buffers of its own."""

import bisect
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from app.engine.builder import ROW_ELEMENTS, Call, Gpu
from app.errors import MusterError, RunFailed
from app.graph.ir import Operand

# Raises if the current run was cancelled or is past its deadline. Long programs and loops call it as they go.
checkpoint: ContextVar[Callable[[], None]] = ContextVar("checkpoint", default=lambda: None)


@dataclass(frozen=True)
class Target:
    """Where programs run."""

    xp: Any = np
    memory_limit_bytes: int = 4 * 2**30
    gpu: Gpu | None = None

    def finish(self, program: "Program", inputs: Sequence[Operand]) -> "Program":
        """The form in which this target runs a compiled program."""
        return program


class Cell:
    """Holds a value whose shape is known only at run time, in host memory."""

    __slots__ = ("value",)
    value: Any


@dataclass
class Program:
    target: Target
    inputs: list[Any]
    outputs: list[tuple[Any, Operand]]
    calls: list[Call]
    # The index of each operation's first call, and that operation's name.
    spans: list[tuple[int, str]]
    nbytes: int
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def run(self, values: Sequence[Any], times_us: dict[str, float] | None = None) -> list[Any]:
        """Adds each operation's time to `times_us`, if given. Runs take turns, and results are copies."""
        with self._lock, np.errstate(all="ignore"):
            np.setbufsize(ROW_ELEMENTS)  # errstate restores it.
            for slot, value in zip(self.inputs, values, strict=True):
                store(slot, value)
            if times_us is None:
                self._call(self.calls, 0)
            else:
                self._profile(times_us)
            return [load(slot, operand) for slot, operand in self.outputs]

    def _call(self, calls: list[Call], first: int) -> None:
        call = None
        try:
            for call in calls:
                call()
        except MusterError:
            raise
        except Exception as error:
            index = first + next(index for index, other in enumerate(calls) if other is call)
            name = self.spans[bisect.bisect_right(self.spans, index, key=lambda span: span[0]) - 1][1]
            raise RunFailed(f"Operation '{name}' failed: {str(error) or type(error).__name__}") from error

    def _profile(self, times_us: dict[str, float]) -> None:
        ends = [*(start for start, _ in self.spans[1:]), len(self.calls)]
        for (start, name), end in zip(self.spans, ends, strict=False):
            calls = self.calls[start:end]
            began = time.perf_counter()
            self._call(calls, start)
            times_us[name] = times_us.get(name, 0.0) + ((time.perf_counter() - began) * 1e6 if calls else 0.0)


def store(slot: Any, value: Any) -> None:
    """Puts a host value into a cell or a buffer."""
    if isinstance(slot, Cell):
        slot.value = value
    elif np.shape(value) != slot.shape:
        raise ValueError(f"a value of shape {list(np.shape(value))} arrived where {list(slot.shape)} was expected")
    elif isinstance(slot, np.ndarray):
        np.copyto(slot, value, "unsafe")
    else:
        slot.set(np.asarray(value, slot.dtype, order="C"))


def load(slot: Any, operand: Operand) -> Any:
    """A host copy of a cell or a buffer, in the operand's own dtype."""
    if isinstance(slot, Cell):
        return slot.value
    if not isinstance(slot, np.ndarray):
        slot = slot.get()
    return np.array(slot, operand.dtype, order="C")

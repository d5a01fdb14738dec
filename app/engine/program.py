"""A compiled graph: a flat list of calls on buffers of its own."""

import bisect
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from app.engine.builder import ROW_ELEMENTS, Call, Gpu
from app.engine.sharing import SharedConstants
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
    shared_constants: SharedConstants | None = None

    def finish(self, program: "Program", inputs: Sequence[Operand]) -> "Program":
        """The form in which this target runs a compiled program."""
        return program


class DynamicSlot:
    """Holds, in host memory, a value that can have no buffer, such as one whose shape is known only in a run."""

    __slots__ = ("value",)
    value: Any


@dataclass
class Program:
    """Each input and output is a slot: an array of the target's, or a DynamicSlot."""

    target: Target
    inputs: list[Any]
    outputs: list[tuple[Any, Operand]]
    calls: list[Call]
    # The index of each operation's first call, and that operation's name.
    operation_starts: list[tuple[int, str]]
    nbytes: int
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def run(self, values: Sequence[Any], times_us: dict[str, float] | None = None) -> list[Any]:
        """Adds each operation's time to `times_us`, if given. Runs never overlap, and results are copies."""
        with self._lock, np.errstate(all="ignore"):
            np.setbufsize(ROW_ELEMENTS)  # errstate restores it.
            for slot, value in zip(self.inputs, values, strict=True):
                write_slot(slot, value)
            if times_us is None:
                self._call(self.calls, 0)
            else:
                self._profile(times_us)
            return [read_slot(slot, operand) for slot, operand in self.outputs]

    def _call(self, calls: list[Call], first: int) -> None:
        call = None
        try:
            for call in calls:
                call()
        except MusterError:
            raise
        except Exception as error:
            index = first + next(index for index, other in enumerate(calls) if other is call)
            position = bisect.bisect_right(self.operation_starts, index, key=lambda start: start[0]) - 1
            _, name = self.operation_starts[position]
            raise RunFailed(f"Operation '{name}' failed: {str(error) or type(error).__name__}") from error

    def calls_by_operation(self) -> Iterator[tuple[str, int, list[Call]]]:
        """Each operation's name, the index of its first call, and its calls."""
        ends = [*(start for start, _ in self.operation_starts[1:]), len(self.calls)]
        for (start, name), end in zip(self.operation_starts, ends, strict=False):
            yield name, start, self.calls[start:end]

    def _profile(self, times_us: dict[str, float]) -> None:
        for name, start, calls in self.calls_by_operation():
            began = time.perf_counter()
            self._call(calls, start)
            times_us[name] = times_us.get(name, 0.0) + ((time.perf_counter() - began) * 1e6 if calls else 0.0)


def write_slot(slot: Any, value: Any) -> None:
    """Puts a host value into a slot."""
    if isinstance(slot, DynamicSlot):
        slot.value = value
    elif np.shape(value) != slot.shape:
        raise ValueError(f"a value of shape {list(np.shape(value))} arrived where {list(slot.shape)} was expected")
    elif isinstance(slot, np.ndarray):
        slot[...] = value
    else:
        slot.set(np.asarray(value, slot.dtype, order="C"))


def read_slot(slot: Any, operand: Operand) -> Any:
    """A host copy of a slot, in the operand's own dtype."""
    if isinstance(slot, DynamicSlot):
        return slot.value
    if not isinstance(slot, np.ndarray):
        slot = slot.get()
    return slot.astype(operand.dtype, order="C")

"""A compiler's verdict on a file, carried over to the graph that Muster reads from that file."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from app.capability.reasons import Reason, ReasonCode
from app.graph.ir import Array, Operation
from app.planning.cost.workload import LAST_RESORT, Workload
from app.schemas.measurements import OperationResult, Result

# On a real Ethos-U55, Vela's time for the four models of MLPerf Tiny was from 0.62 to 3.05 times the measured one.
_LEAST_OVER_REAL = 0.62
_MOST_OVER_REAL = 3.05


def compiled_range_us(us: float) -> tuple[float, float]:
    return us / _MOST_OVER_REAL, us / _LEAST_OVER_REAL


def is_taken_whole(result: Result) -> bool:
    return result.fallback_count == 0 and result.error is None


class CompiledGraph:
    """The compiler decides what its NPU takes, so a plan gives the NPU exactly those operations or none."""

    def __init__(self, result: Result, workload: Workload) -> None:
        self.result = result
        self._workload = workload
        self._by_index = {operation.index: operation for operation in result.operations}

    @cached_property
    def taken(self) -> Array:
        """By operation. One whose fate the compiler does not tell was merged into those that it took."""
        took_some = bool(self.result.accelerated_count)
        return np.array([took_some and not self.left_over(x) for x in self._workload.operations], np.bool_)

    @property
    def is_split(self) -> bool:
        return bool(self.taken.any() and not self.taken.all())

    def left_over(self, operation: Operation) -> list[OperationResult]:
        """Those of the file's operations behind this one that the compiler left to the CPU."""
        return [verdict for verdict in self._verdicts(operation) if verdict.accelerated is False]

    @cached_property
    def times_us(self) -> Array:
        """By operation, and infinite for what is left over. Those that are taken add up to the compiler's total."""
        if self.result.accelerator_us is None:
            return np.where(self.taken, LAST_RESORT, np.inf)
        weights = self._stated_times_us() * self.taken
        if not weights.any():
            weights = self._workload.operation_reference_us * self.taken
        return np.where(self.taken, weights * self.result.accelerator_us / (weights.sum() or 1), np.inf)

    def refusals(self) -> Iterator[tuple[str, Reason]]:
        """The name of each operation that is left over, with the compiler's reason."""
        named = set()
        for operation in self._workload.operations:
            for verdict in self.left_over(operation):
                named.add(verdict.index)
                yield operation.name, _reason(verdict, operation.op)
        # Muster folds some operations into constants, and the compiler may not.
        for verdict in self.result.operations:
            if verdict.accelerated is False and verdict.index not in named:
                yield verdict.name, _reason(verdict, op=None)

    def _verdicts(self, operation: Operation) -> list[OperationResult]:
        return [self._by_index[origin.index] for origin in operation.origins if origin.index in self._by_index]

    def _stated_times_us(self) -> Array:
        """A file's operation that became several shares its time among them."""
        operations = self._workload.operations
        parts = Counter(origin.index for operation in operations for origin in operation.origins)
        return np.array([sum((x.us or 0) / parts[x.index] for x in self._verdicts(each)) for each in operations], float)


def _reason(verdict: OperationResult, op: str | None) -> Reason:
    detail = f"The compiler leaves {verdict.op} to the CPU. {verdict.reason or 'It gives no reason.'}"
    return Reason(code=ReasonCode.LEFT_TO_CPU, detail=detail, needed=verdict.op, op=op)

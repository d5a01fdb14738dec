"""What a document's timings mark as unsupported."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.capability.document import UNSUPPORTED_US, Timing
from app.graph.types import OperandType
from app.graph.variants import broadening

# An operator, a type and a variant.
SeriesKey = tuple[str, OperandType | None, str | None]


@dataclass(frozen=True)
class Markers:
    marked: frozenset[SeriesKey] = frozenset()
    # The series of marked operators that have real times.
    timed: frozenset[SeriesKey] = frozenset()

    @classmethod
    def of(cls, rows: Sequence[Timing]) -> "Markers":
        marked = frozenset((row.op, row.type, row.variant) for row in rows if row.us == UNSUPPORTED_US)
        operators = {op for op, _, _ in marked}
        return cls(marked, frozenset((row.op, row.type, row.variant) for row in rows if row.op in operators) - marked)

    def cover(self, op: str, operand_type: OperandType | None, variant: str | None) -> bool:
        """A marker covers every narrower variant that has no times of its own."""
        for name in broadening(variant):
            series = op, operand_type, name
            if series in self.marked or series in self.timed:
                return series in self.marked
        return False

"""A capability document, indexed for pricing."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.capability.curves import Curve
from app.capability.document import FLT_MAX, TOOL_SETTINGS, Capabilities, Memory, Source, Sources, as_float32
from app.capability.reasons import Reason, ReasonCode, mismatch
from app.capability.rules import Rule
from app.capability.support import Support, shared_rules
from app.capability.timings import Markers, Timings
from app.graph.ir import Array
from app.graph.memory import Footprint
from app.graph.types import Layout, OperandType

# The rows of the performance table. The last, for operations of no known type, is never filled.
ROWS: dict[OperandType | str | None, int] = {
    key: row for row, key in enumerate([*OperandType, "relaxedScalar", "relaxedTensor", "if", "while", None])
}
_RELAXED = {OperandType.FLOAT32: "relaxedScalar", OperandType.TENSOR_FLOAT32: "relaxedTensor"}
# The columns of the performance table, and of every array of costs.
TIME = 0
ENERGY = 1


class MemoryLimits(NamedTuple):
    """Limits on the fields of `Footprint`, in the same order. What a document leaves out is unlimited."""

    total_bytes: float = math.inf
    flash_bytes: float = math.inf
    sram_bytes: float = math.inf

    @classmethod
    def of(cls, memory: Memory | None) -> "MemoryLimits":
        stated = (memory.total_bytes, memory.flash_bytes, memory.sram_bytes) if memory else ()
        return cls(*(limit or math.inf for limit in stated))

    def holds(self, footprint: Footprint) -> bool:
        return all(needed <= limit for needed, limit in zip(footprint, self, strict=True))

    def shortfalls(self, footprint: Footprint) -> list[Reason]:
        subjects = ("The whole graph", "Flash, for the weights", "SRAM, for the working peak")
        return [
            mismatch(ReasonCode.MEMORY_EXCEEDED, subject, f"{needed} bytes", limit)
            for subject, needed, limit in zip(subjects, footprint, self, strict=True)
            if needed > limit
        ]


UNLIMITED = MemoryLimits()


def row_of(operand_type: OperandType | None, relaxed: bool) -> int:
    return ROWS[_RELAXED[operand_type] if relaxed and operand_type in _RELAXED else operand_type]


@dataclass(frozen=True, slots=True, eq=False)
class CapabilityIndex:
    """One capability revision, ready for pricing."""

    support: Support
    # [row, TIME or ENERGY]. What the document leaves out is FLT_MAX, as in NNAPI.
    performance: Array
    # Its energy only repeats its times, for want of a meter. That is a default, and no figure.
    assumes_power: bool
    timings: Timings | None
    # By destination; None is host memory.
    transfers: Mapping[str | None, Curve]
    launch_us: float
    first_use_us: float
    layout: Layout | None
    permutes: bool
    has_sub_tensors: bool
    updatable: bool
    memory: MemoryLimits
    driver_version: str | None
    transfers_source: Source
    tool_settings: str | None
    is_compiler: bool

    @classmethod
    def of(cls, document: Capabilities) -> "CapabilityIndex":
        timings = Timings.of(document.timings) if document.timings else None
        return cls.of_parts(document, shared_rules(document.operations), timings)

    @classmethod
    def of_parts(
        cls, document: Capabilities, rules: Mapping[str, Rule] | None, timings: Timings | None
    ) -> "CapabilityIndex":
        """Builds an index from `rules` and `timings` that are given apart, so the document need not hold them."""
        links = defaultdict(list)
        for transfer in document.transfers or ():
            links[transfer.to].append((transfer.bytes, transfer.us))
        performance = _performance_table(document)
        sources = document.sources or Sources()
        repeats_times = np.array_equal(performance[:, ENERGY], performance[:, TIME])
        return cls(
            support=Support.of(document, rules, timings.grid.markers if timings else Markers()),
            performance=performance,
            assumes_power=repeats_times and sources.energy is Source.ESTIMATED,
            timings=timings,
            transfers={to: Curve(points) for to, points in links.items()},
            launch_us=document.launch_us or 0.0,
            first_use_us=document.first_use_us or 0.0,
            layout=document.layout,
            permutes=bool(document.supports_permutation),
            has_sub_tensors=bool(document.supports_sub_tensor_alloc),
            updatable=bool(document.updatable),
            memory=MemoryLimits.of(document.memory),
            driver_version=document.driver_version,
            transfers_source=sources.transfers or Source.DECLARED,
            tool_settings=(document.details or {}).get(TOOL_SETTINGS),
            is_compiler="compiler" in (document.details or {}),
        )

    def exec_time(self, row: OperandType | str) -> float | None:
        ratio = float(self.performance[ROWS[row], TIME])
        return ratio if ratio < FLT_MAX else None


def _performance_table(document: Capabilities) -> Array:
    rows = document.performance_rows()
    # A missing relaxed row takes the strict figure, as when NNAPI upgrades an older driver.
    for strict, relaxed in _RELAXED.items():
        rows[relaxed] = rows[relaxed] or rows.get(strict)
    table = np.full((len(ROWS), 2), FLT_MAX)
    for key, info in rows.items():
        if info is not None:
            ratios = info.exec_time, info.power_usage
            table[ROWS[key]] = [ratio if as_float32(ratio) < FLT_MAX else FLT_MAX for ratio in ratios]
    return table

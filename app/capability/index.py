"""A capability document, indexed for pricing."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from app.capability.curves import Curve, Timings
from app.capability.document import FLT_MAX, Capabilities, PerformanceInfo, Source, Sources, as_float32
from app.capability.support import Support
from app.graph.ir import Array
from app.graph.types import Layout, OperandType

# Rows of a profile's performance table: one per operand type, then the other four, then one that is never filled.
ROWS: dict[OperandType | str | None, int] = {
    key: row for row, key in enumerate([*OperandType, "relaxedScalar", "relaxedTensor", "if", "while", None])
}
_RELAXED = {OperandType.FLOAT32: "relaxedScalar", OperandType.TENSOR_FLOAT32: "relaxedTensor"}
TIME, ENERGY = 0, 1


def row_of(kind: OperandType | None, relaxed: bool) -> int:
    return ROWS[_RELAXED[kind] if relaxed and kind in _RELAXED else kind]


@dataclass(frozen=True, slots=True, eq=False)
class CapabilityIndex:
    """One capability revision, ready for pricing."""

    support: Support
    # [row, TIME or ENERGY]. What the document leaves out is FLT_MAX, as in NNAPI.
    performance: Array
    timings: Timings | None
    # By destination; None is host memory.
    transfers: Mapping[str | None, Curve]
    launch_us: float
    layout: Layout | None
    permutes: bool
    has_sub_tensors: bool
    updatable: bool
    memory_bytes: int | None
    driver_version: str | None
    transfers_source: Source

    @classmethod
    def of(cls, document: Capabilities) -> "CapabilityIndex":
        stated = {row.type: row.info for row in document.operand_performance}
        others = {
            # As when NNAPI upgrades a driver that knows no relaxed mode.
            "relaxedScalar": document.relaxed_scalar or stated.get(OperandType.FLOAT32),
            "relaxedTensor": document.relaxed_tensor or stated.get(OperandType.TENSOR_FLOAT32),
            "if": document.if_performance,
            "while": document.while_performance,
        }
        table = np.full((len(ROWS), 2), FLT_MAX)
        rows: dict[Any, PerformanceInfo | None] = {**stated, **others}
        for key, info in rows.items():
            if info is not None:
                table[ROWS[key]] = [
                    x if as_float32(x) < FLT_MAX else FLT_MAX for x in (info.exec_time, info.power_usage)
                ]
        links = defaultdict(list)
        for transfer in document.transfers or ():
            links[transfer.to].append((transfer.bytes, transfer.us))
        return cls(
            Support.of(document),
            table,
            Timings(document.timings) if document.timings else None,
            {to: Curve(points) for to, points in links.items()},
            document.launch_us or 0.0,
            document.layout,
            bool(document.supports_permutation),
            bool(document.supports_sub_tensor_alloc),
            bool(document.updatable),
            document.memory.total_bytes if document.memory else None,
            document.driver_version,
            (document.sources or Sources()).transfers or Source.DECLARED,
        )

    def exec_time(self, row: OperandType | str) -> float | None:
        ratio = float(self.performance[ROWS[row], TIME])
        return ratio if ratio < FLT_MAX else None

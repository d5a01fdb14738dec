"""A resolved graph, analysed once for any number of placements."""

import copy
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from app.base.cache import Cache
from app.capability.document import FLT_MAX
from app.capability.index import ENERGY, ROWS, TIME, CapabilityIndex, row_of
from app.capability.support import RETYPED, ComputeMode, Support, SupportCheck
from app.graph.infer import frozen
from app.graph.ir import Array, Graph, Operand, Operation
from app.graph.types import OperandType
from app.graph.variants import variant_of
from app.graph.work import Work, peak_bytes, reference_us, work_of

# The price of an operation whose type has no row. Far above any real time, yet small enough that float64 still sees
# the real costs beside it, which FLT_MAX would swallow.
LAST_RESORT = 1e13
_FORMS_KEPT_BYTES = 16 * 2**20


@dataclass(frozen=True, slots=True)
class Tensor:
    """A value that may have to move between devices."""

    operand: Operand
    # An index into the operations, or None for an input of the graph.
    producer: int | None
    consumers: tuple[int, ...]
    is_output: bool
    bytes: int


class Workload:
    """Operations that look alike to every rule and every price form one "kind", and are evaluated once."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.operations = graph.operations
        self.index = {operation.name: at for at, operation in enumerate(self.operations)}
        self.tensors = self._tensors()
        self.reads: list[list[int]] = [[] for _ in self.operations]
        self.writes: list[list[int]] = [[] for _ in self.operations]
        for at, tensor in enumerate(self.tensors):
            for consumer in tensor.consumers:
                self.reads[consumer].append(at)
            if tensor.producer is not None:
                self.writes[tensor.producer].append(at)
        producers = [dict.fromkeys(self.tensors[tensor].producer for tensor in reads) for reads in self.reads]
        self.predecessors = [[at for at in found if at is not None] for found in producers]
        self.successors: list[list[int]] = [[] for _ in self.operations]
        for at, before in enumerate(self.predecessors):
            for producer in before:
                self.successors[producer].append(at)
        kinds: dict[Hashable, int] = {}
        signatures = (self._signature(operation) for operation in self.operations)
        self.kind_of = np.array([kinds.setdefault(signature, len(kinds)) for signature in signatures], np.intp)
        firsts, self.counts = np.unique(self.kind_of, return_index=True, return_counts=True)[1:]
        examples = [self.operations[at] for at in firsts]
        self.questions = [SupportCheck(operation, graph) for operation in examples]
        self.works = [work_of(operation, graph) for operation in examples]
        self.inner = {at: [Workload(g) for g in x.subgraphs.values()] for at, x in enumerate(examples) if x.subgraphs}
        self.reference_us = np.array([work.reference_us for work in self.works])
        for kind, inner in self.inner.items():
            self.reference_us[kind] = sum(each.total_reference_us for each in inner) / len(inner)
        self.can_be_view = np.array([self._can_be_view(operation) for operation in examples], np.bool_)
        self._start_afresh(None)

    def _start_afresh(self, pardoned: str | None) -> None:
        self._pardoned = pardoned
        self._forms: Cache[tuple[Support, bool], Array] = Cache(_FORMS_KEPT_BYTES, lambda forms: forms.nbytes + 300)
        # What planners worked out for this workload and some fleet.
        self.memo: Cache[Hashable, Any] = Cache(4)

    def detached(self) -> "Workload":
        """The same workload for some other fleet, whose prices must not mix with those kept here."""
        other = copy.copy(self)
        other.memo = Cache(4)
        return other

    def assuming_supported(self, op: str) -> "Workload":
        """The same workload in a world where no device refuses this operator."""
        other = copy.copy(self)
        other._start_afresh(op)
        return other

    def _tensors(self) -> list[Tensor]:
        graph, outputs = self.graph, set(self.graph.outputs)
        made = [(name, None) for name in graph.inputs]
        made_by = [(name, at) for at, operation in enumerate(self.operations) for name in operation.writes]
        return [
            Tensor(
                graph.operands[name],
                producer,
                tuple(dict.fromkeys(self.index[reader.name] for reader in graph.consumers.get(name, ()))),
                name in outputs,
                graph.operands[name].nbytes,
            )
            for name, producer in [*made, *made_by]
        ]

    def _signature(self, operation: Operation) -> Hashable:
        operands = (self.graph.operands.get(name) for name in operation.inputs + operation.outputs)
        return (
            (operation.op, operation.definition, operation.opset, operation.layout, operation.activation),
            frozen(operation.attributes),
            tuple(x and (x.dtype, x.declared_type, x.extension, x.shape, x.constant, _scale(x)) for x in operands),
            (len(operation.inputs), self._can_be_view(operation), variant_of(operation, self.graph)),
        )

    def _can_be_view(self, operation: Operation) -> bool:
        """As in Samsung ONE, constants and the graph's inputs are not sub-tensors of anything."""
        if operation.op not in ("Concat", "Split"):
            return False
        data = operation.reads if operation.op == "Concat" else operation.reads[:1]
        return all(name in self.graph.producers and not self.graph.operands[name].constant for name in data)

    @cached_property
    def total_reference_us(self) -> float:
        return float(self.reference_us @ self.counts)

    @cached_property
    def peak_bytes(self) -> int:
        return peak_bytes(self.graph)

    @cached_property
    def dynamic_inputs(self) -> list[str]:
        return [name for name in self.graph.inputs if not self.graph.operands[name].is_static]

    def forms(self, support: Support, relaxed: bool) -> Array:
        """How a device takes each kind."""

        def ask() -> Array:
            forms = [q.form_on(support, relaxed) or q.operation.op == self._pardoned for q in self.questions]
            return np.array(forms, np.int8)

        return self._forms.obtain((support, relaxed), ask)

    @cached_property
    def _rows(self) -> Array:
        """[relaxed, form, kind]: the row of the performance table that prices it."""
        kinds = [[_type_as(work, form) for work in self.works] for form in ComputeMode]
        for at, work in enumerate(self.works):
            kinds[ComputeMode.NARROWED][at] = work.type
        rows = np.array([[[row_of(x, relaxed) for x in each] for each in kinds] for relaxed in (False, True)], np.intp)
        rows[1, ComputeMode.WIDENED] = rows[0, ComputeMode.WIDENED]
        return rows

    def costs(self, profiles: list[CapabilityIndex], relaxed: bool) -> tuple[Array, Array, Array]:
        """Forms, times and energies, each [device, kind]. A refused kind costs infinity."""
        forms = np.array([self.forms(profile.support, relaxed) for profile in profiles])
        tables = np.array([profile.performance for profile in profiles])
        rows = self._rows[int(relaxed)][forms, np.arange(len(self.works))]
        ratios = tables[np.arange(len(profiles))[:, None], rows]
        times, energies = (np.minimum(ratios[..., at] * self.reference_us, LAST_RESORT) for at in (TIME, ENERGY))
        for at, profile in enumerate(profiles):
            if profile.timings is not None:
                self._apply_timings(profile, forms[at], ratios[at], times[at], energies[at], relaxed)
        for kind, inner in self.inner.items():
            parts = [np.stack(each.costs(profiles, relaxed)[1:]) @ each.counts for each in inner]
            times[:, kind], energies[:, kind] = np.minimum(sum(parts) / len(parts), LAST_RESORT)
        times[forms == ComputeMode.REFUSED] = energies[forms == ComputeMode.REFUSED] = np.inf
        return forms, times, energies

    def _apply_timings(
        self, profile: CapabilityIndex, forms: Array, ratios: Array, times: Array, energies: Array, relaxed: bool
    ) -> None:
        assert profile.timings is not None
        for kind, (work, form) in enumerate(zip(self.works, forms.tolist(), strict=True)):
            measured_as = _type_as(work, form)
            us = profile.timings.us(work, measured_as) if form else None
            if us is None:
                continue
            exec_time, power_usage = ratios[kind]
            strict = profile.performance[ROWS[measured_as], TIME]
            if relaxed and form == ComputeMode.NATIVE and max(exec_time, strict) < FLT_MAX:
                us *= exec_time / strict
            times[kind] = min(us, LAST_RESORT)
            if max(exec_time, power_usage) < FLT_MAX:
                energies[kind] = min(us * power_usage / exec_time, LAST_RESORT)


def conversion_us(tensor: Tensor, profile: CapabilityIndex) -> float:
    """Between float16 and float32: each element is read in one form and written in the other."""
    return reference_us(0, 6 * tensor.operand.elements) * (profile.exec_time(OperandType.TENSOR_FLOAT32) or 1)


def held_as(tensor: Tensor, form: int) -> OperandType | None:
    """The tensor's type on a device that takes the operation in this form."""
    kind = tensor.operand.type
    return RETYPED[ComputeMode(form)].get(kind, kind) if form > ComputeMode.NATIVE else kind


def _type_as(work: Work, form: int) -> OperandType | None:
    return RETYPED[ComputeMode(form)].get(work.type, work.type) if form > ComputeMode.NATIVE else work.type


def _scale(operand: Operand) -> Hashable:
    quantization = operand.quantization
    return quantization and (quantization.axis, operand.constant or quantization)

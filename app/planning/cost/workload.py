"""A resolved graph, analysed once for any number of placements."""

import copy
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from app.base.cache import Cache
from app.capability.index import CapabilityIndex, row_of
from app.capability.reasons import ReasonCode
from app.capability.support import RETYPED, ComputeMode, Support, SupportCheck
from app.capability.tflite_names import builtins_for
from app.graph.infer import frozen
from app.graph.ir import Array, Graph, Operand, Operation
from app.graph.memory import Footprint, footprint
from app.graph.structure import standalone
from app.graph.types import Layout, OperandType
from app.graph.variants import variant_of
from app.graph.work import reference_us, work_of

# The cost of an operation on a device that states no performance for its type. It is far above any real time, yet
# small enough that adding a real time to it still changes a float64, which is not so for FLT_MAX.
LAST_RESORT = 1e13
# A cost or a floor above this holds a last resort, however it was rounded.
MOST_KNOWN = LAST_RESORT / 2
_MODES_KEPT_BYTES = 16 * 2**20
_CACHE_ENTRY_BYTES = 300
_FLEET_COSTS_KEPT = 4
KIND_COSTS_KEPT_BYTES = 2**19


@dataclass(frozen=True, slots=True)
class Tensor:
    """A value that may have to move between devices."""

    operand: Operand
    # An index into the operations, or None for an input of the graph.
    producer: int | None
    consumers: tuple[int, ...]
    is_output: bool
    bytes: int


class KindCosts(NamedTuple):
    """Arrays indexed by [device, kind]. A refused kind costs infinity."""

    modes: Array
    times: Array
    energies: Array


class Workload:
    """Operations that look alike to every support rule and every price form one "kind", which is evaluated once."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.format = graph.format
        # It is planned in place of the same model at other input shapes, so its figures are not that model's.
        self.is_stand_in = False
        self.operations = graph.operations
        self.index = {operation.name: at for at, operation in enumerate(self.operations)}
        self.tensors = self._tensors()

        # By operation: indices into the tensors, indices into the operations, and its kind.
        self.reads, self.writes = self._reads_and_writes()
        self.predecessors, self.successors = self._dependencies()
        self.kind_of = self._kinds()

        # By kind.
        _, firsts, self.counts = np.unique(self.kind_of, return_index=True, return_counts=True)
        examples = [self.operations[at] for at in firsts]
        self.support_checks = [SupportCheck(operation, graph) for operation in examples]
        self.works = [work_of(operation, graph) for operation in examples]
        # The branches or the body of each kind that is control flow.
        self.subgraphs = {
            kind: [*map(Workload, x.subgraphs.values())] for kind, x in enumerate(examples) if x.subgraphs
        }
        # A branch that does not fit the inputs' shapes has no sizes, and would count as nearly free.
        self.priced_subgraphs = {
            kind: [x for x in branches if x.has_known_sizes] or branches for kind, branches in self.subgraphs.items()
        }
        self.reference_us = self._reference_times()
        self.can_be_view = np.array([self._can_be_view(operation) for operation in examples], np.bool_)

        self._assumed_supported: str | None = None
        self._start_caches()

    def _start_caches(self) -> None:
        self._modes: Cache[tuple[Support, bool], Array] = Cache(_MODES_KEPT_BYTES, _entry_bytes)
        # Other modules fill these caches. They live here so that they are dropped with the workload.
        self.fleet_costs_cache: Cache[bool, Any] = Cache(_FLEET_COSTS_KEPT)
        self.kind_costs_cache: Cache[Hashable, KindCosts] = Cache(KIND_COSTS_KEPT_BYTES, _kind_costs_bytes)
        # A large graph is searched on few hosts, and each of its plans is large.
        self.searches_cache: Cache[Hashable, Any] = Cache(4 if len(self.operations) > 1000 else 32)

    def detached(self) -> "Workload":
        """A copy to plan on another fleet, whose slots would be confused with those cached here."""
        other = copy.copy(self)
        other.fleet_costs_cache = Cache(_FLEET_COSTS_KEPT)
        return other

    @cached_property
    def stand_in(self) -> "Workload":
        other = copy.copy(self)
        other.is_stand_in = True
        return other

    def assuming_supported(self, op: str) -> "Workload":
        """A copy in which no device refuses this operator."""
        other: Workload = self.detached()
        other._assumed_supported = op
        other._start_caches()
        return other

    def computed_inputs(self, at: int) -> list[tuple[int, int]]:
        """Returns (tensor, producer) for each input of an operation that another operation makes."""
        tensors = self.tensors
        return [(index, producer) for index in self.reads[at] if (producer := tensors[index].producer) is not None]

    def _tensors(self) -> list[Tensor]:
        graph = self.graph
        outputs = set(graph.outputs)
        inputs = [(name, None) for name in graph.inputs]
        computed = [(name, at) for at, operation in enumerate(self.operations) for name in operation.writes]
        return [
            Tensor(
                graph.operands[name],
                producer,
                tuple(dict.fromkeys(self.index[reader.name] for reader in graph.consumers.get(name, ()))),
                name in outputs,
                graph.operands[name].nbytes,
            )
            for name, producer in [*inputs, *computed]
        ]

    def _reads_and_writes(self) -> tuple[list[list[int]], list[list[int]]]:
        reads: list[list[int]] = [[] for _ in self.operations]
        writes: list[list[int]] = [[] for _ in self.operations]
        for index, tensor in enumerate(self.tensors):
            for consumer in tensor.consumers:
                reads[consumer].append(index)
            if tensor.producer is not None:
                writes[tensor.producer].append(index)
        return reads, writes

    def _dependencies(self) -> tuple[list[list[int]], list[list[int]]]:
        predecessors = []
        successors: list[list[int]] = [[] for _ in self.operations]
        for at, reads in enumerate(self.reads):
            producers = dict.fromkeys(self.tensors[tensor].producer for tensor in reads)
            predecessors.append([producer for producer in producers if producer is not None])
            for producer in predecessors[at]:
                successors[producer].append(at)
        return predecessors, successors

    def _kinds(self) -> Array:
        """Kinds are numbered in the order in which they first appear."""
        numbers: dict[Hashable, int] = {}
        signatures = map(self._signature, self.operations)
        return np.array([numbers.setdefault(signature, len(numbers)) for signature in signatures], np.intp)

    def _reference_times(self) -> Array:
        """The reference CPU's time for each kind. Control flow costs the mean of its subgraphs."""
        times = np.array([work.reference_us for work in self.works])
        for kind, subgraphs in self.priced_subgraphs.items():
            times[kind] = sum(each.total_reference_us for each in subgraphs) / len(subgraphs)
        return times

    def _signature(self, operation: Operation) -> Hashable:
        """Everything about an operation that a support rule or a price can depend on."""
        operands = (self.graph.operands.get(name) for name in operation.inputs + operation.outputs)
        return (
            (operation.op, operation.definition, operation.opset, operation.layout, operation.activation),
            (operation.doubt, builtins_for(operation, self.graph)),
            frozen(operation.attributes),
            tuple(x and (x.dtype, x.declared_type, x.extension, x.shape, x.constant, _scale(x)) for x in operands),
            (len(operation.inputs), self._can_be_view(operation), variant_of(operation, self.graph)),
        )

    def _can_be_view(self, operation: Operation) -> bool:
        """Whether sub-tensors can make it free. As in Samsung ONE, not if it reads a constant or a graph input."""
        if operation.op not in ("Concat", "Split"):
            return False
        data = operation.reads if operation.op == "Concat" else operation.reads[:1]
        return all(name in self.graph.producers and not self.graph.operands[name].constant for name in data)

    @cached_property
    def total_reference_us(self) -> float:
        return float(self.reference_us @ self.counts)

    @cached_property
    def has_countable_work(self) -> bool:
        """Whether its arithmetic can be counted, which takes every shape and no opaque operation."""
        return not (self.dynamic_inputs or any(operation.doubt for operation in self.operations))

    @property
    def operation_reference_us(self) -> Array:
        return self.reference_us[self.kind_of]

    @cached_property
    def footprint(self) -> Footprint:
        return footprint(self.graph)

    @cached_property
    def has_known_sizes(self) -> bool:
        return all(tensor.operand.is_static for tensor in self.tensors)

    @cached_property
    def layout(self) -> Layout | None:
        """The layout of the graph's inputs and outputs, or None if no operation implies one."""
        operations = list(self.graph.walk())
        if any(operation.layout is Layout.NHWC for operation in operations):
            return Layout.NHWC
        has_window = any("Conv" in operation.op or "Pool" in operation.op for operation in operations)
        return Layout.NCHW if has_window else None

    def bodies_of(self, at: int) -> dict[str, "Workload"]:
        """An operation's subgraphs, each ready to be planned on its own."""
        subgraphs = self.operations[at].subgraphs
        return {key: Workload(standalone(subgraph, self.graph)) for key, subgraph in subgraphs.items()}

    @cached_property
    def dynamic_inputs(self) -> list[str]:
        return [name for name in self.graph.inputs if not self.graph.operands[name].is_static]

    def is_left_to_runtime(self, support: Support, relaxed: bool) -> bool:
        """Whether a device's rules refuse an operation, although its runtime takes files of this format.

        Rules speak of Muster's reading of a file. Only the runtime can tell whether it runs the file itself.
        """
        if self.format not in support.formats or ComputeMode.REFUSED not in self.modes(support, relaxed):
            return False
        return not self.is_wrong_on(support, relaxed)

    def is_listed_by(self, support: Support, operations: Sequence[int] | None = None) -> bool:
        """Whether a device has a rule for each of these operations, or for all."""
        kinds = range(len(self.works)) if operations is None else set(self.kind_of[list(operations)].tolist())
        return all(self.support_checks[kind].is_listed(support) for kind in kinds)

    def is_wrong_on(self, support: Support, relaxed: bool) -> bool:
        """Whether a device's own rules say that it gives wrong results for some operation."""
        refused = np.flatnonzero(self.modes(support, relaxed) == ComputeMode.REFUSED).tolist()
        reasons = (reason for kind in refused for reason in self.support_checks[kind].reasons(support, relaxed))
        return any(reason.code == ReasonCode.KNOWN_WRONG for reason in reasons)

    def modes(self, support: Support, relaxed: bool) -> Array:
        """The ComputeMode in which a device takes each kind."""

        def mode_of(check: SupportCheck) -> ComputeMode:
            mode = check.mode_on(support, relaxed)
            assumed = mode is ComputeMode.REFUSED and check.operation.op == self._assumed_supported
            return ComputeMode.NATIVE if assumed else mode

        return self._modes.obtain((support, relaxed), lambda: np.array([*map(mode_of, self.support_checks)], np.int8))

    @cached_property
    def performance_rows(self) -> Array:
        """Returns the row of a device's performance table that prices each [relaxed, mode, kind]."""
        types = [[type_in_mode(work.type, mode) for work in self.works] for mode in ComputeMode]
        # A narrowed operation is priced by float32's relaxed row, and a widened one always by its strict row.
        types[ComputeMode.NARROWED] = types[ComputeMode.NATIVE]
        strict = [[row_of(each, False) for each in by_kind] for by_kind in types]
        relaxed = [[row_of(each, True) for each in by_kind] for by_kind in types]
        relaxed[ComputeMode.WIDENED] = strict[ComputeMode.WIDENED]
        return np.array([strict, relaxed], np.intp)

    @cached_property
    def first_use_shares(self) -> Array:
        """Returns each kind's share of its routine's first-use cost, which its operations split evenly."""
        uses: Counter[Hashable] = Counter()
        for work, count in zip(self.works, self.counts.tolist(), strict=True):
            uses[work.routine] += count
        return np.array([1 / uses[work.routine] for work in self.works])


def conversion_us(tensor: Tensor, device: CapabilityIndex) -> float:
    """Returns the time to convert between float16 and float32, which moves six bytes for each element."""
    return reference_us(0, 6 * tensor.operand.elements) * (device.exec_time(OperandType.TENSOR_FLOAT32) or 1)


def type_in_mode(declared: OperandType | None, mode: int) -> OperandType | None:
    """The type that a value has on a device which computes in this ComputeMode."""
    return RETYPED[ComputeMode(mode)].get(declared, declared) if mode > ComputeMode.NATIVE else declared


def _entry_bytes(table: Array) -> int:
    return table.nbytes + _CACHE_ENTRY_BYTES


def _kind_costs_bytes(costs: KindCosts) -> int:
    return sum(map(_entry_bytes, costs))


def _scale(operand: Operand) -> Hashable:
    """A constant's own scales are left out, so that layers which differ only in their weights are one kind."""
    quantization = operand.quantization
    return quantization and (quantization.axis, operand.constant or quantization)


def is_image(operand: Operand) -> bool:
    """Only a tensor of rank 4 has a layout."""
    return len(operand.shape or ()) == 4


def permute_us(nbytes: int, permuter: CapabilityIndex | None) -> float:
    """Returns the time to read and write each byte, on the device or else on the reference CPU."""
    ratio = permuter.exec_time(OperandType.TENSOR_FLOAT32) if permuter else None
    return reference_us(0, 2 * nbytes) * (ratio or 1)


def edge_permute_us(operand: Operand, graph_layout: Layout | None, device: CapabilityIndex) -> float:
    """Returns the time to permute a graph input or output, in host memory if the device cannot permute."""
    if graph_layout is None or device.layout in (None, graph_layout) or not is_image(operand):
        return 0.0
    return permute_us(operand.nbytes, device if device.permutes else None)

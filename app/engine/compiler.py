"""Turns a lowered graph into a program: folds constants, chooses buffers and calls each operation's kernel."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from app.engine import fusion
from app.engine.arena import Arena
from app.engine.builder import Builder
from app.engine.kernels import KERNELS
from app.engine.node import Declined, Node, carrier
from app.engine.program import Cell, Program, Target, checkpoint, load, store
from app.engine.views import along, is_dense, memory_order
from app.errors import MusterError, RunFailed
from app.graph import operators
from app.graph.expand import is_plain
from app.graph.ir import Array, Graph, Operand, Operation

# Makes the function that runs an operation which has no static kernel. It is given the operation, the operands
# that it reads (constants with their data) and those that it writes; the function maps host values to host values.
Fallback = Callable[[Operation, Sequence[Operand], Sequence[Operand]], Callable[..., Sequence[Any]]]

_CALLS_PER_CHECKPOINT = 64
_KERNEL_DTYPES = frozenset(
    {"bool", "float16", "bfloat16", "float32", "float64"} | {f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)}
)


def has_buffer(operand: Operand) -> bool:
    return operand.is_static and operand.dtype is not None and operand.dtype.name in _KERNEL_DTYPES


class Compiler:
    def __init__(self, graph: Graph, target: Target, fallback: Fallback) -> None:
        self._graph = graph
        self._target = target
        self._fallback = fallback
        self._arena = Arena(target.xp, target.memory_limit_bytes)
        self._b = Builder(target.xp, self._arena, target.gpu)
        self._values: dict[str, Any] = {}
        self._uses = Counter([*graph.outputs, *(name for x in graph.operations for name in x.reads)])
        self._constants = {name for name, operand in graph.operands.items() if operand.data is not None}
        for operation in graph.operations:
            steady = operation.op not in operators.RANDOM | operators.CONTROL_FLOW
            if steady and operation.writes and self._constants.issuperset(operation.reads):
                self._constants.update(operation.writes)
        self._absorbed: set[Operation] = set()
        self._concats: dict[Operation, Array] = {}

    def compile(self) -> Program:
        graph, calls = self._graph, self._b.calls
        inputs = [self._slot(self._b, graph.operands[name]) for name in graph.inputs]
        for name, slot in zip(graph.inputs, inputs, strict=True):
            self._bind(name, slot)
        spans: list[tuple[int, str]] = []
        checked_at = 0
        for operation in graph.operations:
            if operation.writes and operation.writes[0] in self._constants:
                continue  # Computed when first read, so that few weights exist in two forms at once.
            if not spans or spans[-1][1] != operation.name:
                spans.append((len(calls), operation.name))
            if operation not in self._absorbed:
                self._operation(operation, self._b)
                self._arena.sweep()
                checkpoint.get()()
            if self._b.on_cpu and len(calls) - checked_at >= _CALLS_PER_CHECKPOINT:
                calls.append(lambda: checkpoint.get()())
                checked_at = len(calls)
        outputs = [(self._value(name), graph.operands[name]) for name in graph.outputs]
        program = Program(self._target, inputs, outputs, calls, spans, self._arena.nbytes)
        return self._target.finish(program, [graph.operands[name] for name in graph.inputs])

    def _slot(self, b: Builder, operand: Operand) -> Any:
        return b.empty(operand.sizes, carrier(operand.dtype)) if has_buffer(operand) else Cell()

    def _bind(self, name: str, value: Any) -> None:
        if self._uses[name]:
            self._values[name] = value
            if not isinstance(value, Cell):
                self._arena.hold(value)

    def _value(self, name: str) -> Any:
        pending = [name]
        while name not in self._values:
            operand = self._graph.operands[pending[-1]]
            if operand.name in self._values:
                pending.pop()
            elif operand.data is not None and has_buffer(operand):
                self._values[operand.name] = self._b.constant(operand.data, carrier(operand.dtype))
            elif operand.data is not None:
                self._values[operand.name] = Cell()
                self._values[operand.name].value = operand.data
            elif missing := [x for x in self._graph.producers[operand.name].reads if x not in self._values]:
                pending += missing
            else:
                self._operation(self._graph.producers[operand.name], self._b.folding)
        return self._values[name]

    def _operation(self, operation: Operation, b: Builder) -> None:
        inputs = [self._value(name) if name else None for name in operation.inputs]
        outputs = [self._graph.operands.get(name, Operand("")) for name in operation.outputs]
        node = Node(operation, inputs, outputs, b, self)
        try:
            results = self._by_kernel(node)
            if results is None:
                results = self._by_fallback(operation, b)
        except (MusterError, MemoryError):
            raise
        except Exception as error:
            raise RunFailed(f"{operation.describe()} cannot be prepared: {error}") from error
        for operand, value in zip(node.outputs, results, strict=False):
            if operand.name:
                self._bind(operand.name, value)
        self._finish(operation)

    def _finish(self, operation: Operation) -> None:
        for name in operation.reads:
            self._uses[name] -= 1
            if not self._uses[name] and not isinstance(dead := self._values.pop(name, Cell()), Cell):
                self._arena.release(dead)
        if operation in self._concats:
            self._arena.release(self._concats.pop(operation))

    def _by_kernel(self, node: Node) -> Sequence[Any] | None:
        operation = node.operation
        kernel = KERNELS.get(operation.op)
        wanted = [operand for operand in node.outputs if operand.name]
        if kernel is None or not is_plain(operation) or not all(map(has_buffer, wanted)):
            return None
        if any(isinstance(x, Cell) for x in node.inputs):
            return None
        if not all(self._b.is_constant(node.input(index)) for index in kernel.parameters):
            return None
        if wanted and not any(operand.elements for operand in wanted):
            return [self._slot(node.builder, operand) for operand in node.outputs]
        if node.inputs and node.inputs[0] is not None and not node.inputs[0].size and operation.op != "Concat":
            return None
        if wanted and operation.op not in operators.RANDOM:
            # A kernel can give a constant that the graph does not know as one, such as Dropout's mask. Steps on it
            # happen at once, and the kernel's later steps in place must not then be repeated in each run.
            node.builder = node.builder.on(*node.inputs)
        try:
            results = kernel.emit(node.builder, node)
        except Declined:
            return None
        listed: list[Any] = list(results) if isinstance(results, list | tuple) else [results]
        for operand, value in zip(node.outputs, listed, strict=False):
            if operand.name and (value.shape, value.dtype) != (operand.shape, carrier(operand.dtype)):
                raise ValueError(f"its result is {value.dtype}{list(value.shape)}, not {operand.describe()}")
        return listed

    def _by_fallback(self, operation: Operation, b: Builder) -> list[Any]:
        operands = self._graph.operands
        sources = [(self._value(name), operands[name]) for name in operation.reads]
        reads = [
            replace(x, data=load(slot, x), constant=True) if x.name in self._constants else replace(x, constant=False)
            for slot, x in sources
        ]
        writes = [operands[name] for name in operation.writes]
        for operand in writes:
            self._arena.reserve(operand.nbytes)
        function = self._fallback(operation, reads, writes)
        slots = {operand.name: self._slot(b, operand) for operand in writes}

        def call() -> None:
            values = [load(slot, x) if x.data is None else x.data for (slot, _), x in zip(sources, reads, strict=True)]
            for slot, value in zip(slots.values(), function(*values), strict=True):
                store(slot, value)

        b.emit_on_host(call)
        return [slots.get(name) for name in operation.outputs]

    def place_for(self, node: Node, reusable: Sequence[Array], like: Array) -> Array | None:
        if node.builder is not self._b:
            return None
        slot = self._place_in_concat(node, like)
        if slot is not None:
            return slot
        for name, x in zip(node.operation.inputs, node.inputs, strict=True):
            # A value may also be another input, which the kernel reads after it has begun to write.
            offered = sum(x is other for other in reusable) == node.operation.inputs.count(name)
            if offered and (x.shape, x.dtype) == (node.shape, node.dtype):
                block = self._arena.block_of(x)
                last_use = self._uses[name] == node.operation.reads.count(name)
                if block and block.holders == 1 and last_use and is_dense(x) and getattr(x.flags, "writeable", True):
                    return x
        return None

    def _place_in_concat(self, node: Node, like: Array) -> Array | None:
        """Only where the part is one stretch of memory: numpy writes to a strided part slower than it copies."""
        name, operands = node.outputs[0].name, self._graph.operands
        concat = next((x for x in self._graph.consumers.get(name, ()) if x.op == "Concat" and is_plain(x)), None)
        if concat is None or concat.inputs.count(name) > 1 or not has_buffer(whole := operands[concat.outputs[0]]):
            return None
        axis = concat.attributes["axis"] % len(whole.sizes)
        if concat not in self._concats:
            order = memory_order(like)
            if any(whole.sizes[outer] > 1 for outer in order[: order.index(axis)]):
                return None
            self._concats[concat] = self._b.empty_like(like, node.dtype, whole.sizes)
            self._arena.hold(self._concats[concat])
        start = sum(operands[x].sizes[axis] for x in concat.inputs[: concat.inputs.index(name)])
        part = along(self._concats[concat], axis, slice(start, start + node.shape[axis]))
        return part if is_dense(part) else None

    def concat_buffer(self, node: Node) -> Array | None:
        return self._concats.get(node.operation)

    def absorb_affine(self, node: Node, axis: int) -> tuple[Array | None, Array | None]:
        chain = fusion.affine_chain(self._graph, node.outputs[0], axis, self._constants)
        if not chain or node.builder is not self._b:
            return None, None
        affine = fusion.combine(chain, node.outputs[0], lambda name: self._b.to_host(self._value(name)))
        if affine is None:
            return None, None
        for operation in chain:
            self._absorbed.add(operation)
            self._finish(operation)
        node.outputs[0] = self._graph.operands[chain[-1].outputs[0]]
        scale, shift = (None if part is None else self._b.constant(part, node.dtype) for part in affine)
        return scale, shift

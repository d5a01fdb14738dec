"""Frozen records for operands, operations and graphs."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeVar, cast

import ml_dtypes  # noqa: F401 (teaches numpy the name "bfloat16")
import numpy as np
import numpy.typing as npt

from app.graph.types import Layout, OperandType

Array = npt.NDArray[Any]
Shape = tuple[int | None, ...]
T = TypeVar("T")
Rounding = Literal["even", "away"]

# The opset in which JSON and TFLite graphs are read. Stored graphs depend on it, so it never changes.
DEFAULT_OPSET = 23

_PLAIN_TYPES = {
    np.dtype(member.storage): member
    for member in OperandType
    if not (member.is_scalar or member.is_quantized or member is OperandType.TENSOR_OEM_BYTE)
}


@dataclass(frozen=True, slots=True)
class Quantization:
    """real = (stored - zero_point) x scale, with one pair per tensor or one per index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None
    rounding: Rounding = "away"


@dataclass(frozen=True, slots=True, eq=False)
class Operand:
    """A value in a graph. None stands for what is not known, in `dtype`, in `shape` and in each dimension."""

    name: str
    dtype: np.dtype[Any] | None = None
    shape: Shape | None = None
    quantization: Quantization | None = None
    data: Array | None = None
    # True for weights that a setup operation computes, as well as for those with `data`.
    constant: bool = False
    # Set where storage and quantization alone would give another type: scalars, symmetric and OEM types.
    declared_type: OperandType | None = None
    # For an input with dynamic sizes, the shape to assume when a request gives none.
    usual_shape: tuple[int, ...] | None = None
    # For an input with dynamic sizes, the bound on each, if the file sets one.
    largest_shape: tuple[int, ...] | None = None
    # An NNAPI-style extension type, as "name:id".
    extension: str | None = None
    # The serialized ONNX type of a sequence, map or optional value.
    container: bytes | None = None

    @classmethod
    def of(cls, name: str, data: Array, quantization: Quantization | None = None) -> "Operand":
        """A constant that holds `data`."""
        return cls(name, data.dtype, data.shape, quantization, data, constant=True)

    @property
    def type(self) -> OperandType | None:
        if self.declared_type is not None or self.dtype is None or self.extension:
            return self.declared_type
        quantized = self.quantization and _quantized_type(self.dtype.name, self.quantization)
        return quantized or _PLAIN_TYPES.get(self.dtype)

    @property
    def is_static(self) -> bool:
        return self.dtype is not None and self.shape is not None and None not in self.shape

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape, with 1 for each size that is not known."""
        shape = self.shape or ()
        if None not in shape:
            return cast("tuple[int, ...]", shape)
        return tuple(1 if size is None else size for size in shape)

    @property
    def elements(self) -> int:
        return math.prod(self.sizes)

    @property
    def nbytes(self) -> int:
        return self.elements * (self.dtype.itemsize if self.dtype is not None else 4)

    def describe(self) -> str:
        kind = self.extension or (self.type.name if self.type is not None else self.dtype) or "unknown"
        return f"{kind}{describe_shape(self.shape)}"


def describe_shape(shape: Shape | None) -> str:
    return "[...]" if shape is None else "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def _quantized_type(storage: str, quantization: Quantization) -> OperandType | None:
    if storage == "int8":
        per_channel = quantization.axis is not None
        return OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL if per_channel else OperandType.TENSOR_QUANT8_ASYMM_SIGNED
    return {
        "uint8": OperandType.TENSOR_QUANT8_ASYMM,
        "int16": OperandType.TENSOR_QUANT16_SYMM,
        "uint16": OperandType.TENSOR_QUANT16_ASYMM,
    }.get(storage)


@dataclass(frozen=True, slots=True)
class Activation:
    """An elementwise ONNX operator applied to an operation's first output, as part of that operation."""

    op: str
    # Clip's two bounds, or the operator's alpha and beta.
    parameters: tuple[float, ...] = ()


@dataclass(frozen=True, slots=True, order=True)
class Origin:
    """One top-level operation of a model file, as the file states it. Vendor runtimes report in these terms."""

    # The position in the ONNX main graph, the first TFLite subgraph, or the JSON graph's `operations`.
    index: int
    # The name in the file or, where the file has none, the name that Muster gives.
    name: str
    # The file's own word, such as "CONV_2D", "Conv", "com.microsoft.FusedConv" or a TFLite custom code.
    op: str


@dataclass(frozen=True, slots=True, eq=False)
class Operation:
    name: str
    # The operator that devices are asked about: an ONNX name, or "domain.Name".
    op: str
    # An optional input or output that is left out is "".
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    opset: int = DEFAULT_OPSET
    # NHWC: the first input and the first output have their channels last. Weights keep ONNX's order.
    layout: Layout = Layout.NCHW
    activation: Activation | None = None
    # The composite that gives this operation its meaning, where that is not `op` itself.
    definition: str = ""
    # True if it computes on the real values of quantized operands. ONNX's own operations see the stored integers.
    decodes: bool = True
    # Outer operands that the subgraphs in `attributes` read.
    captures: tuple[str, ...] = ()
    # The operation's JSON pointer in the user's graph, for errors.
    pointer: str = ""
    # The file's operations that this one came from, in the file's order. There are several after fusing.
    # Inside a subgraph or an inlined function, it is the top-level operation that holds or calls it.
    origins: tuple[Origin, ...] = ()
    # For an opaque operation, why Muster cannot work it out.
    doubt: str = ""

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(filter(None, self.inputs)) + self.captures

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(filter(None, self.outputs))

    @property
    def subgraphs(self) -> dict[str, "Graph"]:
        return {key: value for key, value in self.attributes.items() if isinstance(value, Graph)}

    def describe(self) -> str:
        return f"Operation '{self.name}' ({self.op})"


@dataclass(frozen=True, eq=False)
class Graph:
    operands: Mapping[str, Operand]
    # In topological order: each comes after the operations that it reads from.
    operations: tuple[Operation, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # Operations on constants alone. They are not placed: a worker runs them once, as it prepares a step.
    setup: tuple[Operation, ...] = ()
    # Every top-level operation of the file, in the file's order. Empty for a subgraph or a part.
    file_operations: tuple[Origin, ...] = ()
    # Those that constant folding left no operation for. A file operation that is neither here nor among
    # the operations' origins is dead: no output depends on it.
    folded: tuple[Origin, ...] = ()
    # Of the file, by its name in `formats/table.py`. None for a subgraph, a part, or a graph that has no file.
    format: str | None = None
    # The dtypes that the file states for its outputs. They count only where none can be inferred.
    stated_dtypes: Mapping[str, np.dtype[Any]] = field(default_factory=dict)
    # Other names by which users may give an input, as a TFLite signature has them.
    input_aliases: Mapping[str, str] = field(default_factory=dict)
    # The same for outputs.
    output_aliases: Mapping[str, str] = field(default_factory=dict)
    # Weights that the file lets a run replace. They are not among `inputs`.
    optional_inputs: frozenset[str] = frozenset()
    # It only stands for a file whose graph Muster does not read. See `outline.py`.
    is_outline: bool = False
    # What the file says of itself, such as its architecture.
    facts: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def producers(self) -> dict[str, Operation]:
        return {name: operation for operation in self.setup + self.operations for name in operation.writes}

    @cached_property
    def consumers(self) -> dict[str, list[Operation]]:
        found: dict[str, list[Operation]] = {}
        for operation in self.setup + self.operations:
            for name in operation.reads:
                found.setdefault(name, []).append(operation)
        return found

    @cached_property
    def free_names(self) -> tuple[str, ...]:
        """The operands that a subgraph reads from the graphs around it."""
        own = {*self.inputs, *self.producers, *(n for n, operand in self.operands.items() if operand.data is not None)}
        return tuple(name for name in dict.fromkeys([*self.consumers, *self.outputs]) if name not in own)

    def by_own_names(self, by_input: Mapping[str, T]) -> dict[str, T]:
        """Replaces each key that is an input's alias by that input's name."""
        return {self.input_aliases.get(name, name): value for name, value in by_input.items()}

    def walk(self) -> Iterator[Operation]:
        """Every operation, those of subgraphs included."""
        for operation in self.setup + self.operations:
            yield operation
            for subgraph in operation.subgraphs.values():
                yield from subgraph.walk()

    def renamed(self, names: Mapping[str, str]) -> "Graph":
        """The graph with operands renamed, in subgraphs too. `names` maps old names to new ones."""

        def new_names(old: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(names.get(name, name) for name in old)

        def with_new_names(operation: Operation) -> Operation:
            inner = {key: subgraph.renamed(names) for key, subgraph in operation.subgraphs.items()}
            return replace(
                operation,
                inputs=new_names(operation.inputs),
                outputs=new_names(operation.outputs),
                captures=new_names(operation.captures),
                attributes={**operation.attributes, **inner},
            )

        operands = [replace(operand, name=names.get(name, name)) for name, operand in self.operands.items()]
        return replace(
            self,
            operands={operand.name: operand for operand in operands},
            operations=tuple(map(with_new_names, self.operations)),
            inputs=new_names(self.inputs),
            outputs=new_names(self.outputs),
            setup=tuple(map(with_new_names, self.setup)),
        )


def with_subgraphs(operation: Operation, subgraphs: Mapping[str, Graph]) -> Operation:
    """The operation holding these subgraphs, with `captures` brought up to date."""
    captures = dict.fromkeys(name for subgraph in subgraphs.values() for name in subgraph.free_names)
    return replace(operation, attributes={**operation.attributes, **subgraphs}, captures=tuple(captures))


def opaque(operation: Operation, doubt: str) -> Operation:
    """An operation of a file that Muster cannot work out. Only what it reads and writes is kept."""
    return Operation(
        operation.name,
        f"opaque.{operation.op}",
        operation.inputs,
        operation.outputs,
        decodes=False,
        captures=operation.captures,
        pointer=operation.pointer,
        origins=operation.origins,
        doubt=doubt,
    )


def unused_name(wanted: str, taken: Mapping[str, object] | set[str]) -> str:
    name = wanted
    number = len(taken)
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    return name

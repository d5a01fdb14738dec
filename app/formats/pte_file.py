"""Reads the outline of an ExecuTorch program. Its graph lies inside its delegates, each in a form of its own."""

import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

from app.errors import InvalidGraph, TooLarge
from app.graph.ir import Graph, Operand, Origin
from app.graph.outline import outline
from app.graph.tensors import MAX_RANK

STATE_FACT = "state"
_MAX_NAME_BYTES = 200
_MAX_LISTED = 4096
_MAX_NAMED = 20
_MAX_VALUES_PER_OPERATION = 4
_MAX_ELEMENTS = 2**40
# Views, and arithmetic on sizes. No delegate is meant to take them.
_BOOKKEEPING = ("executorch_prim::", "aten::sym_size.", "aten::sym_numel")

# From ExecuTorch's program.fbs: the fields that are read, with their numbers. A union takes two, its kind first.
_PROGRAM_PLANS, _PROGRAM_SEGMENTS = 1, 4
_PLAN_NAME, _PLAN_VALUES, _PLAN_INPUTS, _PLAN_OUTPUTS = 0, 2, 3, 4
_PLAN_CHAINS, _PLAN_OPERATORS, _PLAN_DELEGATES = 5, 6, 7
_CHAIN_INSTRUCTIONS = 2
_TENSOR_TYPE, _TENSOR_SIZES, _TENSOR_DIM_ORDER, _TENSOR_DYNAMISM, _TENSOR_EXTRA = 0, 2, 3, 8, 9
_EXTRA_LOCATION = 2
_SEGMENT_OFFSET, _SEGMENT_SIZE = 0, 1
_OPERATOR_NAME, _OPERATOR_OVERLOAD = 0, 1
_UNION_KIND, _UNION_MEMBER = 0, 1
# A scalar's value, a delegate's id, and the index of what a call calls.
_FIRST = 0
# The members of its unions and enums.
_NULL, _INT, _BOOL, _DOUBLE, _TENSOR = 1, 2, 3, 4, 5
_KERNEL_CALL, _DELEGATE_CALL = 1, 2
_STATIC, _BOUNDED = 0, 1
_EXTERNAL = 1
_SCALARS = {_INT: number_types.Int64Flags, _BOOL: number_types.BoolFlags, _DOUBLE: number_types.Float64Flags}
_DTYPES = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"))),
    11: "bool",
    15: "bfloat16",
    27: "uint16",
    28: "uint32",
    29: "uint64",
}
# It follows the identifier in a file that has segments: a mark, its length, the flatbuffer's, and where they start.
_EXTENDED_HEADER = struct.Struct("<4sIQQ")


def recognises(content: memoryview) -> bool:
    return bytes(content[4:8]) == b"ET12"


def read(content: memoryview, max_operations: int) -> Graph:
    method = Method(content)
    method.require_own_weights(max_operations)
    calls = method.calls(max_operations)
    facts = {
        "method": method.name,
        "other methods": _listed([name for name in method.all_names if name != method.name]),
        "delegates": _listed(method.delegates) or "none",
        "portable operators": _listed([call.origin.op for call in calls if not call.is_delegated]) or "none",
        "largest shapes": _listed([f"{x.name} {list(x.largest_shape)}" for x in method.inputs if x.largest_shape]),
        STATE_FACT: "kept in buffers that it changes" if method.holds_state else "",
    }
    stated = {key: text for key, text in facts.items() if text}
    return outline("pte", method.inputs, list(method.outputs.values()), [call.origin for call in calls], stated)


class Call(NamedTuple):
    origin: Origin
    is_delegated: bool


@dataclass(frozen=True)
class TensorArgument:
    operand: Operand
    # Its axes as they lie in memory, outermost first.
    dim_order: tuple[int, ...]


class Method:
    """The one that Muster runs: `forward`, or else the first that takes inputs. Making it reads little of the file."""

    def __init__(self, content: memoryview) -> None:
        with _reporting_damage():
            program = _Table(content, struct.unpack_from("<I", content)[0])
            _require_whole(program, content)
            plans = {plan.text(_PLAN_NAME): plan for plan in program.tables(_PROGRAM_PLANS, _MAX_LISTED, "methods")}
            if not plans:
                raise _unreadable("it has no method")
            with_inputs = (name for name, plan in plans.items() if plan.length(_PLAN_INPUTS))
            self.all_names = list(plans)
            self.name = "forward" if "forward" in plans else next(with_inputs, self.all_names[0])
            self._plan = plan = plans[self.name]
            self.delegates = [x.text(_FIRST) for x in plan.tables(_PLAN_DELEGATES, _MAX_LISTED, "delegated parts")]
            self.operators = [_operator_name(x) for x in plan.tables(_PLAN_OPERATORS, _MAX_LISTED, "operators")]
            # An export fixes each argument that is no tensor, so those are values here, and no inputs of the model.
            self.arguments = [_argument(f"input_{at}", x) for at, x in enumerate(self._values(_PLAN_INPUTS, "inputs"))]
            results = (_result(f"output_{at}", x) for at, x in enumerate(self._values(_PLAN_OUTPUTS, "outputs")))
            # By position among its results, of which some may be None or text.
            self.outputs = {at: operand for at, operand in enumerate(results) if operand}
        if not self.outputs:
            raise InvalidGraph.at("", f"The method '{self.name}' gives no tensor or number. Export one that does.")

    @property
    def inputs(self) -> list[Operand]:
        return [x.operand for x in self.arguments if isinstance(x, TensorArgument)]

    @property
    def holds_state(self) -> bool:
        """PyTorch ends the name of an operator that works in place with an underscore."""
        return any(name.partition(".")[0].endswith("_") for name in self.operators)

    def calls(self, most: int) -> list[Call]:
        """Names count each operator apart, so they stay the same when a new export changes other operators."""
        calls: list[Call] = []
        seen: Counter[str] = Counter()
        with _reporting_damage():
            chains = self._plan.tables(_PLAN_CHAINS, _MAX_LISTED, "chains")
            _require_at_most(sum(chain.length(_CHAIN_INSTRUCTIONS) for chain in chains), most, "instructions")
            for instruction in (x for chain in chains for x in chain.tables(_CHAIN_INSTRUCTIONS, most, "instructions")):
                kind = instruction.number(_UNION_KIND, number_types.Uint8Flags)
                if kind not in (_KERNEL_CALL, _DELEGATE_CALL):
                    continue
                index = instruction.table(_UNION_MEMBER).number(_FIRST, number_types.Uint32Flags)
                op = (self.operators if kind == _KERNEL_CALL else self.delegates)[index]
                if not op.startswith(_BOOKKEEPING):
                    calls.append(Call(Origin(len(calls), f"{op}_{seen[op]}", op), kind == _DELEGATE_CALL))
                    seen[op] += 1
        return calls

    def require_own_weights(self, max_operations: int) -> None:
        with _reporting_damage():
            values = self._plan.tables(_PLAN_VALUES, max_operations * _MAX_VALUES_PER_OPERATION, "values")
            tensors = (value.table(_UNION_MEMBER) for value in values if _kind_of(value) == _TENSOR)
            extras = (tensor.table(_TENSOR_EXTRA) for tensor in tensors if tensor.has(_TENSOR_EXTRA))
            is_external = any(x.number(_EXTRA_LOCATION, number_types.Int8Flags) == _EXTERNAL for x in extras)
        if is_external:
            advice = "Export it again without external_constants."
            raise InvalidGraph.at(
                "", f"This program keeps its weights in a .ptd file, which it does not name. {advice}"
            )

    def _values(self, field: int, what: str) -> "list[_Table]":
        indices = self._plan.numbers(field, number_types.Uint32Flags, _MAX_LISTED, what)
        return [self._plan.table_at(_PLAN_VALUES, index) for index in indices]


def _kind_of(value: "_Table") -> int:
    return value.number(_UNION_KIND, number_types.Uint8Flags)


def _argument(name: str, value: "_Table") -> TensorArgument | float | None:
    kind = _kind_of(value)
    if kind == _NULL:
        return None
    if kind in _SCALARS:
        return value.table(_UNION_MEMBER).number(_FIRST, _SCALARS[kind])
    if kind != _TENSOR:
        raise InvalidGraph.at("", f"'{name}' is text or a list. Export a method that takes tensors and numbers.")
    tensor = value.table(_UNION_MEMBER)
    operand = _operand(name, tensor)
    dim_order = tensor.numbers(_TENSOR_DIM_ORDER, number_types.Uint8Flags, MAX_RANK, "axes in a tensor")
    if sorted(dim_order) != list(range(len(operand.sizes))):
        raise _unreadable(f"the axes of '{name}' are in no order")
    return TensorArgument(operand, dim_order)


def _result(name: str, value: "_Table") -> Operand | None:
    kind = _kind_of(value)
    if kind in _SCALARS:
        return Operand(name, np.dtype(_SCALARS[kind].name), ())
    return _operand(name, value.table(_UNION_MEMBER)) if kind == _TENSOR else None


def _operand(name: str, tensor: "_Table") -> Operand:
    code = tensor.number(_TENSOR_TYPE, number_types.Int8Flags)
    if code not in _DTYPES:
        raise InvalidGraph.at("", f"'{name}' has the scalar type {code}. Export it with plain floats or integers.")
    dtype = np.dtype(_DTYPES[code])
    sizes = tensor.numbers(_TENSOR_SIZES, number_types.Int32Flags, MAX_RANK, "axes in a tensor")
    dynamism = tensor.number(_TENSOR_DYNAMISM, number_types.Int8Flags)
    if dynamism not in (_STATIC, _BOUNDED):
        return Operand(name, dtype, (None,) * len(sizes))
    if min(sizes, default=0) < 0 or np.prod(sizes, dtype=object) > _MAX_ELEMENTS:
        raise _unreadable(f"'{name}' has the impossible shape {list(sizes)}")
    if dynamism == _STATIC:
        return Operand(name, dtype, sizes)
    # The file has a bound for each size, and does not say which of them may be smaller.
    shape = tuple(None if size > 1 else size for size in sizes)
    batch_of_one = (1, *sizes[1:]) if len(sizes) > 1 and sizes[0] > 1 else None
    return Operand(name, dtype, shape, usual_shape=batch_of_one, largest_shape=sizes)


def _operator_name(operator: "_Table") -> str:
    name, overload = operator.text(_OPERATOR_NAME), operator.text(_OPERATOR_OVERLOAD)
    return f"{name}.{overload}" if overload else name


def _listed(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _MAX_NAMED} more" if len(distinct) > _MAX_NAMED else ""
    return ", ".join(distinct[:_MAX_NAMED]) + more


def _require_whole(program: "_Table", content: memoryview) -> None:
    """Weights and delegates lie in segments after the flatbuffer, where nothing else here would miss them."""
    mark, _, _, start = _EXTENDED_HEADER.unpack_from(content, 8)
    if mark != b"eh00":
        return
    # They are in order, so the last one ends last.
    if count := program.length(_PROGRAM_SEGMENTS):
        last = program.table_at(_PROGRAM_SEGMENTS, count - 1)
        offset, size = (last.number(x, number_types.Uint64Flags) for x in (_SEGMENT_OFFSET, _SEGMENT_SIZE))
        if start + offset + size > len(content):
            raise _unreadable("it is cut short")


def _require_at_most(count: int, most: int, what: str) -> None:
    if count > most:
        raise TooLarge(f"The ExecuTorch file has {count:,} {what}, and Muster reads at most {most:,}. Is it damaged?")


def _unreadable(why: str) -> InvalidGraph:
    return InvalidGraph.at("", f"The ExecuTorch file cannot be read: {why}. Export or copy it again.")


@contextmanager
def _reporting_damage() -> Iterator[None]:
    """The flatbuffers package checks nothing, so damage shows as an offset or an index that is out of range."""
    try:
        yield
    except (struct.error, TypeError, IndexError):
        raise _unreadable("it is cut short or damaged") from None


class _Table:
    """A flatbuffer's table, read by field number. Every list has a limit, as a small file can claim a vast one."""

    def __init__(self, content: memoryview, position: int) -> None:
        self._content = content
        self._raw = Table(content, position)

    def _offset(self, field: int) -> int:
        return self._raw.Offset(4 + 2 * field)

    def has(self, field: int) -> bool:
        return self._offset(field) != 0

    def length(self, field: int) -> int:
        return self._raw.VectorLen(self._offset(field)) if self.has(field) else 0

    def number(self, field: int, kind: Any) -> Any:
        offset = self._offset(field)
        return self._raw.Get(kind, self._raw.Pos + offset) if offset else kind.py_type(0)

    def numbers(self, field: int, kind: Any, most: int, what: str) -> tuple[int, ...]:
        return tuple(self._raw.Get(kind, position) for position in self._positions(field, kind.bytewidth, most, what))

    def text(self, field: int) -> str:
        positions = self._positions(field, 1, _MAX_NAME_BYTES, "bytes in a name")
        text = bytes(self._content[positions.start : positions.stop]).decode(errors="replace")
        if not text.isprintable():
            raise _unreadable("a name in it is damaged")
        return text

    def table(self, field: int) -> "_Table":
        if not self.has(field):
            raise IndexError(field)
        return self._pointed_at(self._raw.Pos + self._offset(field))

    def table_at(self, field: int, index: int) -> "_Table":
        if index >= self.length(field):
            raise IndexError(index)
        return self._pointed_at(self._raw.Vector(self._offset(field)) + 4 * index)

    def tables(self, field: int, most: int, what: str) -> "list[_Table]":
        return [self._pointed_at(position) for position in self._positions(field, 4, most, what)]

    def _positions(self, field: int, width: int, most: int, what: str) -> range:
        count = self.length(field)
        start = self._raw.Vector(self._offset(field)) if count else 0
        if start + count * width > len(self._content):
            raise IndexError(count)
        _require_at_most(count, most, what)
        return range(start, start + count * width, width)

    def _pointed_at(self, position: int) -> "_Table":
        return _Table(self._content, self._raw.Indirect(position))

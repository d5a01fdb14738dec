"""Whether a device runs an operation, and every reason why not."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from app.capability.document import Capabilities, FloatingPoint
from app.capability.facts import facts_of
from app.capability.reasons import Reason, ReasonCode, mismatch
from app.capability.rules import Allowed, Rule, TensorRule
from app.graph.expand import composite_of, is_known
from app.graph.ir import Graph, Operand, Operation, describe_shape
from app.graph.operators import attribute
from app.graph.types import OperandType


class ComputeMode(IntEnum):
    """How a device takes an operation."""

    REFUSED = 0
    NATIVE = 1
    # float16 computed as float32.
    WIDENED = 2
    # float32 computed as float16. Only ever for a relaxed request.
    NARROWED = 3


RETYPED: dict[ComputeMode, dict[OperandType | None, OperandType]] = {
    ComputeMode.NATIVE: {},
    ComputeMode.WIDENED: {
        OperandType.TENSOR_FLOAT16: OperandType.TENSOR_FLOAT32,
        OperandType.FLOAT16: OperandType.FLOAT32,
    },
    ComputeMode.NARROWED: {
        OperandType.TENSOR_FLOAT32: OperandType.TENSOR_FLOAT16,
        OperandType.FLOAT32: OperandType.FLOAT16,
    },
}
_ANYTHING = Rule()


@dataclass(frozen=True, eq=False)
class Support:
    """The parts of a document that decide support. Devices with equal parts share one instance."""

    operations: Mapping[str, Rule] | None
    floating_point: FloatingPoint
    extension_types: frozenset[str]
    max_allocation_bytes: int | None

    @staticmethod
    def of(capabilities: Capabilities) -> "Support":
        extensions = capabilities.extensions or ()
        types = frozenset(f"{each.name}:{kind.type}" for each in extensions for kind in each.operand_types)
        largest = capabilities.memory.max_allocation_bytes if capabilities.memory else None
        floats, rules = capabilities.floating_point or FloatingPoint(), None
        if capabilities.operations is not None:
            rules = {op: _shared_rule(rule) for op, rule in sorted(capabilities.operations.items())}
        listed = None if rules is None else tuple((op, id(rule)) for op, rule in rules.items())
        key = listed, floats.model_dump_json(), types, largest
        return _supports.setdefault(key, Support(rules, floats, types, largest))


_supports: WeakValueDictionary[Any, Support] = WeakValueDictionary()
_rules: WeakValueDictionary[str, Rule] = WeakValueDictionary()


def _shared_rule(rule: Rule) -> Rule:
    return _rules.setdefault(rule.model_dump_json(exclude_none=True), rule)


@dataclass(eq=False)
class SupportCheck:
    """One operation, to be put to many devices. It remembers what each rule said of it."""

    operation: Operation
    graph: Graph
    _answers: dict[tuple[int, ComputeMode], tuple[Rule, list[Reason]]] = field(default_factory=dict)

    def form_on(self, support: Support, relaxed: bool) -> ComputeMode:
        for form in self._forms:
            if (relaxed or form is not ComputeMode.NARROWED) and next(
                self._refusals(support, form, relaxed), None
            ) is None:
                return form
        return ComputeMode.REFUSED

    def reasons(self, support: Support, relaxed: bool) -> list[Reason]:
        if self.form_on(support, relaxed):
            return []
        return list({reason.detail: reason for reason in self._refusals(support, ComputeMode.NATIVE, relaxed)}.values())

    @cached_property
    def _tensors(self) -> list[tuple[str, Operand]]:
        sides = (("input", self.operation.inputs), ("output", self.operation.outputs))
        return [(f"{side} {at}", self.graph.operands[x]) for side, names in sides for at, x in enumerate(names) if x]

    @cached_property
    def _types(self) -> list[OperandType]:
        return sorted({operand.type for _, operand in self._tensors if operand.type is not None})

    @cached_property
    def _forms(self) -> list[ComputeMode]:
        return [form for form, changes in RETYPED.items() if not changes or changes.keys() & set(self._types)]

    @cached_property
    def _precisions(self) -> dict[ComputeMode, list[Any]]:
        found = {form: {RETYPED[form].get(kind, kind).precision for kind in self._types} for form in self._forms}
        return {form: sorted(filter(None, precisions)) for form, precisions in found.items()}

    @cached_property
    def _extensions(self) -> list[str]:
        return sorted({operand.extension for _, operand in self._tensors if operand.extension})

    @cached_property
    def _largest_bytes(self) -> int:
        return max(operand.nbytes for _, operand in self._tensors)

    @cached_property
    def _facts(self) -> dict[str, Any]:
        return facts_of(self.operation, self.graph)

    @cached_property
    def _inner(self) -> list["SupportCheck"]:
        return [SupportCheck(x, graph) for graph in self.operation.subgraphs.values() for x in graph.operations]

    @cached_property
    def _unlisted(self) -> Reason:
        op = self.operation.op
        detail = f"{op} is not among the device's operators."
        return Reason(code=ReasonCode.OPERATOR_UNSUPPORTED, detail=detail, needed=op, op=op)

    @cached_property
    def _assumed(self) -> Rule | None:
        """A device that lists no operators runs all that are standard, but no vendor's own."""
        return _ANYTHING if is_known(self.operation) else None

    def _refusals(self, support: Support, form: ComputeMode, relaxed: bool) -> Iterator[Reason]:
        op, rules = self.operation.op, support.operations
        rule = self._assumed if rules is None else rules.get(self.operation.definition) or rules.get(op)
        if rule is None:
            yield self._unlisted
        else:
            if (id(rule), form) not in self._answers:
                self._answers[id(rule), form] = rule, list(self._broken(rule, form))
            yield from self._answers[id(rule), form][1]
        for precision in self._precisions[form]:
            if support.floating_point.of(precision).supported is False:
                yield mismatch(ReasonCode.PRECISION_UNSUPPORTED, op, f"{precision} precision", "none", op)
        for extension in self._extensions:
            if extension not in support.extension_types:
                listed = ", ".join(sorted(support.extension_types)) or "no extension types"
                yield mismatch(ReasonCode.EXTENSION_UNSUPPORTED, op, f"the type {extension}", listed, op)
        if (limit := support.max_allocation_bytes) and self._largest_bytes > limit:
            yield mismatch(
                ReasonCode.MEMORY_EXCEEDED, op, f"a {self._largest_bytes}-byte tensor", f"{limit} at most", op
            )
        for inner in self._inner:
            for reason in inner.reasons(support, relaxed):
                yield reason.model_copy(update={"detail": f"Inside {op}, {reason.detail}"})

    def _broken(self, rule: Rule, form: ComputeMode) -> Iterator[Reason]:
        operation, op = self.operation, self.operation.op
        if rule.wrong:
            yield Reason(code=ReasonCode.KNOWN_WRONG, detail=f"{op} gives wrong results: {rule.wrong}", op=op)
        yield from self._broken_tensors(rule, form)
        if not (rule.min_opset or 0) <= operation.opset <= (rule.max_opset or operation.opset):
            span = f"opsets {rule.min_opset or 1} to {rule.max_opset or 'the newest'}"
            yield mismatch(ReasonCode.OPSET_UNSUPPORTED, op, f"opset {operation.opset}", span, op)
        tests = [(key, self._attribute(key), allowed) for key, allowed in (rule.attributes or {}).items()]
        tests += [(key, self._facts.get(key), allowed) for key, allowed in (rule.facts or {}).items()]
        for key, value, allowed in tests:
            if value is not None and not _passes(value, allowed):
                yield mismatch(ReasonCode.ATTRIBUTE_UNSUPPORTED, f"{op} {key}", _shown(value), _described(allowed), op)
        if rule.any_of:
            failures = [list(self._broken(alternative, form)) for alternative in rule.any_of]
            if all(failures):
                nearest = " ".join(reason.detail for reason in min(failures, key=len))
                detail = f"{op} meets none of {len(failures)} alternatives. The nearest fails on {nearest}"
                yield Reason(code=ReasonCode.NO_ALTERNATIVE, detail=detail, op=op)

    def _attribute(self, key: str) -> Any:
        composite = composite_of(self.operation)
        defaults = composite.expansion.__kwdefaults__ if composite else None
        return attribute(self.operation, key, (defaults or {}).get(key))

    def _broken_tensors(self, rule: Rule, form: ComputeMode) -> Iterator[Reason]:
        op, first = self.operation.op, self._tensors[0][0]
        constants = {f"input {at}" for at in rule.constant_inputs or ()}
        for place, operand in self._tensors:
            subject, kind = f"{op} {place}", RETYPED[form].get(operand.type, operand.type)
            own = (rule.inputs or {}).get(place.removeprefix("input "))
            types = rule.types if place == first else None
            yield from _of_tensor(op, subject, operand, kind, rule, types, rule.min_rank if place == first else None)
            if own is not None:
                yield from _of_tensor(op, subject, operand, kind, own, own.types, own.min_rank)
            if place.startswith("output"):
                yield from _of_tensor(op, subject, operand, kind, _ANYTHING, rule.output_types, None)
            if place in constants and not operand.constant:
                yield mismatch(ReasonCode.CONSTANT_REQUIRED, subject, "a computed value", "constants only", op)
            if rule.static_shapes and not operand.is_static:
                shape = f"the shape {describe_shape(operand.shape)}"
                yield mismatch(ReasonCode.DYNAMIC_SHAPE, subject, shape, "static shapes only", op)


def _of_tensor(
    op: str,
    subject: str,
    operand: Operand,
    kind: OperandType | None,
    limits: TensorRule,
    types: list[OperandType] | None,
    min_rank: int | None,
) -> Iterator[Reason]:
    if types is not None and kind not in types and not operand.extension:
        needed = kind.name if kind is not None else operand.describe()
        yield mismatch(ReasonCode.TYPE_UNSUPPORTED, subject, needed, ", ".join(x.name for x in types) or "no type", op)
    if operand.shape is None:
        return
    rank = len(operand.shape)
    if rank < (min_rank or 0):
        yield mismatch(ReasonCode.RANK_UNSUPPORTED, subject, f"rank {rank}", f"{min_rank} at least", op)
    if limits.max_rank is not None and rank > limits.max_rank:
        yield mismatch(ReasonCode.RANK_UNSUPPORTED, op, f"rank {rank}", f"{limits.max_rank} at most", op)
    if limits.max_dimension is not None and (size := max(operand.sizes, default=0)) > limits.max_dimension:
        yield mismatch(ReasonCode.SIZE_UNSUPPORTED, subject, f"a size of {size}", f"{limits.max_dimension} at most", op)
    if limits.max_elements is not None and operand.elements > limits.max_elements:
        needed = f"{operand.elements} elements"
        yield mismatch(ReasonCode.SIZE_UNSUPPORTED, subject, needed, f"{limits.max_elements} at most", op)


def _passes(value: Any, allowed: Allowed) -> bool:
    if isinstance(value, tuple):
        whole = allowed.in_ is not None and list(value) in allowed.in_
        return whole or all(_passes(element, allowed) for element in value)
    if not isinstance(value, int | float):
        return allowed.in_ is None or str(value).lower() in [str(option).lower() for option in allowed.in_]
    # Attributes are float32, and rules are written in decimal.
    slack = abs(value) * 1e-6 if isinstance(value, float) else 0
    numbers = [option for option in allowed.in_ or () if isinstance(option, int | float)]
    return (
        (allowed.in_ is None or any(abs(value - option) <= slack for option in numbers))
        and (allowed.min is None or value + slack >= allowed.min)
        and (allowed.max is None or value - slack <= allowed.max)
        and (allowed.odd is None or (value % 2 == 1) == allowed.odd)
    )


def _shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else json.dumps(value, default=str)[:200]


def _described(allowed: Allowed) -> str:
    parts = [" or ".join(map(_shown, allowed.in_))] if allowed.in_ is not None else []
    parts += [
        f"{bound:g} at {end}" for bound, end in ((allowed.min, "least"), (allowed.max, "most")) if bound is not None
    ]
    parts += [] if allowed.odd is None else ["odd only" if allowed.odd else "even only"]
    return ", ".join(parts)

"""What share of the fleet has each operator, operand type and floating-point flag."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from app.base.names import natural
from app.capability.document import FLT_MAX, FloatFlag
from app.capability.index import ROWS, TIME, CapabilityIndex
from app.capability.operator_names import may_be_newer
from app.capability.tflite_names import BUILTIN_NAMES
from app.errors import NotFound
from app.fleet.device import Device
from app.graph.names import canonical_operator
from app.graph.operators import standard_operators
from app.graph.types import OperandType, Precision
from app.services.devices.revisions import Revisions

# Whether a device has the thing, or None if it does not say.
Test = Callable[[CapabilityIndex], bool | None]
FLAG_KEYS = [f"{precision} {flag}".strip() for precision in Precision for flag in ("", *FloatFlag)]


@dataclass(frozen=True)
class Share:
    kind: str
    key: str
    having: int
    # Devices that say nothing: they list no operators, do not state the flag, or have no figure for the type.
    unknown: int


def _test(kind: str, key: str) -> Test:
    if kind == "operator" and (canonical_operator(key) == key or may_be_newer(key) or key in BUILTIN_NAMES):
        return lambda x: None if (rules := x.support.operations) is None else key in rules and not rules[key].wrong
    if kind == "type" and (operand_type := OperandType.lookup(key)) is not None:
        return partial(_has_type, operand_type)
    if kind == "flag" and key in FLAG_KEYS:
        precision, _, flag = key.partition(" ")
        if flag:
            return lambda x: x.support.floating_point.of(Precision(precision)).has(FloatFlag(flag))
        return lambda x: x.support.floating_point.of(Precision(precision)).supported
    raise NotFound(f"There is no {kind[:20]} '{key[:100]}'.")


def _has_type(operand_type: OperandType, index: CapabilityIndex) -> bool | None:
    """A missing speed figure says nothing. Only a precision that is stated to be absent does."""
    precision = operand_type.precision
    if precision and index.support.floating_point.of(precision).supported is False:
        return False
    return True if index.exec_time(operand_type) is not None else None


def shares(devices: Iterable[Device]) -> tuple[int, list[Share]]:
    """How many devices have capabilities, and each share among them. Devices that are alike are asked once."""
    indexes = [device.capabilities for device in devices if device.capabilities]
    return len(indexes), _flag_and_operator_shares(indexes) + _type_shares(indexes)


def _flag_and_operator_shares(indexes: list[CapabilityIndex]) -> list[Share]:
    example_of = {index.support: index for index in indexes}
    counts = Counter(index.support for index in indexes)
    listed = {op for support in counts for op in support.operations or ()}
    operators = sorted(listed, key=lambda op: (op not in standard_operators(), op))
    found = []
    for kind, keys in (("flag", FLAG_KEYS), ("operator", operators)):
        for key in keys:
            test = _test(kind, key)
            totals = Counter[bool | None]()
            for support, count in counts.items():
                totals[test(example_of[support])] += count
            found.append(Share(kind, key, totals[True], totals[None]))
    return found


def _type_shares(indexes: list[CapabilityIndex]) -> list[Share]:
    if not indexes:
        return []
    stated = np.sum([index.performance[:, TIME] < FLT_MAX for index in indexes], axis=0)
    kinds = [kind for kind in OperandType if stated[ROWS[kind]]]
    answers = {kind: Counter(_has_type(kind, index) for index in indexes) for kind in kinds}
    return [Share("type", kind.name, counts[True], counts[None]) for kind, counts in answers.items()]


def split(devices: Iterable[Device], kind: str, key: str) -> dict[bool | None, list[Device]]:
    """The devices that have it, lack it, and do not say."""
    test = _test(kind, key)
    groups: dict[bool | None, list[Device]] = {True: [], False: [], None: []}
    for device in devices:
        if device.capabilities:
            groups[test(device.capabilities)].append(device)
    return groups


def by_product(chosen: Mapping[bool | None, list[Device]], fleet: Iterable[Device]) -> list[tuple[str, list[str]]]:
    """The chosen devices' products, each with all its devices in the fleet. Those that have it now come first."""
    names = defaultdict(list)
    for device in fleet:
        names[_product_of(device)].append(device.name)
    groups = (sorted(map(_product_of, chosen[answer]), key=natural) for answer in (True, False, None))
    return [(product, names[product]) for product in dict.fromkeys(itertools.chain(*groups))]


def _product_of(device: Device) -> str:
    return device.product or device.name


class FirstDriver(NamedTuple):
    # None if the device did not name it.
    version: str | None


def first_driver(revisions: Revisions, names: Collection[str], kind: str, key: str) -> FirstDriver | None:
    """The lowest driver version with which one of these devices had it. None if none ever did."""
    test = _test(kind, key)
    for driver, documents in revisions.by_driver(names):
        if any(map(test, documents)):
            return FirstDriver(driver)
    return None

"""What share of the fleet has each operator, operand type and floating-point flag."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from app.capability.document import FLT_MAX, Capabilities, FloatFlag
from app.capability.index import ROWS, TIME, CapabilityIndex
from app.capability.operator_names import may_be_newer
from app.capability.tflite_names import BUILTIN_NAMES
from app.errors import NotFound
from app.fleet.device import Device
from app.fleet.snapshot import Fleet
from app.graph.names import canonical_operator
from app.graph.operators import standard_operators
from app.graph.types import OperandType, Precision
from app.services.devices.revisions import Revisions

_PRODUCTS_TRACED = 25
_REVISIONS_TRACED = 200
# Whether a device has the thing, or None if it does not say.
Test = Callable[[CapabilityIndex], bool | None]
FLAG_KEYS = [f"{precision} {flag}".strip() for precision in Precision for flag in ("", *FloatFlag)]


@dataclass(frozen=True)
class Share:
    kind: str
    key: str
    having: int
    # Devices that say nothing: they list no operators, or do not state the flag.
    unknown: int


def _test(kind: str, key: str) -> Test:
    if kind == "operator" and (canonical_operator(key) == key or may_be_newer(key) or key in BUILTIN_NAMES):
        return lambda x: None if (rules := x.support.operations) is None else key in rules and not rules[key].wrong
    if kind == "type" and (operand_type := OperandType.lookup(key)) is not None:
        return lambda x: x.exec_time(operand_type) is not None
    if kind == "flag" and key in FLAG_KEYS:
        precision, _, flag = key.partition(" ")
        if flag:
            return lambda x: x.support.floating_point.of(Precision(precision)).has(FloatFlag(flag))
        return lambda x: x.support.floating_point.of(Precision(precision)).supported
    raise NotFound(f"There is no {kind[:20]} '{key[:100]}'.")


def shares(fleet: Fleet, selector: str) -> tuple[int, list[Share]]:
    """How many devices have capabilities, and each share among them. Devices that are alike are asked once."""
    devices = (fleet[slot] for slot in np.flatnonzero(fleet.matching(selector)).tolist())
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
    return [Share("type", kind.name, int(stated[ROWS[kind]]), 0) for kind in OperandType if stated[ROWS[kind]]]


def split(fleet: Fleet, selector: str, kind: str, key: str) -> dict[bool | None, list[Device]]:
    """The devices that have it, lack it, and do not say."""
    test = _test(kind, key)
    groups: dict[bool | None, list[Device]] = {True: [], False: [], None: []}
    for device in map(fleet.__getitem__, fleet.by_name(selector).tolist()):
        if device.capabilities:
            groups[test(device.capabilities)].append(device)
    return groups


def first_drivers(revisions: Revisions, having: list[Device], kind: str, key: str) -> list[tuple[Device, str | None]]:
    """For one device of each product, the earliest driver version with which it had the thing."""
    test = _test(kind, key)
    one_per_product = list({device.product or device.name: device for device in having}.values())
    return [(device, _first_driver(revisions, device.name, test)) for device in one_per_product[:_PRODUCTS_TRACED]]


def _first_driver(revisions: Revisions, name: str, test: Test) -> str | None:
    oldest_first = revisions.history(name, _REVISIONS_TRACED).items[::-1]
    last_revision_by_driver = {info.driver_version: info.revision for info in oldest_first}
    for driver, number in last_revision_by_driver.items():
        if test(CapabilityIndex.of(Capabilities.model_validate(revisions.get(name, number).capabilities))):
            return driver
    return None

"""What share of the fleet has each operator, operand type and floating-point flag."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from app.capability.document import FLT_MAX, Capabilities, FloatFlag
from app.capability.index import ROWS, CapabilityIndex
from app.errors import NotFound
from app.fleet.device import Device
from app.fleet.snapshot import Fleet
from app.graph.names import canonical_operator
from app.graph.operators import standard_operators
from app.graph.types import OperandType, Precision
from app.services.devices.revisions import CapabilityRevisions

_PRODUCTS_TRACED = 25
_REVISIONS_TRACED = 200
FLAG_KEYS = [f"{precision} {flag}".strip() for precision in Precision for flag in ("", *FloatFlag)]


@dataclass(frozen=True)
class Share:
    kind: str
    key: str
    having: int
    # Devices that say nothing: they list no operators, or do not state the flag.
    unknown: int


def _test(kind: str, key: str) -> Callable[[CapabilityIndex], bool | None]:
    if kind == "operator" and canonical_operator(key) == key:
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
    profiles = [x for slot in np.flatnonzero(fleet.matching(selector)).tolist() if (x := fleet[slot].capabilities)]
    examples, counts = {x.support: x for x in profiles}, Counter(x.support for x in profiles)
    listed = {op for support in examples for op in support.operations or ()}
    keys = [("flag", key) for key in FLAG_KEYS]
    keys += [("operator", op) for op in sorted(listed, key=lambda op: (op not in standard_operators(), op))]
    found = []
    for kind, key in keys:
        test, totals = _test(kind, key), Counter[bool | None]()
        for support, count in counts.items():
            totals[test(examples[support])] += count
        found.append(Share(kind, key, totals[True], totals[None]))
    stated = np.sum([x.performance[:, 0] < FLT_MAX for x in profiles], axis=0) if profiles else np.zeros(len(ROWS))
    found += [Share("type", kind.name, int(stated[ROWS[kind]]), 0) for kind in OperandType if stated[ROWS[kind]]]
    return len(profiles), found


def split(fleet: Fleet, selector: str, kind: str, key: str) -> dict[bool | None, list[Device]]:
    """The devices that have it, lack it, and do not say."""
    test = _test(kind, key)
    groups: dict[bool | None, list[Device]] = {True: [], False: [], None: []}
    for device in map(fleet.__getitem__, fleet.by_name(selector).tolist()):
        if device.capabilities:
            groups[test(device.capabilities)].append(device)
    return groups


def first_drivers(
    revisions: CapabilityRevisions, having: list[Device], kind: str, key: str
) -> list[tuple[Device, str | None]]:
    """For one device of each product, the earliest driver version with which it had the thing."""
    test, found = _test(kind, key), []
    for device in list({device.product or device.name: device for device in having}.values())[:_PRODUCTS_TRACED]:
        last_by_driver = {
            x.driver_version: x.revision for x in revisions.history(device.name, _REVISIONS_TRACED).items[::-1]
        }
        documents = (
            (driver, revisions.get(device.name, number).capabilities) for driver, number in last_by_driver.items()
        )
        found.append(
            (
                device,
                next(
                    (driver for driver, x in documents if test(CapabilityIndex.of(Capabilities.model_validate(x)))),
                    None,
                ),
            )
        )
    return found

"""What would make a model faster. Each piece of advice is priced by planning again."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from app.base.units import counted, duration
from app.capability.index import row_of
from app.errors import Invalid, NoDevice
from app.fleet.device import Device
from app.fleet.snapshot import Fleet
from app.graph.ir import describe_shape
from app.graph.resolve import resolve
from app.graph.types import OperandType
from app.planning import hosts
from app.planning.cost.workload import Workload
from app.planning.eligible import EligibleDevices
from app.planning.evidence import FleetEvidence
from app.planning.place import place
from app.schemas.plan_options import PlanOptions
from app.schemas.plans import Advice, Plan

_OPERATORS_TRIED = 6
_HOSTS_TRIED = 3
_WORTH_SAYING = 0.98


def advise(
    workload: Workload, fleet: Fleet, options: PlanOptions, evidence: FleetEvidence, plan: Plan | None
) -> list[Advice]:
    """Most time saved first. `plan` is None when there is no feasible one."""
    adviser = _Adviser(EligibleDevices(workload, fleet, options.model_copy(update={"limit": 0}), evidence), plan)
    found = [*adviser.shapes(), *adviser.switches(), *adviser.operators()]
    return sorted(found, key=lambda advice: (-(advice.saved_us or 0), advice.estimated_us or np.inf))


class _Adviser:
    def __init__(self, field: EligibleDevices, plan: Plan | None) -> None:
        self._field, self._plan = field, plan

    def _replan(self, workload: Workload, fleet: Fleet | None = None, **changes: Any) -> Plan | None:
        field = self._field
        evidence = field.evidence if workload is field.workload else field.evidence.without_measurements()
        with contextlib.suppress(NoDevice, Invalid):
            return place(workload, fleet or field.fleet, field.options.model_copy(update=changes), evidence)
        return None

    def _priced(self, kind: str, action: str, new: Plan | None, old: Plan | None, **more: Any) -> Iterator[Advice]:
        before, after = old.estimated_us if old else None, new.estimated_us if new else None
        if new is None or (old and (after is None or (before is not None and after > before * _WORTH_SAYING))):
            return
        outcome = f"{duration(after)} on {' + '.join(new.shares)}" if after is not None else f"it runs on {new.device}"
        instead = "" if before is None else f", instead of {duration(before)}"
        saved = None if before is None or after is None else round(before - after, 3)
        yield Advice(kind=kind, detail=f"{action}: {outcome}{instead}.", estimated_us=after, saved_us=saved, **more)

    def shapes(self) -> Iterator[Advice]:
        workload, plan = self._field.workload, self._plan
        shapes = {name: workload.graph.operands[name].sizes for name in workload.dynamic_inputs}
        try:
            fixed = Workload(resolve(workload.graph, shapes)) if shapes else None
        except Invalid:
            return  # The model does not work with its open sizes at 1, and nothing says what they should be.
        if fixed is not None:
            # Today's plan is priced at the same sizes, so that the two figures compare.
            same = {x: step.device for step in plan.steps for x in step.operations if x in fixed.index} if plan else {}
            old = self._replan(fixed, pin=same, exclude={}) if plan else None
            listed = ", ".join(f"'{name}' to {describe_shape(shape)}" for name, shape in shapes.items())
            yield from self._priced("shapes", f"Fix the shape of {listed}", self._replan(fixed), old or plan)

    def switches(self) -> Iterator[Advice]:
        workload, options = self._field.workload, self._field.options
        if not options.relaxed and any(work.type is OperandType.TENSOR_FLOAT32 for work in workload.works):
            yield from self._priced("relaxed", "Allow float16", self._replan(workload, relaxed=True), self._plan)
        if not options.across_hosts:
            new = self._replan(workload, across_hosts=True)
            yield from self._priced("acrossHosts", "Allow a plan across hosts", new, self._plan)

    def operators(self) -> Iterator[Advice]:
        field, devices = self._field, self._promising()
        refused: dict[str, dict[str, set[str]]] = {}
        for device in devices:
            for name, _ in field.refusals(device):
                op = field.workload.operations[field.workload.index[name]].op
                refused.setdefault(op, {}).setdefault(device.name, set()).add(name)
        counts = Counter({op: max(map(len, by_device.values())) for op, by_device in refused.items()})
        for op, _ in counts.most_common(_OPERATORS_TRIED):
            new = self._replan(field.workload.assuming_supported(op), Fleet.of(*devices), devices=None, selector=None)
            refuser = next((name for name in (new.shares if new else ()) if name in refused[op]), None)
            if new and refuser:
                names = sorted(refused[op][refuser], key=field.workload.index.__getitem__)
                splits = len(self._plan.steps) - len(new.steps) if self._plan else 0
                cause = f", which causes {counted(splits, 'split')}" if splits > 0 else ""
                action = f"{refuser} refuses {counted(len(names), f'{op} operation')}{cause}. With that gone"
                yield from self._priced("operator", action, new, self._plan, op=op, operations=names[:100])

    def _promising(self) -> list[Device]:
        """The plan's host, and those of the devices that would be fastest if only they took the graph."""
        field, fleet = self._field, self._field.fleet
        kind = next(
            (work.type for work in sorted(field.workload.works, key=lambda x: -x.flops) if work.type is not None), None
        )
        row = row_of(kind, field.options.relaxed)
        ratios = fleet.column(
            ("ratio", row), lambda x: x.capabilities.performance[row, 0] if x.capabilities else np.inf, np.float64
        )
        refusing = field.usable[np.isinf(field.alone[field.usable, 0])]
        leaders = refusing[np.argsort(ratios[refusing], kind="stable")[:_HOSTS_TRIED]].tolist()
        leaders += [fleet.slots[name] for name in (self._plan.shares if self._plan else ())]
        numbers, slots = fleet.hosts(), set(leaders)
        for number in set(numbers[leaders].tolist()):
            slots.update(hosts.shortlist(field, field.usable[numbers[field.usable] == number]))
        return [fleet[slot] for slot in sorted(slots)]

"""What would make a model faster. Each piece of advice is priced by planning again."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from app.base.units import counted, duration
from app.capability.index import TIME, row_of
from app.errors import Invalid, NoDevice
from app.fleet.device import Device
from app.fleet.snapshot import Fleet
from app.graph.ir import describe_shape
from app.graph.resolve import resolve
from app.graph.types import OperandType
from app.planning.cost.workload import Workload
from app.planning.eligible import EligibleDevices
from app.planning.evidence import FleetEvidence
from app.planning.place import place
from app.planning.search import hosts
from app.schemas.plan_options import PlanOptions
from app.schemas.plans import Advice, Plan

_OPERATORS_TRIED = 6
_HOSTS_TRIED = 3
_OPERATIONS_LISTED = 100
# Advice is given only if the new time is at most this share of the old.
_WORTH_SAYING = 0.98


def advise(
    workload: Workload, fleet: Fleet, options: PlanOptions, evidence: FleetEvidence, plan: Plan | None
) -> list[Advice]:
    """Most time saved first. `plan` is None when there is no feasible one."""
    adviser = _Adviser(EligibleDevices(workload, fleet, options.model_copy(update={"limit": 0}), evidence), plan)
    found = [*adviser.on_shapes(), *adviser.on_options(), *adviser.on_operators()]
    return sorted(found, key=lambda advice: (-(advice.saved_us or 0), advice.estimated_us or np.inf))


class _Adviser:
    def __init__(self, eligible: EligibleDevices, plan: Plan | None) -> None:
        self._eligible = eligible
        self._workload = eligible.workload
        self._plan = plan
        self._steps = plan.steps if plan else []

    def on_shapes(self) -> Iterator[Advice]:
        """What fixing each unknown size at 1 would gain."""
        graph = self._workload.graph
        shapes = {name: graph.operands[name].sizes for name in self._workload.dynamic_inputs}
        if not shapes:
            return
        try:
            fixed = Workload(resolve(graph, shapes))
        except Invalid:
            return  # The model does not work with those sizes, and nothing says what they should be.
        # The current plan is priced at the same sizes, so that the two figures compare.
        pins = {name: step.device for step in self._steps for name in step.operations if name in fixed.index}
        old = self._replan(fixed, pin=pins, exclude={}) if self._plan else None
        listed = ", ".join(f"'{name}' to {describe_shape(shape)}" for name, shape in shapes.items())
        yield from _if_better("shapes", f"Fix the shape of {listed}", self._replan(fixed), old or self._plan)

    def on_options(self) -> Iterator[Advice]:
        workload = self._workload
        options = self._eligible.options
        if not options.relaxed and any(work.type is OperandType.TENSOR_FLOAT32 for work in workload.works):
            yield from _if_better("relaxed", "Allow float16", self._replan(workload, relaxed=True), self._plan)
        if not options.across_hosts:
            new = self._replan(workload, across_hosts=True)
            yield from _if_better("acrossHosts", "Allow a plan across hosts", new, self._plan)

    def on_operators(self) -> Iterator[Advice]:
        """What it would gain if no device refused an operator, for those that are refused most often."""
        devices = self._promising_devices()
        refused = self._refused_operations(devices)
        counts = Counter({op: max(map(len, by_device.values())) for op, by_device in refused.items()})
        for op, _ in counts.most_common(_OPERATORS_TRIED):
            new = self._replan(self._workload.assuming_supported(op), Fleet.of(*devices), devices=None, selector=None)
            if new is None:
                continue
            refuser = next((name for name in new.shares if name in refused[op]), None)
            if refuser is None:
                continue
            names = sorted(refused[op][refuser], key=self._workload.index.__getitem__)
            splits = len(self._steps) - len(new.steps)
            cause = f", which causes {counted(splits, 'split')}" if splits > 0 else ""
            action = f"{refuser} refuses {counted(len(names), f'{op} operation')}{cause}. With that gone"
            yield from _if_better("operator", action, new, self._plan, op=op, operations=names[:_OPERATIONS_LISTED])

    def _replan(self, workload: Workload, fleet: Fleet | None = None, **changed_options: Any) -> Plan | None:
        eligible = self._eligible
        evidence = eligible.evidence if workload is self._workload else eligible.evidence.without_measurements()
        try:
            return place(
                workload, fleet or eligible.fleet, eligible.options.model_copy(update=changed_options), evidence
            )
        except (NoDevice, Invalid):
            return None

    def _refused_operations(self, devices: list[Device]) -> dict[str, dict[str, set[str]]]:
        """The names of refused operations, by operator and then by device."""
        refused: dict[str, dict[str, set[str]]] = {}
        for device in devices:
            for name, _ in self._eligible.refusals(device):
                op = self._workload.operations[self._workload.index[name]].op
                refused.setdefault(op, {}).setdefault(device.name, set()).add(name)
        return refused

    def _promising_devices(self) -> list[Device]:
        """The devices on the plan's hosts, and on the hosts of the fastest devices that cannot run the whole graph."""
        eligible = self._eligible
        leaders = self._fastest_rejected()
        if self._plan:
            leaders += eligible.slots_of(self._plan.shares)
        host_of = eligible.fleet.hosts()
        slots = set(leaders)
        for number in set(host_of[leaders].tolist()):
            slots.update(hosts.shortlist(eligible, eligible.usable[host_of[eligible.usable] == number]))
        return [eligible.fleet[slot] for slot in sorted(slots)]

    def _fastest_rejected(self) -> list[int]:
        """By their ratio for the type of the operation with the most arithmetic."""
        eligible = self._eligible
        typed = (work for work in self._workload.works if work.type is not None)
        heaviest = max(typed, key=lambda work: work.flops, default=None)
        row = row_of(heaviest.type if heaviest else None, eligible.options.relaxed)

        def ratio(device: Device) -> float:
            return device.capabilities.performance[row, TIME] if device.capabilities else np.inf

        ratios = eligible.fleet.column(("ratio", row), ratio, np.float64)
        rejected = eligible.usable[np.isinf(eligible.alone[eligible.usable, TIME])]
        return rejected[np.argsort(ratios[rejected], kind="stable")[:_HOSTS_TRIED]].tolist()


def _if_better(kind: str, action: str, new: Plan | None, old: Plan | None, **more: Any) -> Iterator[Advice]:
    if new is None or not _is_better(new, old):
        return
    before = old.estimated_us if old else None
    after = new.estimated_us
    outcome = f"it runs on {new.device}" if after is None else f"{duration(after)} on {' + '.join(new.shares)}"
    instead = "" if before is None else f", instead of {duration(before)}"
    saved = None if before is None or after is None else round(before - after, 3)
    yield Advice(kind=kind, detail=f"{action}: {outcome}{instead}.", estimated_us=after, saved_us=saved, **more)


def _is_better(new: Plan, old: Plan | None) -> bool:
    """Any plan beats none, and a plan with an estimate beats one without."""
    if old is None:
        return True
    if new.estimated_us is None:
        return False
    return old.estimated_us is None or new.estimated_us <= old.estimated_us * _WORTH_SAYING

"""Which stored models a new capability document would hurt."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from app.base.units import duration
from app.capability.document import Capabilities
from app.capability.index import CapabilityIndex
from app.errors import Invalid, NoDevice, TooLarge
from app.fleet.device import Device, DeviceStatus
from app.fleet.snapshot import Fleet
from app.planning.cost.workload import Workload
from app.planning.place import place
from app.schemas.devices import AffectedModel
from app.schemas.plan_options import PlanOptions
from app.schemas.plans import Decision
from app.services.models.catalog import Models
from app.services.models.graphs import Graphs

MAX_MODELS = 500
_MAX_NEIGHBOURS = 16


def affected_models(
    models: Models, graphs: Graphs, fleet: Fleet, device: Device, old: Capabilities, new: Capabilities, threshold: float
) -> list[AffectedModel]:
    """Each is planned on the device alone and on its host, with the old document and with the new."""
    on_host = (fleet.hosts() == fleet.hosts()[fleet.slots[device.name]]) & fleet.matching(None)
    others = [fleet[slot] for slot in on_host.nonzero()[0][:_MAX_NEIGHBOURS] if fleet[slot].name != device.name]

    before, after = (
        Fleet.of(
            replace(device, capabilities=CapabilityIndex.of(x), status=DeviceStatus.UNKNOWN, quarantine=None), *others
        )
        for x in (old, new)
    )
    spreads = (max((row.info.spread or 0 for row in x.operand_performance), default=0) for x in (old, new))
    allowance, found = 1 + threshold + sum(spreads), list[AffectedModel]()
    for model in models.list(MAX_MODELS).items:
        with contextlib.suppress(Invalid, TooLarge):
            workload = graphs.with_shapes(graphs.load(model.digest), {}).workload
            for effect, detail in _effect(workload, device.name, before, after, allowance):
                found.append(AffectedModel(model=model.name, version=model.version, effect=effect, detail=detail))
    return found


def _plan(workload: Workload, fleet: Fleet, only: str | None = None) -> Decision | str:
    """The plan, or why there is none."""
    options = PlanOptions(devices=[only]) if only else PlanOptions(limit=1)
    try:
        return place(workload.detached(), fleet, options)
    except NoDevice as refusal:
        return (
            str(refusal.extra["rejected"][0]["reasons"][0]["detail"]) if refusal.extra["rejected"] else refusal.detail
        )


def _effect(workload: Workload, name: str, before: Fleet, after: Fleet, allowance: float) -> Iterator[tuple[str, str]]:
    alone, now_alone = _plan(workload, before, name), _plan(workload, after, name)
    if isinstance(alone, Decision) and isinstance(now_alone, str):
        yield "no longer fits", now_alone
        return
    best, now_best = _plan(workload, before), _plan(workload, after)
    if isinstance(best, Decision) and isinstance(now_best, str):
        yield "no longer fits", f"Its host has no plan for it any more. {now_best}"
    elif (
        isinstance(best, Decision)
        and isinstance(now_best, Decision)
        and name in best.shares
        and best.device != now_best.device
    ):
        yield "moves", f"From {best.device} to {now_best.device}: {_times(best, now_best)}."
    else:
        for a, b in ((alone, now_alone), (best, now_best)):
            if (
                isinstance(a, Decision)
                and isinstance(b, Decision)
                and (b.estimated_us or 0) > (a.estimated_us or 1e30) * allowance
            ):
                yield "slows down", f"It takes {_times(a, b)}."
                return


def _times(before: Decision, after: Decision) -> str:
    return f"an estimated {duration(after.estimated_us)} instead of {duration(before.estimated_us)}"

"""One workload on a handful of devices: the cost model that every strategy is priced by."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from app.capability.document import Source
from app.capability.index import CapabilityIndex
from app.fleet.device import Device
from app.graph.ir import Array
from app.graph.types import OperandType
from app.graph.work import reference_us
from app.planning.cost.workload import Workload
from app.schemas.plan_options import PlanOptions


class Link(NamedTuple):
    latency_us: float
    bytes_per_us: float

    def us(self, nbytes: int) -> float:
        return self.latency_us + nbytes / self.bytes_per_us


# For links that no document prices.
WITHIN_HOST = Link(20, 4000)
ACROSS_HOSTS = Link(500, 100)
# Between two live workers a tensor travels through the server, whatever bus their devices share.
THROUGH_SERVER = Link(1000, 250)


class MeasuredCost(NamedTuple):
    """A whole graph on one device, by its measured time."""

    us: float
    energy: float
    # How much longer it took than was estimated.
    unexplained_us: float


class Step(NamedTuple):
    """Indices into a problem's devices and its workload's operations."""

    device: int
    operations: tuple[int, ...]


Steps = Sequence[Step]


@dataclass(frozen=True, slots=True)
class Crossing:
    """What it takes to bring a tensor from one device to another."""

    transfer_us: float
    source: Source
    permute_us: float = 0.0
    permuted_on: int | None = None

    @property
    def us(self) -> float:
        return self.transfer_us + self.permute_us


def capabilities_of(device: Device) -> CapabilityIndex:
    assert device.capabilities is not None
    return device.capabilities


class CostModel:
    """`barred` is [device, operation], true where the caller or a verdict rules the pair out."""

    def __init__(
        self,
        workload: Workload,
        devices: Sequence[Device],
        options: PlanOptions,
        live: Collection[str] = (),
        barred: Array | None = None,
        measured: Mapping[str, MeasuredCost] | None = None,
    ) -> None:
        self.workload = workload
        self.devices = devices
        self.options = options
        self.profiles = [capabilities_of(device) for device in devices]
        self.measured = [(measured or {}).get(device.name) for device in devices]
        self._live = [device.name in live for device in devices]
        forms, times, energies = (x[:, workload.kind_of] for x in workload.costs(self.profiles, options.relaxed))
        for at, whole in enumerate(self.measured):
            # Otherwise a plan could escape a bad measurement by moving one operation elsewhere.
            if whole and whole.unexplained_us and (work_us := times[at].sum()):
                for table in (times, energies):
                    table[at] *= 1 + whole.unexplained_us / work_us
        if barred is not None:
            times[barred] = energies[barred] = np.inf
        # Each is [operation][device].
        self.time_table: Array = times.T
        self.forms: list[list[int]] = forms.T.tolist()
        self.times: list[list[float]] = times.T.tolist()
        self.energies: list[list[float]] = energies.T.tolist()
        self.converts = bool((forms > 1).any())
        self.launches = [profile.launch_us for profile in self.profiles]
        self._crossing = cache(self._price_crossing)

    @cached_property
    def feasible(self) -> bool:
        return bool(np.isfinite(self.time_table).any(axis=1).all())

    @cached_property
    def has_views(self) -> bool:
        return any(profile.has_sub_tensors for profile in self.profiles) and bool(self.workload.can_be_view.any())

    def optimistic(self) -> tuple[list[list[float]], list[list[float]]]:
        """Times and energies, with each Concat and Split that could be a view taken to be one."""
        viewers = [at for at, profile in enumerate(self.profiles) if profile.has_sub_tensors]
        if not viewers:
            return self.times, self.energies
        views = self.workload.can_be_view[self.workload.kind_of][:, None] & np.isin(range(len(self.devices)), viewers)
        free = views & np.isfinite(self.time_table)
        return np.where(free, 0, self.times).tolist(), np.where(free, 0, self.energies).tolist()

    def crossing(self, tensor: int, source: int, target: int) -> Crossing:
        """Infinite where the layouts differ and nothing on the host can permute."""
        found = self.workload.tensors[tensor]
        return self._crossing(found.bytes, len(found.operand.shape or ()) == 4, source, target)

    def host_transfer_us(self, nbytes: int, device: int) -> float:
        curve = self.profiles[device].transfers.get(None)
        return curve.at(nbytes) if curve else 0.0

    def _price_crossing(self, nbytes: int, is_image: bool, source: int, target: int) -> Crossing:
        direct = self._transfer(nbytes, source, target)
        layouts = {self.profiles[source].layout, self.profiles[target].layout}
        if not is_image or None in layouts or len(layouts) == 1:
            return direct
        ways = [Crossing(direct.transfer_us, direct.source, np.inf)]
        for at, profile in enumerate(self.profiles):
            if profile.permutes and self.devices[at].host in (self.devices[source].host, self.devices[target].host):
                legs = [self._transfer(nbytes, *pair) for pair in ((source, at), (at, target)) if pair[0] != pair[1]]
                us = reference_us(0, 2 * nbytes) * (profile.exec_time(OperandType.TENSOR_FLOAT32) or 1)
                detour_us = profile.launch_us if len(legs) == 2 else 0
                origin = legs[0].source if len({leg.source for leg in legs}) == 1 else Source.ESTIMATED
                ways.append(Crossing(sum(leg.us for leg in legs), origin, us + detour_us, at))
        return min(ways, key=lambda way: way.us)

    def _transfer(self, nbytes: int, source: int, target: int) -> Crossing:
        profile = self.profiles[source]
        curve = profile.transfers.get(self.devices[target].name)
        if curve is not None:
            return Crossing(curve.at(nbytes), profile.transfers_source)
        us = (WITHIN_HOST if self.devices[source].host == self.devices[target].host else ACROSS_HOSTS).us(nbytes)
        if self._live[source] and self._live[target]:
            us += THROUGH_SERVER.us(nbytes)
        return Crossing(us, Source.ESTIMATED)

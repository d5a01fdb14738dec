"""One workload on a handful of devices: the cost model that every strategy is priced by."""

import copy
import hashlib
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from app.capability.document import Source
from app.capability.index import CapabilityIndex
from app.capability.support import ComputeMode
from app.fleet.device import Device
from app.graph.ir import Array
from app.planning.cost.kind_costs import kept_kind_costs
from app.planning.cost.workload import LAST_RESORT, MOST_KNOWN, Tensor, Workload, edge_permute_us, is_image, permute_us
from app.schemas.plan_options import PlanOptions


class TransferRate(NamedTuple):
    latency_us: float
    bytes_per_us: float

    def us(self, nbytes: int) -> float:
        return self.latency_us + nbytes / self.bytes_per_us


# For links that no document prices.
WITHIN_HOST = TransferRate(20, 4000)
ACROSS_HOSTS = TransferRate(500, 100)
# Between two live workers a tensor travels through the server, whatever bus their devices share.
THROUGH_SERVER = TransferRate(1000, 250)


class WholeCost(NamedTuple):
    """A whole graph on one device, by a time that was measured, compiled or fitted."""

    us: float
    energy: float
    # The time with the device's default settings. The steps of a split run with those, and not with a tuned variant.
    default_us: float
    # How much longer `default_us` is than the estimate from the device's document.
    excess_us: float


class Corrections(NamedTuple):
    """How measurements change the documents' prices of operations. Each is by device."""

    # Times are multiplied by these.
    slowdowns: Array
    # The energy of a microsecond's work, or NaN where the document's energy stands.
    powers: Array


class Step(NamedTuple):
    """Indices into a cost model's devices and its workload's operations."""

    device: int
    operations: tuple[int, ...]


Steps = Sequence[Step]


class Body(NamedTuple):
    """The plan for one subgraph of an If or a Loop."""

    costs: "CostModel"
    steps: Steps


def single_step(workload: Workload) -> Steps:
    """The whole graph on a cost model's first device."""
    return [Step(0, tuple(range(len(workload.operations))))]


@dataclass(frozen=True, slots=True)
class Crossing:
    """What it takes to bring a tensor from one device to another."""

    transfer_us: float
    origin: Source
    permute_us: float = 0.0
    permuted_on: int | None = None

    @property
    def us(self) -> float:
        return self.transfer_us + self.permute_us


def capabilities_of(device: Device) -> CapabilityIndex:
    assert device.capabilities is not None
    return device.capabilities


def energies_in_proportion(times_us: Array, estimated_us: Array, estimated_energies: Array) -> Array:
    """Energy follows time in proportion, and is unknown where either had no estimate."""
    energies = np.where(np.isfinite(times_us), LAST_RESORT, np.inf)
    known = (np.maximum(times_us, np.maximum(estimated_us, estimated_energies)) < LAST_RESORT) & (estimated_us > 0)
    energies[known] = estimated_energies[known] * times_us[known] / estimated_us[known]
    return energies


def energies_at(times_us: Array, powers: Array) -> Array:
    """A time that is a last resort or infinite gives such an energy, however low the power."""
    return np.where(times_us < MOST_KNOWN, times_us * powers, times_us)


class CostModel:
    """The cost of each operation on each device, and of moving tensors between the devices.

    `live` names the devices with a worker. `forbidden` is [device, operation], true where the request or a known wrong
    result rules the pair out. Those `left_to_runtime` may take the whole graph at an unknown cost, whatever their rules
    say. `known_times_us` gives a device's time for each operation, in place of its document's rules and prices.
    `surcharge` is added to the time and the energy of every plan that was not measured. `powers` are ratios to the
    reference CPU's, by device, and NaN where no meter has told.

    A subgraph's model has a `holder`, the device on which its inputs start and its outputs end, and takes over the
    `corrections` that measurements showed for the graph around it.
    """

    def __init__(
        self,
        workload: Workload,
        devices: Sequence[Device],
        options: PlanOptions,
        *,
        live: Collection[str] = (),
        forbidden: Array | None = None,
        whole_costs: Mapping[str, WholeCost] | None = None,
        known_times_us: Mapping[str, Array] | None = None,
        left_to_runtime: Collection[str] = (),
        surcharge: float = 0.0,
        holder: int | None = None,
        powers: Array | None = None,
        corrections: Corrections | None = None,
    ) -> None:
        self.workload = workload
        self.devices = devices
        self.options = options
        self.capabilities = [capabilities_of(device) for device in devices]
        self.whole_costs = [(whole_costs or {}).get(device.name) for device in devices]
        self.is_left_to_runtime = [device.name in left_to_runtime for device in devices]
        self.has_known_times = [device.name in (known_times_us or ()) for device in devices]
        self.surcharge = surcharge
        self.powers = np.full(len(devices), np.nan) if powers is None else powers
        self.holder = holder
        self.forbidden = forbidden
        # By operation and attribute: the plans inside the control flow that is partitioned.
        self.bodies: Mapping[int, Mapping[str, Body]] = {}
        self.is_restricted = [forbidden is not None and bool(forbidden[at].any()) for at in range(len(devices))]
        self.launches = [device.launch_us for device in self.capabilities]
        self._live = [device.name in live for device in devices]
        self._crossing = cache(self._price_crossing)
        self._crossing_times_us = cache(self._price_crossings)

        by_kind = kept_kind_costs(workload, self.capabilities, options.relaxed)
        modes, times, energies = (table[:, workload.kind_of] for table in by_kind)
        self.corrections = corrections or self._corrections(times)
        times *= self.corrections.slowdowns[:, None]
        energies *= self.corrections.slowdowns[:, None]
        for at, device in enumerate(devices):
            if known_times_us and device.name in known_times_us:
                energies[at] = energies_in_proportion(known_times_us[device.name], times[at], energies[at])
                times[at] = known_times_us[device.name]
                modes[at] = ComputeMode.NATIVE
            if not math.isnan(power := self.corrections.powers[at]):
                energies[at] = energies_at(times[at], power)
        if forbidden is not None:
            times[forbidden] = energies[forbidden] = np.inf
        # Each is [operation][device]. Lists are faster than arrays to read one value at a time.
        self.time_table: Array = times.T
        self.modes: list[list[int]] = modes.T.tolist()
        self.times: list[list[float]] = times.T.tolist()
        self.energies: list[list[float]] = energies.T.tolist()
        # Whether any device widens or narrows an operation.
        self.converts = bool((modes > ComputeMode.NATIVE).any())

    def with_bodies(self, bodies: Mapping[int, Mapping[str, Body]]) -> "CostModel":
        other = copy.copy(self)
        other.bodies = bodies
        return other

    def _corrections(self, times: Array) -> Corrections:
        """Spreads what a device took beyond its estimate over its operations, and all the energy that a meter showed.

        Otherwise a plan could escape a bad measurement by moving one operation elsewhere.
        """
        slowdowns, powers = np.ones(len(self.devices)), self.powers.copy()
        for device, whole in enumerate(self.whole_costs):
            if whole and (estimated_us := times[device].sum()):
                slowdowns[device] += whole.excess_us / estimated_us
                if not math.isnan(powers[device]) and whole.us < MOST_KNOWN:
                    # The meter also counted the launch, and the moving of inputs and outputs.
                    powers[device] = whole.energy / min(whole.us, estimated_us * slowdowns[device])
        return Corrections(slowdowns, powers)

    def fingerprint(self) -> Hashable:
        """Returns a key shared by one workload's models that price alike. It ignores known times and bodies."""
        devices = tuple((x.name, x.type, x.host, x.capabilities) for x in self.devices)
        evidence = tuple(self.whole_costs), tuple(self._live), tuple(self.is_left_to_runtime), self.surcharge
        forbidden = None if self.forbidden is None else np.packbits(self.forbidden).tobytes()
        options = self.options.model_dump_json(exclude={"selector", "limit"})
        return devices, evidence, self.powers.tobytes(), forbidden, hashlib.sha256(options.encode()).digest()

    @cached_property
    def feasible(self) -> bool:
        """Whether every operation has a device."""
        return bool(np.isfinite(self.time_table).any(axis=1).all())

    @cached_property
    def has_edge_costs(self) -> bool:
        """Whether the graph's inputs and outputs may cost a transfer or a permute."""
        layout = self.workload.layout
        return any(None in x.transfers or (layout and x.layout not in (None, layout)) for x in self.capabilities)

    @cached_property
    def has_views(self) -> bool:
        """Whether some Concat or Split could be free, as a view of a larger tensor."""
        return any(device.has_sub_tensors for device in self.capabilities) and bool(self.workload.can_be_view.any())

    def with_free_views(self) -> tuple[list[list[float]], list[list[float]]]:
        """Times and energies, with each Concat and Split that could be a view taken to be one."""
        if not self.has_views:
            return self.times, self.energies
        has_sub_tensors = np.array([device.has_sub_tensors for device in self.capabilities])
        can_be_view = self.workload.can_be_view[self.workload.kind_of]
        free = can_be_view[:, None] & has_sub_tensors & np.isfinite(self.time_table)
        return np.where(free, 0, self.times).tolist(), np.where(free, 0, self.energies).tolist()

    def crossing(self, tensor: int, source: int, target: int) -> Crossing:
        """Prices a tensor's move. The cost is infinite if layouts differ and nothing on the host can permute."""
        found = self.workload.tensors[tensor]
        return self._crossing(found.bytes, is_image(found.operand), source, target)

    def crossing_times_us(self, tensor: int, source: int) -> Sequence[float]:
        """Returns the time to move a tensor from `source` to each device."""
        found = self.workload.tensors[tensor]
        return self._crossing_times_us(found.bytes, is_image(found.operand), source)

    def _price_crossings(self, nbytes: int, has_layout: bool, source: int) -> Sequence[float]:
        targets = range(len(self.devices))
        return [
            0.0 if target == source else self._crossing(nbytes, has_layout, source, target).us for target in targets
        ]

    def host_transfer_us(self, nbytes: int, device: int) -> float:
        curve = self.capabilities[device].transfers.get(None)
        return curve.at(nbytes) if curve else 0.0

    def edge_permute_us(self, tensor: Tensor, device: int) -> float:
        return edge_permute_us(tensor.operand, self.workload.layout, self.capabilities[device])

    def _price_crossing(self, nbytes: int, has_layout: bool, source: int, target: int) -> Crossing:
        direct = self._transfer(nbytes, source, target)
        layouts = {self.capabilities[source].layout, self.capabilities[target].layout}
        if not has_layout or None in layouts or len(layouts) == 1:
            return direct
        hosts = self.devices[source].host, self.devices[target].host
        ways = [Crossing(direct.transfer_us, direct.origin, np.inf)]
        for permuter, device in enumerate(self.devices):
            if self.capabilities[permuter].permutes and device.host in hosts:
                ways.append(self._through(permuter, nbytes, source, target))
        return min(ways, key=lambda way: way.us)

    def _through(self, permuter: int, nbytes: int, source: int, target: int) -> Crossing:
        """A crossing that changes layout on `permuter`, which is one of its two ends or a third device."""
        capabilities = self.capabilities[permuter]
        legs = [self._transfer(nbytes, a, b) for a, b in ((source, permuter), (permuter, target)) if a != b]
        us = permute_us(nbytes, capabilities)
        if permuter not in (source, target):
            us += capabilities.launch_us
        origin = legs[0].origin if legs[0].origin == legs[-1].origin else Source.ESTIMATED
        return Crossing(sum(leg.us for leg in legs), origin, us, permuter)

    def _transfer(self, nbytes: int, source: int, target: int) -> Crossing:
        capabilities = self.capabilities[source]
        curve = capabilities.transfers.get(self.devices[target].name)
        if curve is not None:
            return Crossing(curve.at(nbytes), capabilities.transfers_source)
        link = WITHIN_HOST if self.devices[source].host == self.devices[target].host else ACROSS_HOSTS
        us = link.us(nbytes)
        if self._live[source] and self._live[target]:
            us += THROUGH_SERVER.us(nbytes)
        return Crossing(us, Source.ESTIMATED)

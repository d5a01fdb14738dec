"""One workload priced on every device of a fleet, with arrays. Only devices that changed are priced again."""

import threading
from dataclasses import dataclass, replace

import numpy as np

from app.capability.index import CapabilityIndex
from app.capability.support import ComputeMode
from app.fleet.snapshot import Fleet
from app.graph.ir import Array
from app.planning.cost.checker import price
from app.planning.cost.model import CostModel, Step
from app.planning.cost.workload import Tensor, Workload, conversion_us
from app.schemas.plan_options import PlanOptions

_MAX_GROUPS = 96
_CELLS_PER_BATCH = 200_000


@dataclass(frozen=True)
class FleetCosts:
    stamps: Array
    # [slot, TIME or ENERGY] for the whole graph on that device alone; infinite where it refuses an operation.
    alone: Array
    # [TIME or ENERGY, slot, group]. The sum over groups of the best figure among some devices is a lower bound for
    # any plan on them. Kinds are pooled into groups so that this stays small for any graph.
    floors: Array


def survey(workload: Workload, fleet: Fleet, relaxed: bool) -> FleetCosts:
    surveyor: _Surveyor = workload.memo.obtain(("survey", relaxed), lambda: _Surveyor(workload, relaxed))
    return surveyor.of(fleet)


class _Surveyor:
    def __init__(self, workload: Workload, relaxed: bool) -> None:
        self._relaxed = relaxed
        self._workload = workload
        self._lock = threading.Lock()
        self._converted: dict[bytes, list[Tensor]] = {}
        keys: dict[object, int] = {}
        pooled = len(workload.works) > _MAX_GROUPS
        labels = [(work.op, work.type) if pooled else at for at, work in enumerate(workload.works)]
        groups = np.array([keys.setdefault(label, len(keys)) % _MAX_GROUPS for label in labels], np.intp)
        self._by_group = np.argsort(groups, kind="stable")
        self._starts = np.unique(groups[self._by_group], return_index=True)[1]
        self._weights = np.bincount(groups, workload.reference_us * workload.counts)
        self._edge_bytes = [t.bytes for t in workload.tensors if t.producer is None and t.consumers]
        self._edge_bytes += [t.bytes for t in workload.tensors if t.producer is not None and t.is_output]
        self._last = FleetCosts(
            np.zeros(0, np.int64), np.zeros((0, 2)), np.zeros((2, 0, len(self._starts)), np.float32)
        )

    def of(self, fleet: Fleet) -> FleetCosts:
        with self._lock:
            last = self._last
            if last.stamps is fleet.stamps:
                return last
            count, stale = len(fleet.devices), fleet.changed_since(last.stamps)
            alone, floors = _resized(last.alone, count), _resized(last.floors, count, axis=1)
            alone[stale] = floors[:, stale] = np.inf
            slots = [slot for slot in stale.tolist() if (device := fleet.devices[slot]) and device.capabilities]
            size = max(_CELLS_PER_BATCH // max(len(self._workload.works), 1), 1)
            for start in range(0, len(slots), size):
                batch = slots[start : start + size]
                alone[batch], found = self._price(fleet, batch)
                floors[:, batch] = found.swapaxes(0, 1)
            self._last = FleetCosts(fleet.stamps, alone, floors)
            return self._last

    def _price(self, fleet: Fleet, slots: list[int]) -> tuple[Array, Array]:
        workload = self._workload
        profiles = [profile for slot in slots if (profile := fleet[slot].capabilities)]
        forms, *figures = workload.costs(profiles, self._relaxed)
        costs = np.stack(figures, 1)
        viewed = np.array([profile.has_sub_tensors for profile in profiles])[:, None] & workload.can_be_view
        costs[np.broadcast_to((viewed & (forms > 0))[:, None], costs.shape)] = 0
        alone = costs @ workload.counts + np.array([self._fixed_us(profile) for profile in profiles])[:, None]
        for at in np.flatnonzero((forms > ComputeMode.NATIVE).any(axis=1) & np.isfinite(alone[:, 0])):
            alone[at] += self._conversions_us(fleet, slots[at], forms[at])
        if not len(self._starts):
            return alone, costs
        rates = costs / np.maximum(workload.reference_us, 1e-9)
        floors = np.minimum.reduceat(rates[..., self._by_group], self._starts, axis=2) * self._weights
        return alone, floors * (1 - 1e-6)  # Rounding to float32 must not lift a bound.

    def _fixed_us(self, profile: CapabilityIndex) -> float:
        curve = profile.transfers.get(None)
        return profile.launch_us + (sum(map(curve.at, self._edge_bytes)) if curve else 0.0)

    def _conversions_us(self, fleet: Fleet, slot: int, forms: Array) -> float:
        """Which tensors convert depends on the forms alone, so the checker is asked once for each pattern."""
        profile = fleet[slot].capabilities
        assert profile is not None
        if forms.tobytes() not in self._converted:
            bare = replace(fleet[slot], capabilities=replace(profile, memory_bytes=None))
            problem = CostModel(self._workload, [bare], PlanOptions(relaxed=self._relaxed))
            moves = price(problem, [Step(0, tuple(range(len(self._workload.operations))))]).moves
            self._converted[forms.tobytes()] = [move.tensor for move in moves if move.kind == "conversion"]
        return sum(conversion_us(tensor, profile) for tensor in self._converted[forms.tobytes()])


def _resized(array: Array, count: int, axis: int = 0) -> Array:
    resized = np.empty((*array.shape[:axis], count, *array.shape[axis + 1 :]), array.dtype)
    resized.swapaxes(0, axis)[: array.shape[axis]] = array.swapaxes(0, axis)[:count]
    return resized

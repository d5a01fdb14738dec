"""Dynamic programming over the operations in order, for costs that add up: operations, transfers and launches.

A tensor is pending from when it is made until its last reader has run. Two partial plans that hold every pending
tensor on the same devices cost the same from there on, so only the cheaper is kept. Real networks have few pending
tensors, so this is often exact; where there are too many states, only the cheapest few go on.
"""

import heapq
import math
from collections.abc import Sequence
from typing import Any

from app.planning.cost.model import CostModel
from app.planning.cost.workload import conversion_us, type_in_mode

# The last operation's device, or -1 where launches are free. Then, for each pending tensor, its producer's device and
# a bit for each device that has it.
State = tuple[int, tuple[tuple[int, int], ...]]
# The cost so far, and the devices chosen as a linked list from the last one: (device, rest) or None.
PartialPlan = tuple[float, Any]


class Beam:
    """`operation_costs` is [operation][device].

    Launches, transfers and conversions cost their time times `overhead_weight`. Each step costs `step_penalty` more.
    """

    def __init__(
        self,
        costs: CostModel,
        operation_costs: Sequence[Sequence[float]],
        overhead_weight: float = 1,
        step_penalty: float = 0,
    ) -> None:
        self._costs = costs
        self._operation_costs = operation_costs
        self._overhead_weight = overhead_weight
        self._launches = [us * overhead_weight + step_penalty for us in costs.launches]
        self._counts_launches = any(self._launches)
        # Whether a search dropped states, and so may have missed the cheapest assignment.
        self.truncated = False

    def search(self, width: int, bound: float = math.inf) -> list[int] | None:
        """The cheapest assignment found, or None if none is under the bound."""
        least_remaining = sum(map(min, self._operation_costs))
        pending: list[int] = []
        states: dict[State, PartialPlan] = {(-1, ()): (0.0, None)}
        for at, row in enumerate(self._operation_costs):
            least_remaining -= min(row)
            ceiling = bound - max(least_remaining, 0) * (1 - 1e-9)
            states, pending = self._extend(states, pending, at, ceiling)
            if len(states) > width:
                self.truncated = True
                states = dict(heapq.nsmallest(width, states.items(), key=lambda item: item[1][0]))
            if not states:
                return None
        _, choices = min(states.values(), key=lambda partial: partial[0])
        return _as_assignment(choices)

    def _extend(
        self, states: dict[State, PartialPlan], pending: list[int], at: int, ceiling: float
    ) -> tuple[dict[State, PartialPlan], list[int]]:
        """Tries an operation on each device after each state. Returns the new states and their pending tensors."""
        reads, kept, made = self._tensors_around(at, pending)
        row = self._operation_costs[at]
        options = [(device, cost + self._host_cost(at, device)) for device, cost in enumerate(row) if cost < math.inf]
        launches = self._launches
        following: dict[State, PartialPlan] = {}
        for (last_device, locations), (so_far, choices) in states.items():
            for device, cost in options:
                total = so_far + cost + (device != last_device) * launches[device]
                bit = 1 << device
                now = list(locations)
                for tensor, position in reads:
                    source, holders = now[position]
                    if not holders & bit:
                        total += self._arrival_cost(tensor, at, source, device)
                        now[position] = source, holders | bit
                if total < ceiling:
                    next_locations = (*map(now.__getitem__, kept), *[(device, bit)] * len(made))
                    state = device if self._counts_launches else -1, next_locations
                    if state not in following or total < following[state][0]:
                        following[state] = total, (device, choices)
        return following, [*map(pending.__getitem__, kept), *made]

    def _tensors_around(self, at: int, pending: list[int]) -> tuple[list[tuple[int, int]], list[int], list[int]]:
        """(tensor, position in `pending`) for what an operation reads; the positions that stay; the tensors it adds."""
        workload = self._costs.workload
        reads = [(tensor, pending.index(tensor)) for tensor in workload.reads[at] if tensor in pending]
        kept = [position for position, tensor in enumerate(pending) if workload.tensors[tensor].consumers[-1] > at]
        made = [tensor for tensor in workload.writes[at] if workload.tensors[tensor].consumers]
        return reads, kept, made

    def _arrival_cost(self, index: int, reader: int, source: int, device: int) -> float:
        """Of bringing a tensor to its reader's device, in the type that the reader computes in."""
        costs = self._costs
        us = costs.crossing(index, source, device).us
        if costs.converts:
            tensor = costs.workload.tensors[index]
            made_as = type_in_mode(tensor.operand.type, costs.modes[tensor.producer or 0][source])
            if made_as != type_in_mode(tensor.operand.type, costs.modes[reader][device]):
                us += conversion_us(tensor, costs.capabilities[device])
        return us * self._overhead_weight if us < math.inf else us

    def _host_cost(self, at: int, device: int) -> float:
        """Of transfers and permutes to and from host memory. An input with several readers is charged to the first."""
        costs = self._costs
        if not costs.has_edge_costs:
            return 0.0
        workload = costs.workload
        written = map(workload.tensors.__getitem__, workload.writes[at])
        read = map(workload.tensors.__getitem__, workload.reads[at])
        moved = [tensor for tensor in written if tensor.is_output]
        moved += [tensor for tensor in read if tensor.producer is None and tensor.consumers[0] == at]
        us = sum(costs.host_transfer_us(x.bytes, device) + costs.edge_permute_us(x, device) for x in moved)
        return self._overhead_weight * us


def _as_assignment(choices: Any) -> list[int]:
    assignment = []
    while choices:
        device, choices = choices
        assignment.append(device)
    return assignment[::-1]

"""Dynamic programming over the operations in order, for costs that add up: operations, transfers and launches.

Two partial plans that hold every live tensor on the same devices have the same future, so only the cheaper is kept.
Real networks have few live tensors, so this is often exact; where it is not, the cheapest few states go on.
"""

import heapq
import math
from collections.abc import Sequence
from typing import Any

from app.planning.cost.model import CostModel
from app.planning.cost.workload import conversion_us, held_as

# Per live tensor: its producer's device, and a bit for each device that has it.
State = tuple[int, tuple[tuple[int, int], ...]]


class Beam:
    """`costs` is [operation][device]. Whatever lies between operations costs its time times `weight`."""

    def __init__(
        self, problem: CostModel, costs: Sequence[Sequence[float]], weight: float = 1, toll: float = 0
    ) -> None:
        self._problem, self._costs, self._weight = problem, costs, weight
        self._launches = [us * weight + toll for us in problem.launches]
        self._has_host_transfers = any(None in profile.transfers for profile in problem.profiles)
        self.truncated = False

    def search(self, width: int, bound: float = math.inf) -> list[int] | None:
        """The cheapest assignment found, or None if none is under the bound."""
        counts_launches = any(self._launches)
        remaining = sum(map(min, self._costs))
        live: list[int] = []
        states: dict[State, tuple[float, Any]] = {(-1, ()): (0.0, None)}
        for at, row in enumerate(self._costs):
            remaining -= min(row)
            reads, live, kept, born = self._frontier(at, live)
            choices = [(device, cost + self._leaving(at, device)) for device, cost in enumerate(row) if cost < math.inf]
            ceiling, following = bound - max(remaining, 0) * (1 - 1e-9), dict[State, tuple[float, Any]]()
            for (last, held), (so_far, trail) in states.items():
                for device, cost in choices:
                    total, bit, now = so_far + cost + (device != last) * self._launches[device], 1 << device, list(held)
                    for tensor, place in reads:
                        source, holders = now[place]
                        if not holders & bit:
                            total += self._arriving(tensor, at, source, device)
                            now[place] = source, holders | bit
                    if total < ceiling:
                        state = (
                            device if counts_launches else -1,
                            (*map(now.__getitem__, kept), *[(device, bit)] * born),
                        )
                        if state not in following or total < following[state][0]:
                            following[state] = total, (device, trail)
            if len(following) > width:
                self.truncated = True
                following = dict(heapq.nsmallest(width, following.items(), key=lambda item: item[1][0]))
            if not (states := following):
                return None
        return _unwound(min(states.values(), key=lambda entry: entry[0])[1])

    def _frontier(self, at: int, live: list[int]) -> tuple[list[tuple[int, int]], list[int], list[int], int]:
        """The places of what this operation reads, the next live tensors, the places that stay, and the new count."""
        workload = self._problem.workload
        reads = [(tensor, live.index(tensor)) for tensor in workload.reads[at] if tensor in live]
        kept = [place for place, tensor in enumerate(live) if workload.tensors[tensor].consumers[-1] > at]
        born = [tensor for tensor in workload.writes[at] if workload.tensors[tensor].consumers]
        return reads, [*(live[place] for place in kept), *born], kept, len(born)

    def _arriving(self, tensor: int, reader: int, source: int, device: int) -> float:
        problem = self._problem
        us = problem.crossing(tensor, source, device).us
        if problem.converts:
            found = problem.workload.tensors[tensor]
            if held_as(found, problem.forms[found.producer or 0][source]) != held_as(
                found, problem.forms[reader][device]
            ):
                us += conversion_us(found, problem.profiles[device])
        return us * self._weight if us < math.inf else us

    def _leaving(self, at: int, device: int) -> float:
        """Transfers to and from host memory. An input with several readers is charged to the first."""
        if not self._has_host_transfers:
            return 0.0
        workload = self._problem.workload
        edges = [x for x in map(workload.tensors.__getitem__, workload.writes[at]) if x.is_output]
        edges += [
            x
            for x in map(workload.tensors.__getitem__, workload.reads[at])
            if x.producer is None and x.consumers[0] == at
        ]
        return self._weight * sum(self._problem.host_transfer_us(x.bytes, device) for x in edges)


def _unwound(trail: Any) -> list[int]:
    assignment = []
    while trail:
        device, trail = trail
        assignment.append(device)
    return assignment[::-1]

"""Samsung ONE's scheduler, a variant of HEFT, in ONE's integer arithmetic."""

import bisect
import heapq
import math
from functools import cache

from app.capability.curves import Curve
from app.fleet.device import DeviceType
from app.planning.cost.model import CostModel, Step
from app.planning.strategies.exec_time import UNSUPPORTED, exec_time
from app.planning.strategies.ordering import in_order, overlapping
from app.schemas.plan_options import Executor

_BYTES_PER_US = 400
_FINE_US = 1000
# A booking is (end, start), so that a timeline sorts by its ends.
Booking = tuple[int, int]


class Heft:
    def __init__(self, problem: CostModel) -> None:
        self._problem, self._workload = problem, problem.workload
        self._backends = range(len(problem.devices))
        self._executor = problem.options.executor
        # Transfers run on the CPU. A host without one lends its first device for that.
        cpus = [at for at in self._backends if problem.devices[at].type is DeviceType.CPU]
        self._cpu, self._has_cpu = (cpus or [0])[0], bool(cpus)
        self._transfer = cache(self._look_up_transfer)
        records = [[self._record(kind, at) for at in self._backends] for kind in range(len(self._workload.works))]
        self._all_measured = True
        self._times = [self._row(at, records[kind]) for at, kind in enumerate(self._workload.kind_of.tolist())]
        self._timelines: list[list[Booking]] = [[] for _ in self._backends]
        self.assignment = [-1] * len(self._times)
        self.finishes = [0] * len(self._times)
        self.ranks = self._rank() if problem.feasible else []

    def _record(self, kind: int, backend: int) -> int | None:
        work, timings = self._workload.works[kind], self._problem.profiles[backend].timings
        series = timings.series(work, work.type) if timings else None
        if series is None:
            return None
        us = exec_time(series, work.bytes) if isinstance(series, Curve) else round(series.at(work.flops, work.bytes))
        return min(us, UNSUPPORTED - 1)

    def _row(self, at: int, records: list[int | None]) -> list[int]:
        """Without a record ONE gives a back end up. Here the document's ratio stands in, except when profiling."""
        row = []
        for record, estimate in zip(records, self._problem.times[at], strict=True):
            if estimate == math.inf:
                row.append(UNSUPPORTED)
            elif record is None:
                self._all_measured = False
                row.append(1 if self._problem.options.profiling else min(math.ceil(estimate), UNSUPPORTED - 1))
            else:
                row.append(record)
        return row

    def _look_up_transfer(self, source: int, target: int, size: int) -> int:
        curve = self._problem.profiles[source].transfers.get(self._problem.devices[target].name)
        return size // _BYTES_PER_US if curve is None else exec_time(curve, size)

    def _rank(self) -> list[int]:
        @cache
        def edge(size: int) -> int:
            pairs = (self._transfer(a, b, size) for a in self._backends for b in self._backends if a != b)
            return (1 + sum(pairs)) // len(self._backends)

        ranks = [0] * len(self._times)
        for at in reversed(range(len(ranks))):
            usable = [time for time in self._times[at] if time != UNSUPPORTED]
            mean = sum(usable) // len(usable)
            variance = sum((time - mean) ** 2 for time in usable) // len(usable)
            outputs = (self._workload.tensors[tensor] for tensor in self._workload.writes[at])
            below = max((ranks[reader] + edge(x.bytes) for x in outputs for reader in x.consumers), default=0)
            ranks[at] = (mean * math.isqrt(variance) if variance else mean) + below
        return ranks

    def _mergeable(self, at: int) -> bool:
        inputs = [self._workload.tensors[tensor] for tensor in self._workload.reads[at]]
        return sum(x.producer is not None for x in inputs) <= 1 and all(len(x.consumers) <= 1 for x in inputs)

    def steps(self) -> list[Step] | None:
        if not self._problem.feasible:
            return None
        order = self._by_rank()
        if self._problem.options.profiling and self._all_measured:
            self._deal(order)
        for at in order:
            self._schedule_chain(at)
        if self._executor is Executor.PARALLEL:
            by_finish = sorted(order, key=self.finishes.__getitem__)
            return overlapping(self._workload, self.assignment, by_finish) or [Step(0, ())]
        fixed = range(len(order))
        return in_order(self.assignment, order if self._executor is Executor.DATAFLOW else fixed) or [Step(0, ())]

    def _by_rank(self) -> list[int]:
        """Descending rank. Of equal ranks, an operation never comes before one that it reads from."""
        waiting = [len(before) for before in self._workload.predecessors]
        ready, order = sorted((-self.ranks[at], at) for at, count in enumerate(waiting) if not count), []
        while ready:
            order.append(heapq.heappop(ready)[1])
            for follower in self._workload.successors[order[-1]]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    heapq.heappush(ready, (-self.ranks[follower], follower))
        return order

    def _deal(self, order: list[int]) -> None:
        """With every time known, profiling spreads operations over the back ends so that transfers get measured."""
        turn = 0
        for at in order:
            while self._times[at][turn % len(self._backends)] == UNSUPPORTED:
                turn += 1
            self.assignment[at] = turn % len(self._backends)
            turn += 1

    def _schedule_chain(self, at: int) -> None:
        wanted = None
        while self.assignment[at] < 0 and self._schedule(at, wanted):
            outputs = self._workload.writes[at]
            readers = self._workload.tensors[outputs[0]].consumers if len(outputs) == 1 else ()
            if not readers or not self._mergeable(readers[0]):
                return
            wanted, at = self.assignment[at], readers[0]

    def _schedule(self, at: int, wanted: int | None) -> bool:
        trials = ((*self._evaluate(at, b), b) for b in self._backends if self._times[at][b] != UNSUPPORTED)
        finish, own_us, transfers, backend = min(trials, key=lambda trial: trial[0])
        if wanted not in (None, backend):
            return False
        self.assignment[at], self.finishes[at] = backend, finish
        if self._executor is Executor.PARALLEL:
            for booking in transfers:
                bisect.insort(self._timelines[self._cpu], booking)
            bisect.insort(self._timelines[backend], (finish, finish - own_us))
        return True

    def _evaluate(self, at: int, backend: int) -> tuple[int, int, list[Booking]]:
        """The earliest finish, the operation's own time, and the transfers that it would book."""
        us, ready, crossings = self._times[at][backend], 0, []
        for tensor in map(self._workload.tensors.__getitem__, self._workload.reads[at]):
            if tensor.producer is not None:
                ready = max(ready, made := self.finishes[tensor.producer])
                if (source := self.assignment[tensor.producer]) != backend:
                    crossings.append((made, self._transfer(source, backend, 2 * tensor.bytes)))
        fine = 0 if self._executor is Executor.LINEAR or not crossings else _FINE_US * (1 + self._mergeable(at))
        if self._executor is not Executor.PARALLEL:
            return us + sum(cost + fine for _, cost in crossings), us, []
        us *= 2 if self._has_cpu and backend == self._cpu else 1
        bookings = []
        for made, cost in sorted(crossings):
            start = _slot(self._timelines[self._cpu], made, 2 * cost + fine)
            bookings.append((start + 2 * cost + fine, start))
            bisect.insort(self._timelines[self._cpu], bookings[-1])
        start = _slot(self._timelines[backend], max([ready, *(end for end, _ in bookings)]), us)
        for booking in bookings:
            del self._timelines[self._cpu][bisect.bisect_left(self._timelines[self._cpu], booking)]
        return start + us, us, bookings


def _slot(timeline: list[Booking], time: int, duration: int) -> int:
    """The start of the first gap, from `time` on, that is longer than `duration`."""
    for at in range(bisect.bisect_left(timeline, (time + 1,)), len(timeline)):
        end, start = timeline[at]
        if start - time > duration:
            break
        time = end + 1
    return time

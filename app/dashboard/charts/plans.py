"""A plan as a graph and as a timeline."""

from collections import Counter
from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from app.base.units import duration, size
from app.dashboard.charts.drawing import WIDTH, Box, Chart
from app.planning.cost.workload import Workload
from app.schemas.plans import Plan

_COLOURS = 8
MAX_DRAWN = 2000
_MAX_LANES = 6
# A graph of up to this many operations has boxes wide enough for their names.
_MAX_NAMED_OPERATIONS = 48


def device_marks(plan: Plan) -> dict[str, tuple[str, str]]:
    """A letter and a colour's CSS class for each device, so that colour is not the only cue."""
    return {name: (ascii_uppercase[at % 26], f"d{at % _COLOURS}") for at, name in enumerate(plan.shares)}


def _depths_and_lanes(predecessors: Sequence[Sequence[int]]) -> tuple[list[int], list[int]]:
    """Each operation goes to the first depth after its predecessors that has a free lane."""
    depths: list[int] = []
    lanes = []
    lanes_used = Counter[int]()
    for sources in predecessors:
        depth = max((depths[at] + 1 for at in sources), default=0)
        while lanes_used[depth] >= _MAX_LANES:
            depth += 1
        depths.append(depth)
        lanes.append(lanes_used[depth])
        lanes_used[depth] += 1
    return depths, lanes


class _GraphLayout:
    """Where each operation's box goes: by depth from left to right, wrapped like lines of text."""

    def __init__(self, predecessors: Sequence[Sequence[int]]) -> None:
        self.shows_names = len(predecessors) <= _MAX_NAMED_OPERATIONS
        self.box_width = 96 if self.shows_names else 17
        self.box_height = 24 if self.shows_names else 17
        self._columns = 9 if self.shows_names else 40
        self._depths, lanes = _depths_and_lanes(predecessors)
        lane_height = self.box_height + 6
        lanes_used = Counter(self._depths)
        line_tops = [4.0]
        for first in range(0, max(self._depths, default=0) + 1, self._columns):
            most_lanes = max(lanes_used[depth] for depth in range(first, first + self._columns))
            line_tops.append(line_tops[-1] + most_lanes * lane_height + 14)
        self.height = line_tops[-1]
        self.corners = []
        for depth, lane in zip(self._depths, lanes, strict=True):
            line, column = divmod(depth, self._columns)
            self.corners.append((column * (WIDTH / self._columns) + 4, line_tops[line] + lane * lane_height))

    def edge(self, source: int, target: int) -> str:
        """SVG path data. An edge from an earlier line is a short stub, and one that skips depths bends."""
        end_x, end_y = self.corners[target]
        bend = 0.0
        if self._depths[source] // self._columns == self._depths[target] // self._columns:
            start_x, start_y = self.corners[source]
            start_x += self.box_width
            if self._depths[target] - self._depths[source] != 1:
                bend = self.box_height * 1.2
        else:
            start_x = end_x - 4
            start_y = end_y
        start_y += self.box_height / 2
        end_y += self.box_height / 2
        middle = (start_x + end_x) / 2
        controls = f"{middle:.0f} {start_y + bend:.0f} {middle:.0f} {end_y + bend:.0f}"
        return f"M{start_x:.0f} {start_y:.0f}C{controls} {end_x:.0f} {end_y:.0f}"


def graph(workload: Workload, plan: Plan) -> Chart:
    """The operations and the edges between them, coloured by device."""
    device_of = {name: step.device for step in plan.steps for name in step.operations}
    operations = workload.operations[:MAX_DRAWN]
    marks = device_marks(plan)
    layout = _GraphLayout(workload.predecessors[: len(operations)])
    chart = Chart(layout.height)
    for at, operation in enumerate(operations):
        device = device_of.get(operation.name, plan.device)
        letter, style = marks[device]
        text = f"{letter} {operation.op.rpartition('.')[2][:11]}" if layout.shows_names else letter
        title = f"{operation.name} ({operation.op}) on {device}"
        x, y = layout.corners[at]
        chart.boxes.append(Box(x, y, layout.box_width, layout.box_height, style, text, title))
        for source in workload.predecessors[at]:
            crosses_devices = device_of.get(operations[source].name) != device
            chart.paths.append((layout.edge(source, at), "crossing" if crosses_devices else "edge"))
    return chart


class Span(NamedTuple):
    """Its start and its length are shares of the plan's time."""

    start: float
    length: float
    title: str


def timeline(plan: Plan) -> dict[str | None, list[Span]]:
    """A lane of steps for each device, and under None the movements between them."""
    if not plan.estimated_us:
        return {}
    total_us = plan.estimated_us
    lanes: dict[str | None, list[Span]] = {device: [] for device in plan.shares}
    for step in plan.steps[:MAX_DRAWN]:
        start_us = step.start_us or 0
        title = f"{len(step.operations)} operations on {step.device}: {duration(step.estimated_us)}"
        lanes[step.device].append(Span(start_us / total_us, ((step.end_us or 0) - start_us) / total_us, title))
    for move in plan.movements[:MAX_DRAWN]:
        title = f"{move.kind} of {move.tensor}, {size(move.bytes)}: {duration(move.estimated_us)} ({move.source})"
        lanes.setdefault(None, []).append(Span((move.start_us or 0) / total_us, move.estimated_us / total_us, title))
    return lanes

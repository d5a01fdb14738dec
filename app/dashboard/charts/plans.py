"""A plan as a graph and as a timeline."""

from collections import Counter
from collections.abc import Sequence
from string import ascii_uppercase

from app.base.units import duration, size
from app.dashboard.charts.drawing import WIDTH, Box, Chart, Label
from app.planning.cost.workload import Workload
from app.schemas.plans import Plan

_COLOURS = 8
MAX_DRAWN = 2000
_MAX_LANES = 6
# A graph of up to this many operations has boxes wide enough for their names.
_MAX_NAMED_OPERATIONS = 48
_TIMELINE_LEFT = 190
_TIMELINE_WIDTH = 800
_LANE_HEIGHT = 28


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


def timeline(plan: Plan) -> Chart | None:
    """A lane of steps for each device, and one for the movements between them."""
    if not plan.estimated_us:
        return None
    marks = device_marks(plan)
    scale = _TIMELINE_WIDTH / plan.estimated_us
    lane_names = [f"{letter} {device[:24]}" for device, (letter, _) in marks.items()]
    if plan.movements:
        lane_names.append("Transfers, permutes")
    chart = Chart(len(lane_names) * _LANE_HEIGHT + 22)
    for lane, name in enumerate(lane_names):
        chart.labels.append(Label(_TIMELINE_LEFT - 8, lane * _LANE_HEIGHT + 17, name, "end"))

    def add_bar(lane: int, start_us: float, length_us: float, style: str, letter: str, title: str) -> None:
        width = max(length_us * scale, 1.5)
        text = letter if width > 14 else ""
        chart.boxes.append(
            Box(_TIMELINE_LEFT + start_us * scale, lane * _LANE_HEIGHT + 2, width, 22, style, text, title)
        )

    devices = list(marks)
    for step in plan.steps[:MAX_DRAWN]:
        letter, style = marks[step.device]
        start_us = step.start_us or 0
        title = f"{len(step.operations)} operations on {step.device}: {duration(step.estimated_us)}"
        add_bar(devices.index(step.device), start_us, (step.end_us or 0) - start_us, style, letter, title)
    for move in plan.movements[:MAX_DRAWN]:
        title = f"{move.kind} of {move.tensor}, {size(move.bytes)}: {duration(move.estimated_us)} ({move.source})"
        add_bar(len(devices), move.start_us or 0, move.estimated_us, "move", "", title)
    _draw_time_axis(chart, plan.estimated_us)
    return chart


def _draw_time_axis(chart: Chart, total_us: float) -> None:
    for share in (0, 0.25, 0.5, 0.75, 1):
        x = _TIMELINE_LEFT + share * _TIMELINE_WIDTH
        chart.paths.append((f"M{x:.0f} 0V{chart.height - 20}", "grid"))
        chart.labels.append(Label(x, chart.height - 5, duration(share * total_us), "end" if share == 1 else "middle"))

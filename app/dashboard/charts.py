"""Lays charts out. Templates draw the result as SVG, and so escape its text."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase

from app.base.units import duration, size
from app.graph.types import OperandType
from app.planning.cost.workload import Workload
from app.schemas.devices import RevisionInfo
from app.schemas.plans import Plan

WIDTH = 1000
_COLOURS = 8
_MAX_OPERATIONS = 2000
_MAX_LANES = 6
_MAX_SERIES = 5


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float
    style: str
    text: str
    title: str


@dataclass(frozen=True)
class Label:
    x: float
    y: float
    text: str
    anchor: str = "start"
    style: str = ""


@dataclass
class Chart:
    height: float
    boxes: list[Box] = field(default_factory=list)
    # Each as (SVG path data, CSS class).
    paths: list[tuple[str, str]] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)


def _marks(plan: Plan) -> dict[str, tuple[str, str]]:
    """Each device has a letter as well as a colour."""
    return {name: (ascii_uppercase[at % 26], f"d{at % _COLOURS}") for at, name in enumerate(plan.shares)}


def graph(workload: Workload, plan: Plan) -> Chart:
    """Operations by depth from left to right, wrapped like lines of text. A small graph gets boxes with names."""
    device_of = {name: step.device for step in plan.steps for name in step.operations}
    operations, marks = workload.operations[:_MAX_OPERATIONS], _marks(plan)
    depths: list[int] = []
    crowd, places = Counter[int](), []
    for sources in workload.predecessors[: len(operations)]:
        depth = max((depths[at] + 1 for at in sources), default=0)
        while crowd[depth] >= _MAX_LANES:
            depth += 1
        depths.append(depth)
        places.append(crowd[depth])
        crowd[depth] += 1
    columns, width, height = (9, 96, 24) if len(operations) <= 48 else (40, 17, 17)
    pitch, tops = WIDTH / columns, [4.0]
    for line in range(max(depths, default=0) // columns + 1):
        tops.append(tops[-1] + max(crowd[line * columns + at] for at in range(columns)) * (height + 6) + 14)
    corners = [
        (x % columns * pitch + 4, tops[x // columns] + lane * (height + 6))
        for x, lane in zip(depths, places, strict=True)
    ]
    chart = Chart(tops[-1])
    for at, (operation, (x, y)) in enumerate(zip(operations, corners, strict=True)):
        device = device_of.get(operation.name, plan.device)
        letter, style = marks[device]
        text = f"{letter} {operation.op.rpartition('.')[2][:11]}" if width > height else letter
        chart.boxes.append(Box(x, y, width, height, style, text, f"{operation.name} ({operation.op}) on {device}"))
        for before in workload.predecessors[at]:
            same_line = depths[before] // columns == depths[at] // columns
            x0, y0 = (corners[before][0] + width, corners[before][1]) if same_line else (x - 4, y)
            lift = 0 if depths[at] - depths[before] == 1 or not same_line else height * 1.2
            middle, crosses = (x0 + x) / 2, device_of.get(operations[before].name) != device
            a, b = y0 + height / 2, y + height / 2
            chart.paths.append(
                (
                    f"M{x0:.0f} {a:.0f}C{middle:.0f} {a + lift:.0f} {middle:.0f} {b + lift:.0f} {x:.0f} {b:.0f}",
                    "crossing" if crosses else "edge",
                )
            )
    return chart


def timeline(plan: Plan) -> Chart | None:
    if not plan.estimated_us:
        return None
    marks, left, scale = _marks(plan), 190, (WIDTH - 200) / plan.estimated_us
    lanes = [*marks, *(["between"] if plan.movements else [])]
    chart = Chart(len(lanes) * 28 + 22)
    for at, name in enumerate(lanes):
        text = f"{marks[name][0]} {name[:24]}" if at < len(marks) else "Transfers, permutes"
        chart.labels.append(Label(left - 8, at * 28 + 17, text, "end"))
    for step in plan.steps[:_MAX_OPERATIONS]:
        start, (letter, style) = step.start_us or 0, marks[step.device]
        width = max(((step.end_us or 0) - start) * scale, 1.5)
        title = f"{len(step.operations)} operations on {step.device}: {duration(step.estimated_us)}"
        chart.boxes.append(
            Box(left + start * scale, lanes.index(step.device) * 28 + 2, width, 22, style, letter * (width > 14), title)
        )
    for move in plan.movements[:_MAX_OPERATIONS]:
        title = f"{move.kind} of {move.tensor}, {size(move.bytes)}: {duration(move.estimated_us)} ({move.source})"
        chart.boxes.append(
            Box(
                left + (move.start_us or 0) * scale,
                len(marks) * 28 + 2,
                max(move.estimated_us * scale, 1.5),
                22,
                "move",
                "",
                title,
            )
        )
    for share in (0, 0.25, 0.5, 0.75, 1):
        x = left + share * (WIDTH - 200)
        chart.paths.append((f"M{x:.0f} 0V{chart.height - 20}", "grid"))
        chart.labels.append(
            Label(x, chart.height - 5, duration(share * plan.estimated_us), "end" if share == 1 else "middle")
        )
    return chart


def performance(history: Sequence[RevisionInfo], ratios: Mapping[OperandType, Mapping[int, float]]) -> Chart | None:
    """execTime by revision, oldest first, on a logarithmic scale."""
    series = dict(list(ratios.items())[:_MAX_SERIES])
    logs = [math.log2(value) for points in series.values() for value in points.values()]
    if len(history) < 2 or not logs:
        return None
    low, high, chart = math.floor(min(logs) - 0.05), math.ceil(max(logs) + 0.05), Chart(240)
    xs = {x.revision: 60 + at * 690 / (len(history) - 1) for at, x in enumerate(history)}

    def y_of(log: float) -> float:
        return 210 - (log - low) / (high - low) * 180

    for power in range(low, high + 1, max((high - low) // 6, 1)):
        chart.paths.append((f"M60 {y_of(power):.0f}H750", "grid"))
        chart.labels.append(Label(50, y_of(power) + 4, f"{2.0**power:.3g}", "end"))
    free_x = 0.0
    for at, revision in enumerate(history):
        x = xs[revision.revision]
        if at % (len(history) // 14 + 1) == 0:
            chart.labels.append(Label(x, 232, f"r{revision.revision}", "middle"))
        if not at or revision.driver_version != history[at - 1].driver_version:
            chart.paths.append((f"M{x:.0f} 20V214", "driver"))
            if x >= free_x and (name := (revision.driver_version or "")[:22]):
                chart.labels.append(Label(x, 14, f"driver {name}"))
                free_x = x + 7 * (len(name) + 8)
    free_y = 0.0
    for number, (kind, points) in sorted(enumerate(series.items()), key=lambda item: -item[1][1][max(item[1][1])]):
        line = [(xs[at], y_of(math.log2(value)), value) for at, value in sorted(points.items()) if at in xs]
        chart.paths.append(("M" + "L".join(f"{x:.0f} {y:.1f}" for x, y, _ in line), f"line d{number}"))
        chart.boxes += [Box(x - 3, y - 3, 6, 6, f"d{number}", "", f"{kind.name}: {value:.3g}") for x, y, value in line]
        free_y = max(line[-1][1] + 4 if line else 0, free_y + 14)
        chart.labels.append(Label(762, free_y, kind.name.removeprefix("TENSOR_"), style=f"named d{number}"))
    return chart

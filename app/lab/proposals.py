"""Proposes a model's budgets from its results."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context

from app.lab.file import LabModel, Terms
from app.results.budgets import parse_budget
from app.results.metrics import BOARD_BYTES, METRICS, SHARE, Metric
from app.results.standing import Answer, answer_of
from app.schemas.measurements import Measurement, Scenario

_PROPOSED = ("medianUs", "peakBytes", "sramBytes", "energyUj", "top1")
# A budget is a ceiling, and the comparison with the base finds the smaller steps.
_HEADROOM = 1.5
_HEADROOM_WITHOUT_NOISE = 1.1
# Devices share their budgets while no figure of theirs differs by more than this factor.
_ALIKE = 2
_TWO_DIGITS_UP = Context(prec=2, rounding=ROUND_CEILING)

# By metric.
Figures = dict[str, float]


@dataclass(frozen=True)
class Proposal:
    budgets: list[str]
    # Devices, each list with the budgets that only it has.
    overrides: list[tuple[list[str], list[str]]]


def propose(
    model: LabModel, newest_first: Sequence[Measurement], labels_by_device: Mapping[str, Mapping[str, str]]
) -> Proposal | None:
    """None if no device that the model is for has a good result."""
    figures = {}
    for device, labels in sorted(labels_by_device.items()):
        terms = model.terms_on(device, labels) if model.choosing.includes(device, labels) else None
        if terms and (found := _figures(terms, [each for each in newest_first if each.device == device])):
            figures[device] = found
    if not figures:
        return None
    # A proposal would replace, and perhaps loosen, a budget that somebody wrote for all models.
    taken = {parse_budget(budget).metric.name for layer in model.layers for budget in layer.budgets}
    classes = [(devices, _budgets([figures[x] for x in devices], taken)) for devices in _classes(figures)]
    _, usual = max(classes, key=lambda each: len(each[0]))
    # A device fails a budget on a metric that it does not give, and one that refuses the model gives none.
    refusing = {each.device for each in newest_first if answer_of(each) is Answer.REFUSED} - figures.keys()
    shared = [] if refusing else [x for name, x in usual.items() if all(name in each for each in figures.values())]
    overrides = [(devices, [x for x in budgets.values() if x not in shared]) for devices, budgets in classes]
    return Proposal(shared, [(devices, own) for devices, own in overrides if own])


def _figures(terms: Terms, newest_first: Sequence[Measurement]) -> Figures:
    """The worst over the cases that one budget has to hold for. Empty unless each has a good result."""
    scenarios = {each.name for each in terms.scenarios}
    results = []
    for scenario in {Scenario.BURST} & scenarios or scenarios:
        for shapes in terms.shapes or [{}]:
            of_case = (x for x in newest_first if x.scenario is scenario and _has_shapes(x, shapes.values()))
            newest = next(filter(answer_of, of_case), None)
            if newest is None or answer_of(newest) is not Answer.RUNS:
                return {}
            results.append(newest.metrics)
    return _worst(results)


def _has_shapes(measurement: Measurement, shapes: Iterable[list[int]]) -> bool:
    """Names do not count, as the file may call an input by its alias."""
    return all(shape in (measurement.shapes or {}).values() for shape in shapes)


def _worst(figures: Sequence[Mapping[str, float]]) -> Figures:
    known = [name for name in _PROPOSED if all(name in each for each in figures)]
    return {name: METRICS[name].worst(*(each[name] for each in figures)) for name in known}


def _classes(figures: Mapping[str, Figures]) -> list[list[str]]:
    """The slowest first."""
    classes: list[list[str]] = []
    for device in sorted(figures, key=lambda device: -figures[device].get("medianUs", 0)):
        home = next((each for each in classes if _are_alike(figures[each[0]], figures[device])), None)
        if home is None:
            classes.append([device])
        else:
            home.append(device)
    return [sorted(devices) for devices in classes]


def _are_alike(one: Figures, other: Figures) -> bool:
    return one.keys() == other.keys() and all(max(one[x], other[x]) <= _ALIKE * min(one[x], other[x]) for x in one)


def _budgets(figures: Sequence[Figures], taken: set[str]) -> dict[str, str]:
    return {name: _budget(METRICS[name], value) for name, value in _worst(figures).items() if name not in taken}


def _budget(metric: Metric, value: float) -> str:
    noise = metric.room.amount if metric.room else 0
    if metric.unit is SHARE:
        return f"{metric.name}>={max(0, math.floor(round(100 * (value - noise), 6)))}%"
    limit = value * (_HEADROOM_WITHOUT_NOISE if metric.is_exact else _HEADROOM) + noise
    is_binary = metric.unit is BOARD_BYTES
    units = {
        size: name
        for name, size in metric.unit.multiples.items()
        if name.isascii() and (size == 1 or name.endswith("iB") == is_binary)
    }
    size = max((each for each in units if each <= limit), default=1)
    return f"{metric.name}<={_TWO_DIGITS_UP.create_decimal(f'{limit / size:.6g}'):f}{units[size]}"

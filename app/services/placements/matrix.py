"""Models by devices: the best that is known of each pair."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from app.capability.reasons import Reason, ReasonCode
from app.errors import FileDamaged, Invalid, TooLarge
from app.fleet.device import Device
from app.fleet.snapshot import Fleet
from app.results.metrics import METRICS, Metric
from app.results.standing import Answer, Answered, Asked, Standing, answer_of
from app.results.variants import DEFAULTS, KeyedVariant
from app.schemas.measurements import Measurement
from app.schemas.models import ModelInfo
from app.schemas.placements import PlanRequest
from app.schemas.plans import Candidate, Evidence, Rejection
from app.services.fleet_cache import FleetCache
from app.services.measurements.evidence import EvidenceCache
from app.services.measurements.subjects import asked_about
from app.services.models.catalog import Models
from app.services.models.graphs import known_shapes
from app.services.placements.planner import Planner, PlanningContext
from app.store.database import Database
from app.store.fleet import agents, devices
from app.store.results import measurements, series

TIME, ENERGY, MEMORY, SUSTAINED = (METRICS[name] for name in ("medianUs", "energyUj", "peakBytes", "sustainedUs"))
OF_THE_METER = (ENERGY.name, "powerW", "idleW")
_OF_A_SUSTAINED_RUN = (SUSTAINED.name, "throttleSeconds")
_IDS_PER_QUERY = 3000


class Figure(NamedTuple):
    value: float
    evidence: Evidence


class State(StrEnum):
    """Whether a device alone runs a model."""

    RUNS = "runs"
    UNKNOWN = "unknown"
    # A compiler left some operations to the CPU.
    IN_PART = "in part"
    # Its rules say so.
    CANNOT = "cannot"
    REFUSED = "refused"
    FAILED = "failed"
    WRONG = "wrong outputs"


_STATE_BY_ANSWER = {Answer.RUNS: State.RUNS, Answer.REFUSED: State.REFUSED, Answer.WRONG: State.WRONG}


@dataclass
class Cell:
    device: str
    # The one in use, which the measurements are of.
    variant: KeyedVariant = DEFAULTS
    # The one that placement goes by, or else one at other shapes. Its time outranks the estimate's.
    measurement: Measurement | None = None
    # At the same shapes.
    with_energy: Measurement | None = None
    sustained: Measurement | None = None
    has_other_shapes: bool = False
    # The ids of the newest under another driver, and of an open regression.
    outdated: str | None = None
    regression: str | None = None
    # The status of one that is queued or running.
    pending: str | None = None
    estimate: Candidate | None = None
    # Why the device's rules or reports rule the model out.
    reasons: Sequence[Reason] = ()

    def measurement_of(self, metric: Metric) -> Measurement | None:
        """The one that speaks for this metric."""
        if metric.name in OF_THE_METER:
            return self.with_energy
        return self.sustained if metric.name in _OF_A_SUSTAINED_RUN else self.measurement

    def figure(self, metric: Metric) -> Figure | None:
        """None if it is unknown, or the model does not run here."""
        if self.runs is False:
            return None
        if found := self.measurement_of(metric):
            return Figure(found.metrics[metric.name], _evidence_of(found)) if metric.name in found.metrics else None
        if self.estimate is None or self.has_other_shapes:
            return None
        if metric is TIME and self.estimate.estimated_us is not None:
            return Figure(self.estimate.estimated_us, self.evidence)
        if metric is ENERGY and self.estimate.energy_uj is not None:
            return Figure(self.estimate.energy_uj, self.estimate.energy_evidence or Evidence.NONE)
        return None

    def comparable(self, metric: Metric) -> float | None:
        """Only what was measured at the row's shapes can be called better than another."""
        figure = self.figure(metric)
        return figure.value if figure and figure.evidence is Evidence.MEASURED and not self.has_other_shapes else None

    @property
    def us(self) -> float | None:
        time = self.figure(TIME)
        return time.value if time else None

    @property
    def evidence(self) -> Evidence:
        if self.measurement:
            return _evidence_of(self.measurement)
        return (self.estimate and self.estimate.evidence) or Evidence.NONE

    @property
    def state(self) -> State:
        found = self.measurement
        if self.reasons:
            return State.WRONG if found else State.CANNOT
        if found is None:
            return State.RUNS if self.estimate and self.estimate.checked else State.UNKNOWN
        state = _STATE_BY_ANSWER.get(answer_of(found) or Answer.FAILED, State.FAILED)
        return State.IN_PART if state is State.RUNS and found.is_compiled and found.fallback_count else state

    @property
    def runs(self) -> bool | None:
        """None if nothing has checked."""
        return None if self.state is State.UNKNOWN else self.state is State.RUNS

    @property
    def is_broken(self) -> bool:
        """A device that never took the model is not, and neither is one whose failure was accepted."""
        is_accepted = self.measurement is not None and self.measurement.accepted_by is not None
        return bool(self.regression) or (self.state in (State.FAILED, State.WRONG) and not is_accepted)


def _evidence_of(measurement: Measurement) -> Evidence:
    return Evidence.COMPILED if measurement.is_compiled else Evidence.MEASURED


@dataclass
class ModelRow:
    model: ModelInfo
    # Those of its open inputs that estimates are for. None if a size has to be chosen first.
    shapes: Mapping[str, Sequence[int]] | None = None
    cells: list[Cell] = field(default_factory=list)
    # Why the model cannot be planned at all.
    problem: str | None = None

    def best(self, metric: Metric) -> float | None:
        """None unless there are two to compare."""
        values = [value for cell in self.cells if (value := cell.comparable(metric)) is not None]
        return metric.best(*values) if len(values) > 1 else None


class TradeOff(NamedTuple):
    """What an inference costs on one device."""

    device: str
    time: Figure
    energy: Figure
    # None if the energy is an estimate.
    with_energy: Measurement | None
    # Neither figure is an estimate.
    is_measured: bool
    # It is measured, and no other measured device is better in one figure and as good in the other.
    is_unbeaten: bool


def _trade_offs(cells: Sequence[Cell]) -> list[TradeOff]:
    """Quickest first."""
    pairs = [(cell, cell.figure(TIME), cell.figure(ENERGY)) for cell in cells]
    known = [(cell, time, energy) for cell, time, energy in pairs if time and energy and energy.value > 0]
    found: list[TradeOff] = []
    thriftiest: tuple[float, float] | None = None
    for cell, time, energy in sorted(known, key=lambda each: (each[1].value, each[2].value, each[0].device)):
        is_measured = time.evidence is energy.evidence is Evidence.MEASURED
        # All before it are at least as quick, so it must take less energy than they do, or tie in both.
        is_unbeaten = is_measured and (thriftiest is None or (energy.value, time.value) <= thriftiest)
        if is_unbeaten:
            thriftiest = energy.value, time.value
        found.append(TradeOff(cell.device, time, energy, cell.with_energy, is_measured, is_unbeaten))
    return found


@dataclass(eq=False)
class Matrix:
    _database: Database
    _models: Models
    _planner: Planner
    _evidence: EvidenceCache
    _fleet_cache: FleetCache

    def devices_with_evidence(self) -> set[str]:
        """Those that have measured something, or could."""
        with self._database.read() as connection:
            able = agents.online_by_device(connection).keys() | devices.with_workers(connection)
            return able | measurements.measured_devices(connection)

    def models_measured_on(self, device: str) -> list[str]:
        answered = self._database.fetch(measurements.models_on, device)
        return [name for name in self._models.names() if name in answered]

    def quickest_first(self, model: ModelInfo, request: PlanRequest) -> list[Device]:
        """All devices: those that have timed the model, those with an estimate, those that answered, and the rest."""
        context = self._planner.context(request)
        standings = self._evidence.standings(model.name, model.graph_digest, _asked_in(context), context.fleet)
        deciding = [each.deciding for each in standings.values() if each.deciding]
        timed = sorted((x.times_us[0], x.device) for x in deciding if x.times_us and x.answer is Answer.RUNS)
        fleet = context.fleet
        everyone = (fleet[slot].name for slot in fleet.by_name(None).tolist())
        names = [*(name for _, name in timed), *self._planner.able_alone(context), *standings, *everyone]
        return [fleet.get(name) for name in dict.fromkeys(names)]

    def row(self, model: ModelInfo, shown: Sequence[Device], request: PlanRequest | None = None) -> ModelRow:
        """At the model's usual shapes, or the request's. Its cost does not grow with the rest of the fleet."""
        row = ModelRow(model)
        alone: Mapping[str, Candidate | Rejection] = {}
        asked = Asked()
        try:
            row.shapes = request.shapes if request else known_shapes(self._models.default_shapes(model))
            usual = {"model": model.name, "version": model.version, "shapes": row.shapes or {}}
            request = request or PlanRequest.parse(usual)
            context = self._planner.context(request)
            asked = _asked_in(context)
            alone = self._planner.each_alone(context, shown)
        except (FileDamaged, Invalid, TooLarge) as error:
            row.problem = error.detail
        row.cells = self._cells(model, asked, shown, alone)
        return row

    def trade_offs(self, model: ModelInfo, request: PlanRequest) -> list[TradeOff]:
        """Of the devices that have answered at the request's shapes. It is empty until a meter has counted on one."""
        context = self._planner.context(request)
        asked = _asked_in(context)
        standings = self._evidence.standings(model.name, model.graph_digest, asked, context.fleet)
        if not any(each.with_energy for each in standings.values()):
            return []
        answered = [context.fleet.get(device) for device, each in standings.items() if each.deciding]
        return _trade_offs(self._cells(model, asked, answered, self._planner.each_alone(context, answered)))

    def _cells(
        self, model: ModelInfo, asked: Asked, shown: Sequence[Device], alone: Mapping[str, Candidate | Rejection]
    ) -> list[Cell]:
        fleet = self._fleet_cache.fleet()
        in_use = self._evidence.variants_in_use(model.name, fleet)
        standings = self._nearest_standings(model, asked, shown, fleet)
        ids = list({x.id for each in standings for x in (each.deciding, each.with_energy, each.sustained) if x})
        by_id: dict[str, Measurement] = {}
        with self._database.read() as connection:
            for start in range(0, len(ids), _IDS_PER_QUERY):
                by_id |= measurements.with_ids(connection, ids[start : start + _IDS_PER_QUERY])
            pending = measurements.unfinished_by_device(connection, model.graph_digest)
            regressions = series.open_regressions_of_model(connection, model.name)

        def whole(answered: Answered | None) -> Measurement | None:
            return by_id.get(answered.id) if answered else None

        cells = []
        for device, standing in zip(shown, standings, strict=True):
            variant = in_use.get(device.name, DEFAULTS)
            cell = Cell(
                device.name,
                variant,
                measurement=whole(standing.deciding),
                with_energy=whole(standing.with_energy),
                sustained=whole(standing.sustained),
                has_other_shapes=standing.deciding is not None and not asked.includes(standing.deciding),
                outdated=standing.outdated.id if standing.outdated else None,
                regression=regressions.get((device.name, variant.key)),
                pending=pending.get(device.name),
            )
            _add_plan(cell, alone.get(device.name))
            cells.append(cell)
        return cells

    def _nearest_standings(
        self, model: ModelInfo, asked: Asked, shown: Sequence[Device], fleet: Fleet
    ) -> list[Standing]:
        """A device that has answered only at other shapes gets its standing at those."""
        standings_for = partial(self._evidence.standings, model.name, model.graph_digest, fleet=fleet)
        here = standings_for(asked)
        standings = [here.get(device.name, Standing(None)) for device in shown]
        others = {each.at_other_shapes.conditions for each in standings if each.at_other_shapes}
        there = {other: standings_for(Asked([other])) for other in others}
        return [there[x.conditions].get(x.device, each) if (x := each.at_other_shapes) else each for each in standings]


def _asked_in(context: PlanningContext) -> Asked:
    return asked_about(context.base, context.resolved, relaxed=False)


def _add_plan(cell: Cell, alone: Candidate | Rejection | None) -> None:
    if isinstance(alone, Rejection) and cell.measurement:
        # A measurement outranks every rule, except that the results are wrong.
        cell.reasons = [reason for reason in alone.reasons if reason.code == ReasonCode.KNOWN_WRONG]
    elif isinstance(alone, Rejection):
        cell.reasons = [reason for reason in alone.reasons if reason.code != ReasonCode.NO_CAPABILITIES]
    else:
        cell.estimate = alone

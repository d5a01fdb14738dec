"""What a report on a lab holds, as a page or as a table of all results."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from app.base.names import natural
from app.fleet.device import Device
from app.reports.histories import tidy_rows
from app.results.changes import JUDGED, changes_in
from app.schemas.histories import Change, PastResult, SeriesHistory
from app.schemas.models import ModelInfo
from app.services.fleet_cache import FleetCache
from app.services.histories.histories import RESULTS_SEARCHED, series_from
from app.services.models.catalog import Models
from app.services.placements.matrix import Matrix, ModelRow
from app.services.troubles import Troubles
from app.store.database import Database, now
from app.store.results import histories, variants
from app.store.results.histories import Stored
from app.store.results.troubles import Kind

_MOST_MODELS = 100
_MOST_DEVICES = 200
# A page shares these out among its series, and gives each at least the second figure.
_RESULTS_READ = 100_000
_LEAST_OF_A_SERIES = 20
_RESULTS_PER_QUERY = 500
# The others mostly repeat what these say.
_SEARCHED = [x for x in JUDGED if x.name not in ("p90Us", "p99Us", "firstUs", "coldUs", "top5")]


class Scope(NamedTuple):
    # None for all.
    models: Sequence[str] | None = None
    selector: str | None = None
    since: datetime | None = None


class Finding(NamedTuple):
    kind: Kind
    stored: Stored


class Trend(NamedTuple):
    """A series and its changes, within the report's period."""

    series: SeriesHistory
    changes: list[Change]


@dataclass
class LabReport:
    scope: Scope
    made_at: datetime
    devices: list[Device]
    models_left_out: int
    devices_left_out: int
    # Of each series.
    results_searched: int
    # These two tell how things stand now, whatever the period.
    troubles: list[Finding] = field(default_factory=list)
    rows: list[ModelRow] = field(default_factory=list)
    trends: list[Trend] = field(default_factory=list)


@dataclass(eq=False)
class LabReports:
    _database: Database
    _fleet_cache: FleetCache
    _models: Models
    _matrix: Matrix
    _troubles: Troubles

    def report(self, scope: Scope) -> LabReport:
        with_evidence = self._matrix.devices_with_evidence()
        all_devices = [device for device in self._devices(scope) if device.name in with_evidence]
        all_models = self._model_names(scope)
        devices, models = all_devices[:_MOST_DEVICES], all_models[:_MOST_MODELS]
        series_count = self._database.fetch(histories.count_series, models, [device.name for device in devices])
        report = LabReport(
            scope,
            now(),
            devices,
            models_left_out=len(all_models) - len(models),
            devices_left_out=len(all_devices) - len(devices),
            results_searched=min(max(_RESULTS_READ // (series_count or 1), _LEAST_OF_A_SERIES), RESULTS_SEARCHED),
        )
        for name in models:
            self._add_model(report, self._models.get(name))
        report.troubles = self._findings(set(models), {device.name for device in devices})
        return report

    def _findings(self, models: set[str], devices: set[str]) -> list[Finding]:
        troubles = self._troubles.among(lambda each: each.model in models and each.device in devices)
        with self._database.read() as connection:
            found = ((each.kind, histories.find(connection, each.measurement or "")) for each in troubles)
            return [Finding(kind, stored) for kind, stored in found if stored]

    def _add_model(self, report: LabReport, model: ModelInfo) -> None:
        report.rows.append(self._matrix.row(model, report.devices))
        names = [device.name for device in report.devices]
        by_series: dict[tuple[str, str], list[Stored]] = defaultdict(list)
        with self._database.read() as connection:
            in_use = variants.in_use(connection, model.name)
            for each in histories.latest_of_each_series(connection, model.name, names, report.results_searched + 1):
                by_series[each.device, each.case].append(each)
        for latest in by_series.values():
            series = series_from(latest, report.results_searched, in_use)
            if trend := _trend(series, report.scope.since):
                report.trends.append(trend)

    def tidy_rows(self, scope: Scope) -> Iterator[list[Sequence[object]]]:
        """Some at a time, by model and then by age. A faulty scope is refused before the first is asked for."""
        return self._tidy_rows(self._model_names(scope), {x.name for x in self._devices(scope)}, scope.since)

    def _tidy_rows(
        self, models: Sequence[str], devices: set[str], since: datetime | None
    ) -> Iterator[list[Sequence[object]]]:
        for model in models:
            after = ""
            while some := self._database.fetch(histories.next_results, model, since, after, _RESULTS_PER_QUERY):
                after = some[-1].result.id
                yield [row for x in some if x.device in devices for row in tidy_rows(x, x.result)]

    def _model_names(self, scope: Scope) -> Sequence[str]:
        if scope.models is None:
            return self._models.names()
        return [self._models.get(name).name for name in dict.fromkeys(scope.models)]

    def _devices(self, scope: Scope) -> list[Device]:
        fleet = self._fleet_cache.fleet()
        matching = (fleet[slot] for slot in fleet.matching(scope.selector or "").nonzero()[0].tolist())
        return sorted(matching, key=lambda device: natural(device.name))


def _trend(series: SeriesHistory, since: datetime | None) -> Trend | None:
    """The search takes in earlier results too, or it would miss a step at the period's start."""

    def is_recent(each: PastResult | Change) -> bool:
        return since is None or each.created_at >= since

    recent = list(filter(is_recent, series.results))
    if not recent:
        return None
    return Trend(series.model_copy(update={"results": recent}), list(filter(is_recent, changes_in(series, _SEARCHED))))

"""A model's history on a device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from app.errors import NotFound
from app.reports.histories import case_text
from app.results.changes import changes_in, of_variants_in_use
from app.results.variants import DEFAULTS, KeyedVariant
from app.schemas.histories import History, SeriesHistory
from app.schemas.measurements import Scenario
from app.services.fleet_cache import FleetCache
from app.services.models.catalog import Models
from app.store.database import Database
from app.store.results import histories, variants
from app.store.results.histories import SeriesKey, Stored

RESULTS_SEARCHED = 2000
_MOST_SERIES = 10


def series_from(latest: Sequence[Stored], limit: int, in_use: Mapping[str, KeyedVariant]) -> SeriesHistory:
    """`latest` holds up to one result more than the limit, which shows that there are older ones."""
    newest = latest[-1]
    results = of_variants_in_use([x.result for x in latest[-limit:]], in_use.get(newest.device, DEFAULTS).changes)
    return newest.series_of(results, has_older=len(latest) > limit)


def _has_shapes(stored: Stored, wanted: Mapping[str, Sequence[int]]) -> bool:
    """An input's name counts only where the result has it, as converters rename them."""
    shapes = stored.shapes or {}
    return all(shape in ([shapes[name]] if name in shapes else shapes.values()) for name, shape in wanted.items())


@dataclass(eq=False)
class Histories:
    _database: Database
    _fleet_cache: FleetCache
    _models: Models

    def of_model(
        self, model: str, device: str, shapes: Mapping[str, Sequence[int]], scenario: Scenario | None
    ) -> History:
        """Of each series that matches."""
        self._models.get(model)
        self._fleet_cache.fleet().get(device)
        newest = self._database.fetch(histories.newest_of_each_series, model, device)
        matching = [x for x in newest if _has_shapes(x, shapes) and scenario in (None, x.scenario)]
        if newest and not matching:
            cases = "; ".join(map(case_text, newest[:_MOST_SERIES]))
            raise NotFound(f"No result of {model} on {device} has that shape and scenario. It has results at: {cases}.")
        in_use = self._database.fetch(variants.in_use, model)
        latest = (self._latest(SeriesKey(model, device, x.case)) for x in matching[:_MOST_SERIES])
        series = [series_from(each, RESULTS_SEARCHED, in_use) for each in latest if each]
        changes = sorted((change for each in series for change in changes_in(each)), key=lambda x: x.measurement)
        return History(changes=changes, series=series, series_left_out=len(matching) - len(series))

    def series_of(self, measurement_id: str) -> SeriesHistory | None:
        """For a one-off benchmark of another variant, it has that variant's results alone."""
        key = self._database.fetch(histories.key_of, measurement_id)
        latest = self._latest(key) if key else []
        if not key or not latest:
            return None
        series = series_from(latest, RESULTS_SEARCHED, self._database.fetch(variants.in_use, key.model))
        asked = next((x.result for x in latest if x.result.id == measurement_id), None)
        if asked is None or asked in series.results:
            return series
        return latest[-1].series_of([x.result for x in latest if x.result.variant == asked.variant], series.has_older)

    def _latest(self, key: SeriesKey) -> list[Stored]:
        return self._database.fetch(histories.latest_of_series, key, RESULTS_SEARCHED + 1)

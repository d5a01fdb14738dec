"""Starts and reads tunings. `measurements/searches.py` moves them on."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.errors import Invalid, NotFound, TooLarge
from app.results.budgets import metric_named, parse_budget
from app.results.metrics import Metric
from app.results.variants import DEFAULTS
from app.schemas.measurements import UNFINISHED, Measurement
from app.schemas.models import ModelInfo
from app.schemas.tokens import TokenInfo
from app.schemas.tunings import Tuning, TuningRequest, TuningResult
from app.services.access.rights import Right, require, require_on_model
from app.services.measurements.assignments import WaitingRoom
from app.services.measurements.benchmarks import Benchmarks, check_shape_names
from app.services.measurements.searches import begin, trials_of
from app.services.measurements.tasks import aims_of
from app.services.models.catalog import Models
from app.store.access import audit
from app.store.database import Database, now
from app.store.results import benchmarks, searches, variants
from app.store.results.searches import Conclusion, SearchTerms, StoredSearch

MAX_SEARCHES = 1000


@dataclass(eq=False)
class Tunings:
    _database: Database
    _models: Models
    _benchmarks: Benchmarks
    _waiting_room: WaitingRoom

    def start(self, actor: TokenInfo, request: TuningRequest) -> Tuning:
        """Its winners change what is served, so it takes the right to store those models too."""
        require(actor, Right.BENCHMARK)
        metric, budgets = metric_named(request.metric), list(map(parse_budget, request.budgets))
        for needed in (metric, *(budget.metric for budget in budgets)):
            _require_measurable(needed, request)
        chosen = self._chosen_models(actor, request)
        names = self._benchmarks.allowed_devices(actor, request)
        if len(chosen) * len(names) > MAX_SEARCHES:
            raise TooLarge(f"A tuning has at most {MAX_SEARCHES} searches. Choose fewer models or devices.")
        aims = aims_of(budgets, metric)
        tasks = [task.with_task(**aims) for model in chosen for task in self._benchmarks.tasks_for(model, request)]
        asked = {"metric": metric.name, "budgets": request.budgets, "limit_seconds": request.limit_seconds}
        devices_by_task = [self._benchmarks.worth_asking(request, names, [task.file]) for task in tasks]
        with self._database.write() as connection:
            wanted = []
            for task, devices in zip(tasks, devices_by_task, strict=True):
                in_use = variants.in_use(connection, task.file.name)
                for name in devices:
                    incumbent = dict(in_use.get(name, DEFAULTS).settings)
                    began = {"incumbent": incumbent, "started_at": now(), "started_by": actor.name}
                    wanted.append((task.on(name), SearchTerms.model_validate({"task": task.task, **asked, **began})))
            tuning_id = begin(connection, actor.name, request.wait_seconds, wanted)
            audit.add(connection, actor.name, "start tuning", tuning_id)
        self._waiting_room.work_was_added()
        return self.get(tuning_id)

    def _chosen_models(self, actor: TokenInfo, request: TuningRequest) -> list[ModelInfo]:
        by_name: dict[str, ModelInfo] = {}
        for model in map(self._models.by_reference, request.models):
            require_on_model(actor, Right.STORE_MODELS, model.name)
            if by_name.setdefault(model.name, model) != model:
                raise Invalid(f"All versions of {model.name} share one variant on a device. Tune one of them.")
        check_shape_names(request, list(by_name.values()))
        return list(by_name.values())

    def count_searches(self, tuning_id: str) -> int:
        return self._database.fetch(searches.count, tuning_id)

    def get(self, tuning_id: str, start: int = 0, end: int | None = None) -> Tuning:
        """With the results of that stretch of its searches."""
        with self._database.snapshot() as connection:
            stored = searches.of_tuning(connection, tuning_id)
            benchmark = benchmarks.find(connection, tuning_id)
            if benchmark is None or not stored:
                raise NotFound(f"There is no tuning '{tuning_id}'. It may have expired.")
            results = [_result(search, trials_of(connection, tuning_id, search)) for search in stored[start:end]]
        return Tuning(
            id=tuning_id,
            status=benchmark.status,
            created_at=benchmark.created_at,
            metric=stored[0].terms.metric,
            budgets=stored[0].terms.budgets,
            results=results,
        )


def _require_measurable(metric: Metric, request: TuningRequest) -> None:
    if metric.scenario not in (None, request.scenario):
        raise Invalid(f"{metric.name} needs --scenario {metric.scenario}.")


def _result(search: StoredSearch, trials: Sequence[Measurement]) -> TuningResult:
    is_finished = not any(each.status in UNFINISHED for each in trials)
    broken_off = trials[-1].error.detail if trials and trials[-1].error else "Its measurements were removed."
    conclusion = search.conclusion or Conclusion(reason=broken_off if is_finished else None)
    by_id = {each.id: each for each in trials}
    return TuningResult(
        model=search.model,
        device=search.device,
        is_finished=is_finished,
        default=by_id.get(conclusion.default or ""),
        best=by_id.get(conclusion.best or ""),
        tried=[each.shortened() if each.length else each for each in trials if each.status not in UNFINISHED],
        speed_up=conclusion.speed_up,
        reason=conclusion.reason,
    )

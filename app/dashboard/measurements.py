"""Measurements: the list, and one with its operations and its history."""

from collections import Counter
from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from app.api.requests import Cursor, PathName, QueryName, ServicesDep
from app.dashboard.charts import histories
from app.dashboard.charts.curves import curve_plots
from app.dashboard.charts.layers import layer_chart
from app.dashboard.forms import Form
from app.dashboard.in_use import InUse
from app.dashboard.pages import Start, Stretch, done, render
from app.dashboard.progress import Followed, follow
from app.dashboard.viewers import Viewer
from app.reports import diffs
from app.reports.histories import by_result
from app.reports.measurements import model_of
from app.results.changes import changes_in
from app.results.metrics import METRICS
from app.services.access.rights import Right, require
from app.services.container import Services

router = APIRouter()

_ROWS = 40
_OPERATIONS_SHOWN = 300
_CHARTED = 60
_STEPS_LISTED = 20
# A history shows these together, and any other metric on request.
_MAIN_METRICS = (
    "medianUs",
    "acceleratorUs",
    "sustainedUs",
    "missedShare",
    "energyUj",
    "powerW",
    "idleW",
    "promptTokensPerSecond",
    "tokensPerSecond",
    "perplexity",
)


@router.get("/measurements")
def measurements_page(
    request: Request,
    services: ServicesDep,
    followed: Followed,
    model: QueryName = None,
    device: QueryName = None,
    benchmark: QueryName = None,
    cursor: Cursor = None,
) -> Response:
    found = services.measurements.list(_ROWS, cursor, model=model, device=device, benchmark_id=benchmark)
    return render(request, "measurements.html", measurements=found, model=model, device=device, followed=followed)


@router.get("/measurements/{id}")
def measurement_page(
    request: Request,
    services: ServicesDep,
    id: PathName,
    operations: Start = 0,
    layers: Start = 0,
    metric: QueryName = None,
) -> Response:
    measurement = services.measurements.get(id)
    fallen_back = (x for x in measurement.operations if x.accelerated is False)
    return render(
        request,
        "measurement.html",
        measurement=measurement,
        device=services.fleet_cache.fleet().find(measurement.device),
        has_model=measurement.model in services.models.names(),
        in_use=measurement.model and InUse.of(services, measurement.model, measurement.device),
        operations=Stretch.of(measurement.operations, operations, _OPERATIONS_SHOWN),
        fallbacks=Counter((x.op, x.reason) for x in fallen_back).most_common(),
        layers=Stretch.of(measurement.diff.layers if measurement.diff else [], layers, _OPERATIONS_SHOWN),
        layer_chart=measurement.diff and layer_chart(measurement.diff),
        diff_words=diffs,
        curve_plots=curve_plots(measurement),
        followed=None if measurement.finished_at else follow(services, measurement.benchmark),
        **_history(services, id, metric),
    )


def _history(services: Services, measurement_id: str, metric: str | None) -> dict[str, Any]:
    """What the page's history card shows."""
    series = services.histories.series_of(measurement_id)
    if series is None:
        return {}
    results = series.results[-_CHARTED:]
    labels = {name: x.label for name, x in METRICS.items() if any(name in each.metrics for each in results)}
    metric = metric if metric in labels else None
    charted = [METRICS[name] for name in ([metric] if metric else _MAIN_METRICS) if name in labels]
    changes = changes_in(series, [each for each in charted if each.room])
    return {
        "history_plots": histories.series_plots(results, changes, charted, measurement_id),
        "history_length": len(results),
        "has_older": series.has_older or len(series.results) > len(results),
        "steps": by_result(changes)[::-1][:_STEPS_LISTED],
        "metric": metric,
        "views": {None: "Time and energy", **labels},
    }


@router.post("/measurements/{id}/{action}")
def act_on_measurement(
    request: Request,
    services: ServicesDep,
    actor: Viewer,
    id: PathName,
    action: Literal["accept", "undo-acceptance", "pin", "unpin"],
    form: Form,
) -> Response:
    require(actor, Right.OVERRULE)
    measurement = services.measurements.get(id)
    subject = f"{model_of(measurement)} on {measurement.device}"
    if action == "accept":
        services.measurements.accept(actor, id)
        return done(request, f"{subject} is accepted.", undo=f"/measurements/{id}/undo-acceptance")
    if action == "undo-acceptance":
        services.measurements.undo_acceptance(actor, id)
        return done(request, f"{subject} is no longer accepted.")
    services.measurements.pin(actor, id, pinned=action == "pin")
    return done(request, f"{subject} is {'' if action == 'pin' else 'no longer '}pinned as the baseline.")

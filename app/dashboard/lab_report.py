"""The report: one page that needs no server, no script and no login."""

import math
from importlib import resources
from typing import NamedTuple

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from app.api.histories import ReportScope
from app.api.problems import documented
from app.api.requests import ServicesDep, gives_text
from app.dashboard.charts.histories import series_plots
from app.dashboard.charts.plots import Plot
from app.dashboard.pages import download, filled
from app.reports.histories import by_result, leading_metric
from app.results.metrics import METRICS
from app.schemas.histories import Change, SeriesHistory
from app.services.histories.lab_reports import LabReport, Trend
from app.services.placements.matrix import TIME, Cell, ModelRow

api_router = APIRouter(tags=["histories"], responses=documented(404))
router = APIRouter()

_PROBLEMS_SHOWN = 200
_STEPS_SHOWN = 200
_SERIES_CHARTED = 48
_RESULTS_CHARTED = 100
_PLOTS_OF_A_SERIES = 2


class _Steps(NamedTuple):
    """The changes at one result."""

    series: SeriesHistory
    changes: list[Change]


class _Charted(NamedTuple):
    series: SeriesHistory
    plots: list[Plot]


@router.get("/report.html")
@api_router.get("/report.html", **gives_text("text/html"))
def get_report(services: ServicesDep, scope: ReportScope) -> Response:
    """One page that stands alone: what needs attention, what changed, and where each model stands."""
    return download(_page(services.lab_reports.report(scope)).encode(), "report.html", HTMLResponse.media_type)


def _page(report: LabReport) -> str:
    steps = [_Steps(trend.series, group) for trend in report.trends for group in by_result(trend.changes)]
    steps.sort(key=lambda each: each.changes[0].measurement, reverse=True)
    chartable = _chartable(report)
    return filled(
        "lab_report.html",
        style=(resources.files("app.dashboard") / "static" / "muster.css").read_text(encoding="utf-8"),
        report=report,
        troubles=report.troubles[:_PROBLEMS_SHOWN],
        steps=steps[:_STEPS_SHOWN],
        step_count=len(steps),
        standings=[(row, _in_order(row)) for row in report.rows],
        charted=[_charted(trend) for trend in chartable[:_SERIES_CHARTED]],
        chartable_count=len(chartable),
        results_charted=_RESULTS_CHARTED,
    )


def _in_order(row: ModelRow) -> list[Cell]:
    """Those with trouble, then the quickest. A device of which nothing is known is left out."""

    def place_of(cell: Cell) -> tuple[bool, bool, float]:
        return not cell.is_broken, cell.comparable(TIME) is None, cell.us or math.inf

    return sorted((cell for cell in row.cells if cell.measurement or cell.outdated or cell.reasons), key=place_of)


def _chartable(report: LabReport) -> list[Trend]:
    """Those with a problem come first, and then those that changed."""
    troubled = {(each.stored.device, each.stored.case) for each in report.troubles}
    chartable = [trend for trend in report.trends if len(trend.series.results) > 1 and leading_metric(trend.series)]
    return sorted(chartable, key=lambda x: ((x.series.device, x.series.case) not in troubled, not x.changes))


def _charted(trend: Trend) -> _Charted:
    """Its time, and another figure if that changed by itself."""
    results = trend.series.results[-_RESULTS_CHARTED:]
    leading = leading_metric(trend.series)
    assert leading
    firsts = (METRICS[group[0].metric] for group in by_result(trend.changes) if group[0].measurement >= results[0].id)
    metrics = list({metric.name: metric for metric in (leading, *firsts)}.values())[:_PLOTS_OF_A_SERIES]
    return _Charted(trend.series, series_plots(results, trend.changes, metrics, links_to_server=False))

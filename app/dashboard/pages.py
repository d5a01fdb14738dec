"""Renders a page, with what every template may use."""

import math
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, TypeVar
from urllib.parse import urlencode, urlsplit

import jinja2
from fastapi import Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from app import __version__
from app.base import units
from app.dashboard import notices
from app.dashboard.cells import evidence_text, shown_as
from app.dashboard.navigation import Navigation
from app.dashboard.viewers import csrf_token
from app.fleet.labels import selector_for
from app.graph.ir import describe_shape
from app.reports import histories, measurements
from app.reports.formats import csv_text
from app.results.metrics import METRICS
from app.schemas.measurements import MeasuringRequest
from app.services.access.rights import Right, may

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
T = TypeVar("T")
# Where a stretch starts, counted from 0.
Start = Annotated[int, Query(ge=0, le=10**9)]


def _heat(ratio: float) -> int:
    """From 0, sixteen times faster than the reference CPU, to 6, four times slower."""
    return min(max(round(math.log2(ratio)) + 4, 0), 6)


def _shade(value: float, best: float) -> int:
    """As `_heat`: from 2 for the best to 6 for sixteen times that."""
    return 2 if value <= best else 6 if value >= 16 * best else _heat(value / best / 4)


def _usual_seconds(**scenario: Any) -> float:
    return MeasuringRequest.parse(scenario).seconds


def _moment(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M}" if time else ""


def _span(seconds: float) -> str:
    for unit, unit_seconds in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= unit_seconds:
            return units.counted(int(seconds // unit_seconds), unit)
    return "less than a minute"


def _ago(time: datetime) -> str:
    return f"{_span((datetime.now(UTC) - time).total_seconds())} ago"


def _from_now(time: datetime) -> str:
    return f"in {_span((time - datetime.now(UTC)).total_seconds())}"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("app.dashboard"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(duration=units.duration, size=units.size, counted=units.counted, percent=units.percent)
_templates.filters.update(
    shape=describe_shape, energy=units.energy, power=units.power, heat=_heat, shade=_shade, moment=_moment, ago=_ago
)
_templates.filters.update(from_now=_from_now)
_templates.globals.update(version=__version__, Right=Right, words=measurements, usual_seconds=_usual_seconds, zip=zip)
_templates.globals.update(metrics=METRICS, history_words=histories, selector_for=selector_for)
_templates.globals.update(shown_as=shown_as, evidence_text=evidence_text)


def filled(template: str, **context: Any) -> str:
    return _templates.get_template(template).render(**context)


def render(request: Request, template: str, status: int = 200, **context: Any) -> HTMLResponse:
    actor = getattr(request.state, "actor", None)

    def link(path: str = request.url.path, **changes: Any) -> str:
        """This page, or another, with this one's query and some of it changed."""
        kept = [(key, value) for key, value in request.query_params.multi_items() if key not in changes]
        changed = [(key, value) for key, value in changes.items() if value]
        query = urlencode(kept + changed)
        return f"{path}?{query}" if query else path

    shared = {
        "actor": actor,
        "may": lambda right, device=None: actor is not None and may(actor, right, device),
        "csrf": csrf_token(request),
        "view_id": secrets.token_hex(8),
        "link": link,
        "navigation": Navigation.at(request.url.path, actor is not None and may(actor, Right.ADMINISTER)),
        "notice": notices.left_for(request),
        "path": request.url.path,
        "query": request.query_params,
        "server_url": str(request.base_url).rstrip("/"),
    }
    return HTMLResponse(filled(template, **shared, **context), status, _HEADERS)


def redirect(path: str, **query: Any) -> RedirectResponse:
    return RedirectResponse(f"{path}?{urlencode(query)}" if query else path, 303)


def done(request: Request, text: str, to: str | None = None, undo: str | None = None) -> RedirectResponse:
    """Goes back to the form's page, or `to` another, and says there what was done."""
    response = redirect(to or previous_page(request))
    notices.leave(request, response, notices.Notice(text, undo))
    return response


def previous_page(request: Request) -> str:
    """The page that a form was on, as a path on this server."""
    try:
        referer = urlsplit(request.headers.get("referer", ""))
    except ValueError:
        return "/"
    # Browsers read a leading // or /\ as another host.
    path = referer.path.lstrip("/\\")
    return f"/{path}?{referer.query}".rstrip("?")


def download(content: bytes, file_name: str, media_type: str = "application/octet-stream") -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return Response(content, headers=headers, media_type=media_type)


def csv_download(file_name: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Response:
    # Without the mark at its start, Excel would not read it as UTF-8.
    return download(csv_text(headers, rows).encode("utf-8-sig"), file_name, "text/csv")


@dataclass(frozen=True)
class Stretch(Generic[T]):
    """A part of a long list, which says how much was left out."""

    items: Sequence[T]
    start: int
    length: int
    total: int

    @classmethod
    def of(cls, everything: Sequence[T], start: int, length: int) -> "Stretch[T]":
        """A start past the end, as when the list has shrunk, gives the last stretch."""
        start = min(start, max(len(everything) - 1, 0) // length * length)
        return cls(everything[start : start + length], start, length, len(everything))

    @property
    def end(self) -> int:
        return self.start + len(self.items)

"""A model's history, and every result as a table."""

import itertools
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import AwareDatetime, StringConstraints

from app.api.problems import documented
from app.api.requests import PathName, ServicesDep, gives_text, reply
from app.base.names import NAME_PATTERN
from app.base.units import parse_shape
from app.reports.formats import csv_lines
from app.reports.histories import TIDY_HEADINGS
from app.schemas.histories import History
from app.schemas.measurements import Scenario
from app.services.histories.lab_reports import Scope

router = APIRouter(tags=["histories"], responses=documented(404))
_Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN)]
_Shape = Annotated[str, StringConstraints(max_length=1000)]


def _scope(
    model: Annotated[list[_Name] | None, Query(max_length=1000, description="Else all")] = None,
    selector: Annotated[str | None, Query(description="Only devices whose labels match")] = None,
    since: Annotated[AwareDatetime | None, Query(description="Only results from then on")] = None,
) -> Scope:
    return Scope(model, selector, since)


ReportScope = Annotated[Scope, Depends(_scope)]


@router.get("/models/{name}/history", response_model=History)
def get_history(
    services: ServicesDep,
    name: PathName,
    device: Annotated[_Name, Query()],
    shape: Annotated[list[_Shape] | None, Query(max_length=100, description="As in `x=1,8`, for each input")] = None,
    scenario: Scenario | None = None,
) -> Response:
    """The lasting steps in each series that matches, with their causes."""
    pairs = (text.rpartition("=") for text in shape or ())
    shapes = {input_name: parse_shape(sizes) for input_name, _, sizes in pairs}
    return reply(services.histories.of_model(name, device, shapes, scenario))


@router.get("/results.csv", **gives_text("text/csv"))
def get_results(services: ServicesDep, scope: ReportScope) -> Response:
    """A row for each result and metric."""
    # Without the mark at its start, Excel would not read it as UTF-8.
    start = "\N{BYTE ORDER MARK}" + csv_lines([TIDY_HEADINGS])
    pieces = itertools.chain([start], map(csv_lines, services.lab_reports.tidy_rows(scope)))
    headers = {"Content-Disposition": 'attachment; filename="results.csv"'}
    return StreamingResponse(pieces, headers=headers, media_type="text/csv")

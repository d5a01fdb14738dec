"""Placements and runs."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Header, Response

from app.api import examples
from app.api.problems import documented
from app.api.requests import Body, Caller, Cursor, Limit, PathName, QueryName, ServicesDep, accepts, reply
from app.base.text import parse_json
from app.schemas.common import Page
from app.schemas.placements import (
    Encoding,
    Placement,
    PlacementInfo,
    PlacementRequest,
    PlanRequest,
    Ranking,
    Run,
    RunStatus,
    SupportReport,
    SupportRequest,
)
from app.services.runs.driver import with_outputs

router = APIRouter(tags=["placements"], responses=documented(404))


@router.post(
    "/placements",
    response_model=Placement,
    responses={202: {"model": Placement}, **documented(400, 403, 409, 413)},
    openapi_extra=accepts(PlacementRequest, place=examples.PLACE, run=examples.RUN),
)
async def place(
    services: ServicesDep,
    actor: Caller,
    body: Body,
    prefer: Annotated[str, Header()] = "",
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> Response:
    """Places a graph. With `inputs` it is run too; with `Prefer: respond-async` the answer does not wait for that."""
    request = await asyncio.to_thread(lambda: PlacementRequest.parse(parse_json(body)))
    placement, run, job = await asyncio.to_thread(services.placements.place, actor, request, idempotency_key, body)
    if job is not None:
        services.runs.start(job)
    if run is None:
        return reply(placement)
    if "respond-async" in prefer.lower():
        headers = {"Location": f"/v1/runs/{run.id}", "Preference-Applied": "respond-async"}
        return reply(placement.model_copy(update={"run": run}), 202, headers)
    ended, outputs = await services.runs.wait(run.id)
    return await asyncio.to_thread(
        lambda: reply(placement.model_copy(update={"run": with_outputs(ended, outputs, request.encoding)}))
    )


@router.post("/rankings", responses=documented(400, 413), openapi_extra=accepts(PlanRequest, place=examples.PLACE))
def rank_hosts(services: ServicesDep, body: Body, cursor: Cursor = None) -> Ranking:
    """Every host by its best plan, `limit` at a time. Hosts that cannot run the graph come last, with the cause."""
    return services.planner.rank(PlanRequest.parse(parse_json(body)), cursor)


@router.post(
    "/devices/{name}/support",
    responses=documented(400, 413),
    openapi_extra=accepts(SupportRequest, graph={"graph": examples.GRAPH}),
)
def check_support(services: ServicesDep, name: PathName, body: Body) -> SupportReport:
    """Whether this device runs each operation of a graph, and every reason why not."""
    return services.planner.support(name, SupportRequest.parse(parse_json(body)))


@router.get("/placements")
def list_placements(
    services: ServicesDep, model: QueryName = None, limit: Limit = 100, cursor: Cursor = None
) -> Page[PlacementInfo]:
    """Newest first."""
    return services.placements.list(limit, cursor, model)


@router.get("/placements/{id}")
def get_placement(services: ServicesDep, id: PathName) -> Placement:
    """As it was answered, with the state of its latest run."""
    return services.placements.get(id)


@router.get("/runs")
def list_runs(
    services: ServicesDep,
    status: RunStatus | None = None,
    model: QueryName = None,
    device: QueryName = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[Run]:
    """Newest first, without their outputs."""
    return services.runs.list(limit, cursor, status=status, model=model, device=device)


@router.get("/runs/{id}", response_model=Run)
def get_run(services: ServicesDep, id: PathName, encoding: Encoding | None = None) -> Response:
    """The outputs are encoded as the run asked, unless `encoding` says otherwise."""
    return reply(services.runs.get(id, encoding))


@router.post("/runs/{id}/cancel", responses=documented(403))
async def cancel_run(services: ServicesDep, actor: Caller, id: PathName) -> Run:
    """A run that has ended stays as it ended."""
    return await services.runs.cancel(actor, id)

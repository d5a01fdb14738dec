"""Placements and runs."""

from typing import Annotated

from fastapi import APIRouter, Header, Request, Response

from app.api import examples
from app.api.document_route import DocumentRoute, with_examples
from app.api.problems import documented
from app.api.requests import Caller, Cursor, Limit, PathName, QueryName, ServicesDep, reply
from app.base.threads import in_thread_if_large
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
from app.services.runs.inferences import RunRequest
from app.services.runs.submission import idempotency_of

router = APIRouter(tags=["placements"], responses=documented(404), route_class=DocumentRoute)


@router.post(
    "/placements", response_model=Placement, responses={202: {"model": Placement}, **documented(400, 403, 409, 413)}
)
async def place(
    services: ServicesDep,
    actor: Caller,
    request: Annotated[PlacementRequest, with_examples(place=examples.PLACE, run=examples.RUN)],
    http_request: Request,
    prefer: Annotated[str, Header()] = "",
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> Response:
    """Places a graph. With `inputs` it is run too; with `Prefer: respond-async` the answer does not wait for that."""
    body = await http_request.body()
    idempotency = await in_thread_if_large(len(body), lambda: idempotency_of(actor, idempotency_key, request, body))
    if request.inputs is not None and "respond-async" not in prefer.lower():
        waited_for = RunRequest(actor, request, idempotency, wants_own_placement=True, text_bytes=len(body))
        placement, outcome = await services.inferences.run(waited_for)
        return await in_thread_if_large(
            outcome.nbytes, lambda: reply(placement.model_copy(update={"run": outcome.encoded(request.encoding)}))
        )
    submitted = await services.submissions.submit(actor, request, idempotency)
    if submitted.run is None:
        return reply(submitted.placement)
    headers = {"Location": f"/v1/runs/{submitted.run.id}", "Preference-Applied": "respond-async"}
    return reply(submitted.placement.model_copy(update={"run": submitted.run}), 202, headers)


@router.post("/rankings", responses=documented(400, 413))
def rank_hosts(
    services: ServicesDep, request: Annotated[PlanRequest, with_examples(place=examples.PLACE)], cursor: Cursor = None
) -> Ranking:
    """Every host by its best plan, `limit` at a time. Hosts that cannot run the graph come last, with the cause."""
    return services.planner.rank(request, cursor)


@router.post("/devices/{name}/support", responses=documented(400, 413))
def check_support(
    services: ServicesDep,
    name: PathName,
    request: Annotated[SupportRequest, with_examples(graph={"graph": examples.GRAPH})],
) -> SupportReport:
    """Whether this device runs each operation of a graph, and every reason why not."""
    return services.planner.support(name, request)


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
    return await services.run_driver.cancel(actor, id)

"""Benchmarks, measurements, checks of changed models, and the list of agents."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from app.api.bodies import Body
from app.api.document_route import DocumentRoute, needs, with_examples
from app.api.models import received_model, write_body
from app.api.problems import documented
from app.api.requests import (
    ACCEPTS_FILE,
    Caller,
    Cursor,
    IsManifest,
    Limit,
    Number,
    PathName,
    QueryName,
    ServicesDep,
    SignatureKey,
    StatedFormat,
    reply,
)
from app.schemas.agents import AgentInfo
from app.schemas.checks import Check, CheckRequest, Draft
from app.schemas.common import Page
from app.schemas.measurements import (
    Benchmark,
    BenchmarkInfo,
    BenchmarkRequest,
    DataSetInfo,
    Measurement,
    MeasurementStatus,
    ModelInputs,
)
from app.services.access.rights import Right
from app.services.models.arrivals import Sent

router = APIRouter(tags=["measurements"], responses=documented(404), route_class=DocumentRoute)
checks_router = APIRouter(tags=["checks"], responses=documented(404), route_class=DocumentRoute)
_EXAMPLE = {"draft": "ID", "selector": "tier=release", "maxUs": 5000, "against": "kws"}


@router.post("/benchmarks", status_code=202, response_model=Benchmark, **needs(Right.BENCHMARK, 400, 403, 413))
def start_benchmark(
    services: ServicesDep,
    actor: Caller,
    request: Annotated[BenchmarkRequest, with_examples(two={"models": ["kws", "vww@2"], "selector": "lab=east"})],
) -> Response:
    """Measures each model on each device, in the device's own runtime."""
    benchmark = services.benchmarks.start(actor, request)
    return reply(benchmark, 202, {"Location": f"/v1/benchmarks/{benchmark.id}"})


@router.get("/benchmarks")
def list_benchmarks(services: ServicesDep, limit: Limit = 100, cursor: Cursor = None) -> Page[BenchmarkInfo]:
    """Newest first."""
    return services.benchmarks.list(limit, cursor)


@router.get("/benchmarks/{id}")
def get_benchmark(
    services: ServicesDep,
    id: PathName,
    brief: Annotated[bool, Query(description="Leave `measurements` empty, to follow the progress cheaply")] = False,
) -> Benchmark:
    return services.benchmarks.get(id, with_measurements=not brief)


@router.post("/benchmarks/{id}/cancel", responses=documented(403))
def cancel_benchmark(services: ServicesDep, actor: Caller, id: PathName) -> Benchmark:
    """Its finished measurements stay."""
    return services.benchmarks.cancel(actor, id)


@router.get("/measurements")
def list_measurements(
    services: ServicesDep,
    model: QueryName = None,
    device: QueryName = None,
    status: MeasurementStatus | None = None,
    open: Annotated[bool, Query(description="Only open regressions")] = False,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[Measurement]:
    """Newest first."""
    return services.measurements.list(limit, cursor, model=model, device=device, status=status, open=open)


@router.get("/measurements/{id}")
def get_measurement(services: ServicesDep, id: PathName) -> Measurement:
    return services.measurements.get(id)


@router.delete("/measurements/{id}", status_code=204, responses=documented(403))
def remove_measurement(services: ServicesDep, actor: Caller, id: PathName) -> None:
    """Placement then goes by the one before it."""
    services.measurements.remove(actor, id)


@router.post("/measurements/{id}/accept", responses=documented(403))
def accept_measurement(services: ServicesDep, actor: Caller, id: PathName) -> Measurement:
    """It stops counting as a regression, and the baseline starts anew from it. A pin moves to it."""
    return services.measurements.accept(actor, id)


@router.delete("/measurements/{id}/accept", status_code=204, responses=documented(403))
def undo_measurement_acceptance(services: ServicesDep, actor: Caller, id: PathName) -> None:
    """The baseline, and any pin, go back to where they were."""
    services.measurements.undo_acceptance(actor, id)


@router.put("/measurements/{id}/pin", status_code=204, responses=documented(403))
def pin_measurement(services: ServicesDep, actor: Caller, id: PathName) -> None:
    """Later measurements of its series are compared with it, even after a lasting gain."""
    services.measurements.pin(actor, id, pinned=True)


@router.delete("/measurements/{id}/pin", status_code=204, responses=documented(403))
def unpin_measurement(services: ServicesDep, actor: Caller, id: PathName) -> None:
    services.measurements.pin(actor, id, pinned=False)


@router.put("/models/{name}/inputs", status_code=204, **needs(Right.STORE_MODELS, 400, 403, 413))
def keep_inputs(
    services: ServicesDep, actor: Caller, name: PathName, body: ModelInputs, version: Number = None
) -> None:
    """Benchmarks use these instead of seeded inputs, for every version of the model that they fit."""
    services.tasks.keep_inputs(actor, name, version, body.inputs)


@router.delete("/models/{name}/inputs", status_code=204, responses=documented(403))
def remove_inputs(services: ServicesDep, actor: Caller, name: PathName) -> None:
    services.tasks.keep_inputs(actor, name, None, None)


@router.post("/data-sets", status_code=201, responses=documented(400, 403, 413), openapi_extra=ACCEPTS_FILE)
async def store_data_set(services: ServicesDep, actor: Caller, request: Request) -> DataSetInfo:
    """The body is an .npz of real values, with the samples along each array's first axis. Use it within an hour."""
    with services.data_sets.stage(actor) as incoming:
        await write_body(Body(request, services.settings.max_data_set_bytes, "MUSTER_MAX_DATA_SET_BYTES"), incoming)
        return await asyncio.to_thread(services.data_sets.add, incoming)


@router.get("/agents")
def list_agents(services: ServicesDep, limit: Limit = 100, cursor: Cursor = None) -> Page[AgentInfo]:
    """By device, with when each was last seen."""
    return services.agents.list(limit, cursor)


@checks_router.post("/drafts", status_code=201, responses=documented(400, 403, 413), openapi_extra=ACCEPTS_FILE)
async def store_draft(
    services: ServicesDep,
    actor: Caller,
    request: Request,
    name: QueryName = None,
    signature: SignatureKey = None,
    stated_format: StatedFormat = None,
    is_manifest: IsManifest = False,
) -> Draft:
    """The body is a model's file, or a manifest. It makes no version, and expires as runs do."""
    with services.checks.stage(actor) as incoming:
        async with received_model(services, request, incoming):
            sent = Sent(incoming, is_manifest, stated_format, signature)
            return await asyncio.to_thread(services.checks.add_draft, actor, name or "draft", sent)


@checks_router.post("/checks", status_code=202, response_model=Check, **needs(Right.BENCHMARK, 400, 403, 413))
def start_check(
    services: ServicesDep, actor: Caller, request: Annotated[CheckRequest, with_examples(budget=_EXAMPLE)]
) -> Response:
    """Measures a draft on every chosen device, and judges it on each."""
    check = services.checks.start(actor, request)
    return reply(check, 202, {"Location": f"/v1/checks/{check.id}"})


@checks_router.get("/checks/{id}")
def get_check(services: ServicesDep, id: PathName) -> Check:
    return services.checks.get(id)

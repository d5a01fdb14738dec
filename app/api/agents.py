"""What agents call. These are the only routes that a token of the role `agent` may use."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from app.api.document_route import AgentRoute, needs
from app.api.problems import documented
from app.api.requests import (
    GIVES_FILE,
    AnyCaller,
    PathName,
    QueryName,
    RangeStart,
    ServicesDep,
    file_reply,
    reply,
    services_of,
)
from app.graph import tensors
from app.schemas.agents import (
    LONGEST_WAIT_SECONDS,
    AgentRegistration,
    AgentWelcome,
    Assignment,
    KeptInputs,
    ReportedResult,
)
from app.services.access.rights import Right

router = APIRouter(prefix="/agents", tags=["agents"], responses=documented(403, 404), route_class=AgentRoute)
_INSTANCE = r"^[0-9a-f]{1,32}$"


async def _own_device(services: ServicesDep, actor: AnyCaller, name: PathName) -> str:
    services.agents.note_call(actor, name)
    return name


OwnDevice = Annotated[str, Depends(_own_device)]
Instance = Annotated[str | None, Query(pattern=_INSTANCE, description="From its registration. A replaced one gets 409")]


@router.put("/{name}", **needs(Right.MEASURE, 400, 409, 413))
def register_agent(services: ServicesDep, actor: AnyCaller, name: PathName, agent: AgentRegistration) -> AgentWelcome:
    """Registers its device. Under a new driver version, the models that were measured there are wanted again."""
    return services.agents.register(actor, name, agent)


@router.post("/{name}/offline", status_code=204, responses=documented(409))
def report_offline(
    services: ServicesDep, actor: AnyCaller, name: PathName, instance: Annotated[str, Query(pattern=_INSTANCE)]
) -> None:
    """The agent cannot reach its phone or board. Its measurements wait until it registers again."""
    services.agents.report_offline(actor, name, instance)


@router.post(
    "/{name}/work", response_model=Assignment, responses={204: {"description": "Nothing is wanted"}, **documented(409)}
)
async def take_work(
    request: Request,
    device: OwnDevice,
    actor: AnyCaller,
    instance: Instance = None,
    wait_seconds: Annotated[float, Query(alias="waitSeconds", ge=0, le=LONGEST_WAIT_SECONDS)] = 0,
) -> Response:
    """The device's oldest unfinished measurement, as soon as there is one."""
    agents = services_of(request).agents
    assignment = await agents.next_assignment(actor, device, instance, wait_seconds, request.is_disconnected)
    return reply(assignment) if assignment else Response(status_code=204)


@router.get("/{name}/work/{id}/file", response_class=Response, responses=GIVES_FILE)
def get_work_file(
    services: ServicesDep, device: OwnDevice, id: PathName, start: RangeStart, digest: QueryName = None
) -> Response:
    """The model, or by `digest` another file that the task names, or a part that a manifest lists."""
    return file_reply(services.assignments.file(device, id, digest, start))


@router.get("/{name}/work/{id}/inputs")
def get_work_inputs(services: ServicesDep, device: OwnDevice, id: PathName) -> KeptInputs:
    kept = services.assignments.kept_inputs(device, id)
    return KeptInputs.model_validate({"inputs": {name: tensors.to_json(array, True) for name, array in kept.items()}})


@router.post("/{name}/work/{id}/heartbeat", status_code=204, responses=documented(409))
def continue_work(
    services: ServicesDep,
    device: OwnDevice,
    id: PathName,
    progress: Annotated[float | None, Query(ge=0, le=1, description="The share of it that is done")] = None,
    instance: Instance = None,
) -> None:
    """404 means that the measurement is no longer wanted."""
    services.assignments.note_progress(device, id, progress, instance)


@router.put("/{name}/work/{id}", status_code=204, **needs(Right.MEASURE, 400, 409, 413))
def report_work(
    services: ServicesDep, device: OwnDevice, id: PathName, result: ReportedResult, instance: Instance = None
) -> None:
    services.assignments.report(device, id, result, instance)

"""The Open Inference Protocol, with its binary tensor extension."""

import asyncio
import gzip
import re
from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import APIRouter, Depends, Request, Response

from app import __version__
from app.api import inference_codec as codec
from app.api.requests import ACCEPTS_FILE, ServicesDep, bearer_of, caller, read_body, services_of
from app.base.documents import NAME_PATTERN
from app.errors import NotFound, error_for
from app.schemas.models import ModelInfo, TensorInfo
from app.schemas.placements import PlacementRequest

_ERROR = {"content": {"application/json": {"schema": {"type": "object", "properties": {"error": {"type": "string"}}}}}}
router = APIRouter(prefix="/v2", tags=["open inference protocol"], responses={"default": _ERROR})
F = TypeVar("F", bound=Callable[..., Any])
_CLOSED = [Depends(caller)]
_SMALL_BYTES = 16 * 1024


def _identity(request: Request) -> tuple[str, int | None]:
    name, version = request.path_params["name"], request.path_params.get("version", "")
    if not re.match(NAME_PATTERN, name) or not re.fullmatch(r"[0-9]{0,9}", version):
        raise NotFound(f"There is no model '{name[:128]}' of that version.")
    return name, int(version) if version else None


def _model(request: Request) -> ModelInfo:
    return services_of(request).models.get(*_identity(request))


def _on_models(method: str, suffix: str = "", extra: dict[str, Any] | None = None, **options: Any) -> Callable[[F], F]:
    """Each model route also takes a version."""

    def register(endpoint: F) -> F:
        for keys, path in ((["name"], "/models/{name}"), (["name", "version"], "/models/{name}/versions/{version}")):
            parameters = [{"name": key, "in": "path", "required": True, "schema": {"type": "string"}} for key in keys]
            name, documented = endpoint.__name__ + "_at_version" * (len(keys) - 1), {"parameters": parameters}
            router.add_api_route(
                path + suffix,
                endpoint,
                methods=[method],
                name=name,
                openapi_extra=documented | (extra or {}),
                **options,
            )
        return endpoint

    return register


@router.get("/health/live")
async def server_live() -> Response:
    return Response()


@_on_models("POST", "/infer", ACCEPTS_FILE | {"security": [{"HTTPBearer": []}]})
async def infer(request: Request) -> Response:
    """Placement options travel as `parameters`, and the reply's `parameters` name the device."""
    # FastAPI's dependencies would cost as much as running a small model does.
    services, actor, (name, version) = services_of(request), await bearer_of(request), _identity(request)
    body, key = await read_body(request), request.headers.get("idempotency-key")

    def decode() -> tuple[codec.Inference, PlacementRequest]:
        asked = codec.decode(body, request.headers.get(codec.LENGTH_HEADER))
        return asked, PlacementRequest.parse(
            {**asked.options, "model": name, "version": version, "inputs": asked.inputs}
        )

    asked, wanted = decode() if len(body) < _SMALL_BYTES else await asyncio.to_thread(decode)
    accepted = None if key else services.placements.at_once(actor, wanted)
    placement, run, job = accepted or await asyncio.to_thread(
        services.placements.place, actor, wanted, key, body, reuse=True
    )
    assert run is not None
    if job is not None:
        services.runs.start(job)
    run, outputs = await services.runs.wait(run.id)
    if run.error:
        raise error_for(run.error.code, run.error.detail)
    about: dict[str, Any] = {"device": run.steps[-1].device if run.fallbacks else placement.device, "run": run.id}
    about |= {"emulated": any(step.emulated for step in run.steps), "fallback": bool(run.fallbacks)}
    about |= {"accurate": run.accuracy.passed} if run.accuracy else {}

    def answer() -> Response:
        head = {"model_name": name, "model_version": str(placement.version), "parameters": about}
        content, headers = codec.encode(asked, head, outputs)
        if request.headers.get("accept-encoding") == "gzip":  # Asked for on purpose, not as one of a browser's many.
            content, headers = gzip.compress(content, 1), headers | {"Content-Encoding": "gzip"}
        return Response(content, headers=headers)

    return answer() if sum(x.nbytes for x in outputs.values()) < _SMALL_BYTES else await asyncio.to_thread(answer)


@router.get("/health/ready")
def server_ready(services: ServicesDep) -> Response:
    services.check_ready()
    return Response()


@router.get("", dependencies=_CLOSED)
def server_metadata() -> dict[str, Any]:
    return {"name": "muster", "version": __version__, "extensions": ["binary_tensor_data", "parameters"]}


def _described(tensor: TensorInfo) -> dict[str, Any]:
    shape = [-1 if size is None else size for size in ([None] if tensor.shape is None else tensor.shape)]
    return {"name": tensor.name, "datatype": codec.DATATYPES.get(tensor.dtype or "", "BYTES"), "shape": shape}


@_on_models("GET", dependencies=_CLOSED)
def model_metadata(request: Request) -> dict[str, Any]:
    model = _model(request)
    versions = [str(each.version) for each in reversed(services_of(request).models.versions(model.name, 1000).items)]
    sides = {"inputs": list(map(_described, model.inputs)), "outputs": list(map(_described, model.outputs))}
    return {"name": model.name, "versions": versions, "platform": model.format, **sides}


@_on_models("GET", "/ready", dependencies=_CLOSED)
def model_ready(request: Request) -> Response:
    return Response(status_code=200 if not _model(request).unrunnable and services_of(request).cluster.loads() else 400)


@router.post("/repository/index", dependencies=_CLOSED)
def repository_index(services: ServicesDep) -> list[dict[str, str]]:
    models = services.models.list(10_000).items
    return [
        {"name": x.name, "version": str(x.version), "state": "UNAVAILABLE" if x.unrunnable else "READY"} for x in models
    ]

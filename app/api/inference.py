"""The Open Inference Protocol, with its binary tensor extension."""

import gzip
import re
from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse

from app import __version__
from app.api import inference_codec as codec
from app.api.requests import (
    ACCEPTS_FILE,
    ServicesDep,
    authenticate,
    body_to_parse,
    caller,
    services_of,
)
from app.base.names import NAME_PATTERN
from app.base.threads import in_thread_if_large
from app.errors import NotFound, error_for
from app.graph.framed_tensors import LENGTH_HEADER, split
from app.schemas.models import ModelInfo, TensorInfo
from app.schemas.placements import Placement, PlacementRequest, Run
from app.services.access.rights import Right, require
from app.services.runs.inferences import RunRequest
from app.services.runs.records import RunWithOutputs
from app.services.runs.submission import idempotency_of
from app.store.serving.placements import Idempotency

_ERROR = {"content": {"application/json": {"schema": {"type": "object", "properties": {"error": {"type": "string"}}}}}}
router = APIRouter(prefix="/v2", tags=["open inference protocol"], responses={"default": _ERROR})
F = TypeVar("F", bound=Callable[..., Any])
_NEEDS_TOKEN = [Depends(caller)]


def _name_and_version(request: Request) -> tuple[str, int | None]:
    name = request.path_params["name"]
    version = request.path_params.get("version", "")
    if not re.match(NAME_PATTERN, name) or not re.fullmatch(r"[0-9]{0,9}", version):
        raise NotFound(f"There is no model '{name[:128]}' of that version.")
    return name, int(version) if version else None


def _model(request: Request) -> ModelInfo:
    return services_of(request).models.get(*_name_and_version(request))


def _on_models(method: str, suffix: str = "", extra: dict[str, Any] | None = None, **options: Any) -> Callable[[F], F]:
    """Each model route also takes a version."""

    def register(endpoint: F) -> F:
        for keys, path, name in (
            (["name"], "/models/{name}", endpoint.__name__),
            (["name", "version"], "/models/{name}/versions/{version}", f"{endpoint.__name__}_at_version"),
        ):
            parameters = [{"name": key, "in": "path", "required": True, "schema": {"type": "string"}} for key in keys]
            documented = {"parameters": parameters, **(extra or {})}
            router.add_api_route(
                path + suffix, endpoint, methods=[method], name=name, openapi_extra=documented, **options
            )
        return endpoint

    return register


@router.get("/health/live")
async def server_live() -> Response:
    return Response(b'{"live":true}', media_type="application/json")


@_on_models("POST", "/infer", ACCEPTS_FILE | {"security": [{"HTTPBearer": []}]})
async def infer(request: Request) -> Response:
    """Placement options travel as `parameters`, and the reply's `parameters` name the device."""
    # FastAPI's dependencies would cost as much as running a small model does.
    services = services_of(request)
    actor = await authenticate(request)
    require(actor, Right.RUN)
    name, version = _name_and_version(request)
    idempotency_key = request.headers.get("idempotency-key")

    def decode() -> tuple[codec.Inference, PlacementRequest, Idempotency | None]:
        asked = codec.decode(text, raw)
        wanted = PlacementRequest.parse({**asked.options, "model": name, "version": version, "inputs": asked.inputs})
        return asked, wanted, idempotency_of(actor, idempotency_key, wanted, body)

    async with body_to_parse(request) as body:
        text, raw = split(body, request.headers.get(LENGTH_HEADER))
        # Raw tensors are not read, unless they must be hashed.
        asked, wanted, idempotency = await in_thread_if_large(len(body if idempotency_key else text), decode)

    async def run(**changes: Any) -> tuple[Placement, RunWithOutputs]:
        changed = wanted.model_copy(update=changes) if changes else wanted
        placement, outcome = await services.inferences.run(RunRequest(actor, changed, idempotency))
        if outcome.run.error:
            raise error_for(outcome.run.error.code, outcome.run.error.detail)
        return placement, outcome

    if asked.sequence:
        async with services.sequences.turn(actor.name, name, version, asked.sequence, asked.inputs) as sequence:
            placement, outcome = await run(version=sequence.model.version, inputs=sequence.inputs_with(asked.inputs))
            sequence.carry(outcome.outputs)
    else:
        placement, outcome = await run()

    def encode() -> Response:
        head = {
            "model_name": name,
            "model_version": str(placement.version),
            "parameters": _about(outcome.run),
        }
        content, headers = codec.encode(asked, head, outcome.outputs)
        # Only a client that asks for gzip alone gets it. Many name it by default, and it would slow them down.
        if request.headers.get("accept-encoding") == "gzip":
            content = gzip.compress(content, 1)
            headers["Content-Encoding"] = "gzip"
        return Response(content, headers=headers)

    return await in_thread_if_large(outcome.nbytes, encode)


def _about(run: Run) -> dict[str, Any]:
    parameters: dict[str, Any] = {
        "device": run.steps[-1].device if run.fallbacks else run.device,
        "run": run.id,
        "emulated": any(step.emulated for step in run.steps),
        "cold": any(step.cold for step in run.steps),
        "reexported": any(step.reexported for step in run.steps),
        "fallback": bool(run.fallbacks),
    }
    if run.accuracy:
        parameters["accurate"] = run.accuracy.passed
    return parameters


@router.get("/health/ready")
def server_ready(services: ServicesDep) -> dict[str, bool]:
    services.check_ready()
    return {"ready": True}


@router.get("", dependencies=_NEEDS_TOKEN)
def server_metadata() -> dict[str, Any]:
    return {
        "name": "muster",
        "version": __version__,
        "extensions": ["binary_tensor_data", "classification", "model_configuration", "parameters", "sequence"],
    }


def _described(tensor: TensorInfo) -> dict[str, Any]:
    # The protocol writes an open size as -1, and has no way to say that the rank is unknown.
    sizes = [None] if tensor.shape is None else tensor.shape
    shape = [-1 if size is None else size for size in sizes]
    return {"name": tensor.name, "datatype": codec.DATATYPES.get(tensor.dtype or "", "BYTES"), "shape": shape}


@_on_models("GET", dependencies=_NEEDS_TOKEN)
def model_metadata(request: Request) -> dict[str, Any]:
    model = _model(request)
    versions = [str(each.version) for each in reversed(services_of(request).models.versions(model.name, 1000).items)]
    sides = {"inputs": list(map(_described, model.inputs)), "outputs": list(map(_described, model.outputs))}
    return {"name": model.name, "versions": versions, "platform": model.format, **sides}


@_on_models("GET", "/ready", dependencies=_NEEDS_TOKEN)
def model_ready(request: Request) -> Response:
    services = services_of(request)
    model = _model(request)
    is_ready = services.planner.may_run(model) and bool(services.pool.workers)
    return JSONResponse({"name": model.name, "ready": is_ready}, 200 if is_ready else 400)


@_on_models("GET", "/config", dependencies=_NEEDS_TOKEN)
def model_config(request: Request) -> dict[str, Any]:
    """As Triton has it. Muster forms no batches, so a batch is simply the first of a tensor's `dims`."""
    model = _model(request)
    sides = {"input": list(map(_configured, model.inputs)), "output": list(map(_configured, model.outputs))}
    return {"name": model.name, "platform": model.format, "backend": "muster", "max_batch_size": 0, **sides}


def _configured(tensor: TensorInfo) -> dict[str, Any]:
    described = _described(tensor)
    data_type = "TYPE_" + described["datatype"].replace("BYTES", "STRING")
    return {"name": tensor.name, "data_type": data_type, "format": "FORMAT_NONE", "dims": described["shape"]}


@router.post("/repository/index", dependencies=_NEEDS_TOKEN)
def repository_index(services: ServicesDep) -> list[dict[str, str]]:
    models = services.models.list(10_000).items
    return [
        {"name": x.name, "version": str(x.version), "state": "READY" if services.planner.may_run(x) else "UNAVAILABLE"}
        for x in models
    ]

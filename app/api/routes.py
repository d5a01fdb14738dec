"""Puts the routers together, and completes the OpenAPI document."""

from typing import Any

from fastapi import Depends, FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic.json_schema import models_json_schema

from app.api import devices, health, inference, models, placements, problems, reports, tokens, workers
from app.api.observing import Observing
from app.api.requests import BODY_MODELS, caller
from app.graph.document import GraphDocument
from app.schemas.common import Problem

_SCHEMAS = "#/components/schemas/"


def install(app: FastAPI) -> None:
    problems.install(app)
    app.add_middleware(Observing)
    app.include_router(inference.router)
    app.include_router(health.router)
    for resource in (devices, models, placements, reports, workers, tokens):
        app.include_router(
            resource.router,
            prefix="/v1",
            dependencies=[Depends(caller)],
            responses=problems.documented(401, 422, 429, 503),
        )
    app.openapi = lambda: _openapi(app)  # type: ignore[method-assign]


def _openapi(app: FastAPI) -> dict[str, Any]:
    if app.openapi_schema is None:
        schema = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
        bodies: list[Any] = [(model, "validation") for model in {*BODY_MODELS, GraphDocument, Problem}]
        schemas = schema["components"]["schemas"]
        schemas |= models_json_schema(bodies, ref_template=_SCHEMAS + "{model}")[1]["$defs"]
        app.openapi_schema = _linked(schema, set(schemas))
    return app.openapi_schema


def _linked(node: Any, names: set[str]) -> Any:
    """A field that carries a document as plain JSON names that document's schema in its title."""
    if isinstance(node, list):
        return [_linked(item, names) for item in node]
    if not isinstance(node, dict):
        return node
    if node.keys() == {"type", "title"} and node["type"] == "object" and node["title"] in names:
        return {"$ref": _SCHEMAS + node["title"]}
    return {key: _linked(value, names) for key, value in node.items()}

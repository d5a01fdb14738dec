"""Dropped models and reports. Each gets a card that says what storing it would do, before it is stored.

The script posts a card's fields as the query. The body is the file, except in a model's preview.
"""

import asyncio
import re

from fastapi import APIRouter, Request, Response

from app.api.models import receive_model
from app.api.requests import RawBody, ServicesDep
from app.base.names import NAME_PATTERN, NAME_RULE, name_for_file
from app.dashboard.forms import CSRF_CHECKED_UPLOAD
from app.dashboard.pages import render
from app.dashboard.viewers import Viewer
from app.errors import Conflict, Invalid
from app.schemas.devices import ImportOptions
from app.services.access.rights import Right, may

router = APIRouter()

_CHANGED = "Nothing was stored: {} exists already, which the card did not say. Read it again, and then press Store."


@router.post("/uploads/model/preview", dependencies=CSRF_CHECKED_UPLOAD)
def preview_model(request: Request, services: ServicesDep, file: str = "", name: str | None = None) -> Response:
    name = name_for_file(file) if name is None else name.strip()
    existing = services.models.get(name) if name in services.models.names() else None
    return render(request, "cards/model.html", file=file, name=name, existing=existing)


@router.post("/uploads/model", dependencies=CSRF_CHECKED_UPLOAD)
async def store_model(
    request: Request, services: ServicesDep, actor: Viewer, name: str = "", updates: str = ""
) -> Response:
    """`updates` is the stored model that the card warned of, if any."""
    if not re.fullmatch(NAME_PATTERN, name.strip()):
        raise Invalid(f"A name has {NAME_RULE}.")
    if name.strip() != updates and name.strip() in await asyncio.to_thread(services.models.names):
        raise Conflict(_CHANGED.format(name.strip()))
    model, is_new = await receive_model(services, actor, name.strip(), request)
    return render(request, "cards/stored_model.html", model=model, is_new=is_new)


@router.get("/import")
def import_page(request: Request) -> Response:
    return render(request, "import.html")


@router.post("/uploads/report/preview", dependencies=CSRF_CHECKED_UPLOAD)
def preview_report(request: Request, services: ServicesDep, actor: Viewer, body: RawBody, file: str = "") -> Response:
    typed = _typed_options(request) if may(actor, Right.UPLOAD) else {}
    known = services.fleet_cache.fleet()
    result = services.imports.import_report(actor, body, ImportOptions.parse({**typed, "dryRun": True}))
    return render(request, "cards/report.html", file=file, result=result, typed=typed, known=known, is_stored=False)


@router.post("/uploads/report", dependencies=CSRF_CHECKED_UPLOAD)
def store_report(request: Request, services: ServicesDep, actor: Viewer, body: RawBody, file: str = "") -> Response:
    options = ImportOptions.parse(_typed_options(request))
    if not (options.host or options.device):
        raise Invalid("Give the host that it is in, or a name for it.")
    known = services.fleet_cache.fleet()
    for device in services.imports.import_report(actor, body, options.model_copy(update={"dry_run": True})).devices:
        if known.find(device.name) and device.name not in request.query_params.getlist("updates"):
            raise Conflict(_CHANGED.format(device.name))
    result = services.imports.import_report(actor, body, options)
    return render(request, "cards/report.html", file=file, result=result, is_stored=True)


def _typed_options(request: Request) -> dict[str, str]:
    typed = {key: request.query_params.get(key, "").strip() for key in ("host", "device", "model")}
    return {key: value for key, value in typed.items() if value}

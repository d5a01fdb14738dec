"""Imports, observations, baselines and comparisons."""

from typing import Annotated

from fastapi import APIRouter, Path, Query

from app.api.document_route import DocumentRoute, needs, with_examples
from app.api.problems import documented
from app.api.requests import ACCEPTS_FILE, Caller, Cursor, DryRun, Limit, PathName, RawBody, ServicesDep
from app.schemas.common import Page
from app.schemas.devices import (
    Baseline,
    Comparison,
    Import,
    ImportOptions,
    InventoryImport,
    ObservationRequest,
    Prune,
    PruneRequest,
    RevisionInfo,
)
from app.services.access.rights import Right

router = APIRouter(tags=["reports"], responses=documented(400, 403, 404, 413), route_class=DocumentRoute)
_REFERENCE = r"^[A-Za-z0-9._-]{1,128}(@[0-9]{1,9})?$"


@router.post("/imports", openapi_extra=ACCEPTS_FILE)
def import_report(
    services: ServicesDep, actor: Caller, body: RawBody, options: Annotated[ImportOptions, Query()]
) -> Import:
    """The body is a device report as some tool wrote it. It is stored only with `host` or `device`."""
    return services.imports.import_report(actor, body, options)


@router.post("/inventory", openapi_extra=ACCEPTS_FILE, **needs(Right.UPLOAD))
def import_inventory(services: ServicesDep, actor: Caller, body: RawBody, dry_run: DryRun = False) -> InventoryImport:
    """The body is a spreadsheet of devices, saved as CSV. All of them are stored, or none."""
    return services.devices.import_inventory(actor, body, dry_run)


@router.post("/devices/{name}/observations", status_code=204, **needs(Right.UPLOAD))
def observe(
    services: ServicesDep,
    actor: Caller,
    name: PathName,
    observation: Annotated[
        ObservationRequest,
        with_examples(times={"model": "resnet50", "samplesUs": [8100, 8250]}, verdict={"op": "Pad", "wrong": "zeros"}),
    ],
) -> None:
    """Records a model's times, or a verdict on a model or an operator, for the device's current driver version."""
    services.observations.observe(actor, name, observation)


@router.put("/devices/{name}/baseline", status_code=204, **needs(Right.OVERRULE))
def pin_baseline(
    services: ServicesDep,
    actor: Caller,
    name: PathName,
    baseline: Annotated[Baseline, with_examples(pin={"revision": 1})],
) -> None:
    """Uploads are compared with this revision, so that slow drift is caught."""
    services.revisions.pin(actor, name, baseline.revision)


@router.delete("/devices/{name}/baseline", status_code=204)
def unpin_baseline(services: ServicesDep, actor: Caller, name: PathName) -> None:
    """Each upload is compared with the last revision that was good or accepted."""
    services.revisions.pin(actor, name, None)


RevisionNumber = Annotated[int, Path(ge=1, lt=2**31)]


@router.post("/devices/{name}/revisions/{revision}/accept")
def accept_revision(services: ServicesDep, actor: Caller, name: PathName, revision: RevisionNumber) -> RevisionInfo:
    """Its regressions stop counting, and a pinned baseline moves to it."""
    return services.revisions.accept(actor, name, revision)


@router.delete("/devices/{name}/revisions/{revision}/accept", status_code=204)
def undo_revision_acceptance(services: ServicesDep, actor: Caller, name: PathName, revision: RevisionNumber) -> None:
    """The baseline, and any pin, go back to where they were."""
    services.revisions.undo_acceptance(actor, name, revision)


@router.post("/prune", **needs(Right.ADMINISTER))
def prune_revisions(
    services: ServicesDep,
    actor: Caller,
    request: Annotated[PruneRequest, with_examples(year={"olderThanDays": 365})],
    dry_run: DryRun = False,
) -> Prune:
    """Removes old revisions, but never a current one, a baseline, an accepted one or the first of a driver."""
    return services.revisions.prune(actor, request.older_than_days, dry_run)


@router.get("/regressions")
def list_regressed_revisions(services: ServicesDep, limit: Limit = 100, cursor: Cursor = None) -> Page[RevisionInfo]:
    """The current revisions that failed the gate and were not accepted. See also `/measurements?open=true`."""
    return services.revisions.open_regressions(limit, cursor)


@router.get("/comparisons")
def compare(
    services: ServicesDep,
    first: Annotated[str, Query(alias="from", pattern=_REFERENCE)],
    to: Annotated[str, Query(pattern=_REFERENCE)],
    threshold: Annotated[float | None, Query(ge=0, le=100)] = None,
) -> Comparison:
    """Any two devices or revisions, each as NAME or NAME@REVISION."""
    return services.revisions.compare(first, to, threshold)

"""A device's page, and what can be done there."""

import json
from typing import Literal

from fastapi import APIRouter, Request, Response

from app.api.requests import Cursor, Number, PathName, ServicesDep
from app.capability.document import Capabilities, FloatFlag, FloatingPoint
from app.capability.rules import Rule
from app.dashboard.charts import histories
from app.dashboard.forms import Form
from app.dashboard.pages import previous_page, redirect, render
from app.dashboard.viewers import Viewer
from app.graph.types import Precision
from app.schemas.devices import Baseline, Quarantine
from app.services.paging import number_in

router = APIRouter()

_REVISIONS_SHOWN = 40
_RECENT = 10


def conditions(rule: Rule) -> str:
    return "; ".join(f"{key} {json.dumps(value)}".replace('"', "") for key, value in rule.conditions().items())


@router.get("/devices/{name}")
def device_page(
    request: Request, services: ServicesDep, name: PathName, revision: Number = None, cursor: Cursor = None
) -> Response:
    device = services.devices.get(name)
    shown = services.revisions.get(name, revision) if device.revision or revision else None
    document = Capabilities.model_validate(shown.capabilities) if shown else None
    history = services.revisions.history(name, _REVISIONS_SHOWN, cursor)
    oldest_first = history.items[::-1]
    exec_times = services.revisions.exec_times(name, [each.revision for each in oldest_first])
    return render(
        request,
        "device.html",
        device=device,
        agent=services.agents.of_devices([name]).get(name),
        regression_count=services.revisions.open_regression_counts()[name],
        shown=shown,
        document=document,
        floats={x: (document.floating_point or FloatingPoint()).of(x) for x in Precision} if document else {},
        flags=FloatFlag,
        conditions=conditions,
        history=history,
        chart=histories.performance(oldest_first, exec_times),
        measurements=services.measurements.list(_RECENT, device=name),
        runs=services.runs.list(_RECENT, device=name),
    )


@router.post("/devices/{name}/{action}")
def act_on_device(
    request: Request,
    services: ServicesDep,
    actor: Viewer,
    name: PathName,
    action: Literal["quarantine", "release", "accept", "pin", "unpin"],
    form: Form,
) -> Response:
    if action == "quarantine":
        services.devices.quarantine(actor, name, Quarantine.parse({"reason": form.get("reason", "")}).reason)
    elif action == "release":
        services.devices.quarantine(actor, name, None)
    elif action == "unpin":
        services.revisions.pin(actor, name, None)
    else:
        number = Baseline.parse({"revision": number_in(form.get("revision"))}).revision
        if action == "accept":
            services.revisions.accept(actor, name, number)
        else:
            services.revisions.pin(actor, name, number)
    return redirect(previous_page(request))

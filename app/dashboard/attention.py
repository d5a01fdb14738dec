"""The first page: what needs someone's attention now."""

from collections.abc import Sequence
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from app.api.requests import QueryName, ServicesDep
from app.dashboard.filters import Filter, Search, troubles_within
from app.dashboard.pages import Start, Stretch, render
from app.dashboard.viewers import Viewer
from app.schemas.devices import RevisionInfo
from app.schemas.measurements import Measurement
from app.services.access.rights import Right, may
from app.services.container import Services
from app.store.results.troubles import Kind, Trouble

router = APIRouter()

TROUBLES_SHOWN = 25
_DOWN_SHOWN = 10
_RECENT = 5


class TroubleRow(NamedTuple):
    kind: Kind
    # One of the two.
    measurement: Measurement | None
    revision: RevisionInfo | None


def trouble_rows(services: Services, troubles: Sequence[Trouble]) -> list[TroubleRow]:
    by_id = services.measurements.with_ids([each.measurement for each in troubles if each.measurement])
    rows = []
    for each in troubles:
        if each.measurement is None:
            rows.append(TroubleRow(each.kind, None, services.revisions.get(each.device)))
        elif each.measurement in by_id:
            rows.append(TroubleRow(each.kind, by_id[each.measurement], None))
    return rows


@router.get("/")
@router.get("/regressions")
def attention_page(
    request: Request,
    services: ServicesDep,
    actor: Viewer,
    chosen: Filter,
    model: Search = "",
    device: QueryName = None,
    start: Start = 0,
    down: Start = 0,
) -> Response:
    fleet = chosen.fleet
    troubles = [each for each in troubles_within(services, chosen, model) if device in (None, each.device)]
    shown = Stretch.of(troubles, start, TROUBLES_SHOWN)
    slots = chosen.slots()
    are_down = [fleet[slot] for slot in slots[fleet.column("down", lambda each: each.is_down)[slots]].tolist()]
    down_shown = Stretch.of([each for each in are_down if device in (None, each.name)], down, _DOWN_SHOWN)
    is_admin = may(actor, Right.ADMINISTER)
    return render(
        request,
        "attention.html",
        chosen.status,
        chosen=chosen,
        search=model,
        device=device,
        troubles=troubles,
        shown=shown,
        rows=trouble_rows(services, shown.items),
        down=down_shown,
        agents=services.agents.of_devices([each.name for each in down_shown.items]),
        undelivered=is_admin and services.webhooks.deliveries(actor, 1, None, webhook=None, failed=True).items,
        latest=services.measurements.list(_RECENT, device=device),
        has_devices=any(fleet.devices),
    )

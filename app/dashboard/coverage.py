"""What share of the fleet has each operator, type and flag, and which devices those are."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from app.api.requests import ServicesDep
from app.dashboard.device_filter import Filter
from app.dashboard.listing import Start, Stretch
from app.dashboard.pages import render
from app.services.devices import coverage

router = APIRouter()

_DEVICES_SHOWN = 100
_PRODUCTS_SHOWN = 25


@router.get("/coverage")
def coverage_page(request: Request, chosen: Filter) -> Response:
    total, shares = coverage.shares([chosen.fleet[slot] for slot in chosen.slots().tolist()])
    return render(request, "coverage.html", chosen.status, chosen=chosen, total=total, shares=shares)


@router.get("/coverage/{kind}")
def coverage_of(
    request: Request,
    services: ServicesDep,
    chosen: Filter,
    kind: Literal["operator", "type", "flag"],
    key: str,
    having: Start = 0,
    lacking: Start = 0,
    unknown: Start = 0,
    products: Start = 0,
) -> Response:
    groups = coverage.split([chosen.fleet[slot] for slot in chosen.slots().tolist()], kind, key)
    starts = {"lacking": (False, lacking), "unknown": (None, unknown), "having": (True, having)}
    traced = Stretch.of(coverage.by_product(groups), products, _PRODUCTS_SHOWN)
    return render(
        request,
        "coverage_of.html",
        chosen.status,
        chosen=chosen,
        kind=kind,
        key=key,
        lists={name: Stretch.of(groups[answer], start, _DEVICES_SHOWN) for name, (answer, start) in starts.items()},
        products=traced,
        firsts={
            product: coverage.first_driver(services.revisions, names, kind, key) for product, names in traced.items
        },
    )

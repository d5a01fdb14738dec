"""The fleet page, its CSV export, and coverage."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from app.api.requests import ServicesDep
from app.base.exports import csv_text
from app.dashboard.pages import render
from app.fleet.device import Device
from app.fleet.snapshot import Fleet
from app.graph.ir import Array
from app.graph.types import OperandType, Precision
from app.services.devices import coverage

router = APIRouter()

_ROWS = 50
_LISTED = 200
HEAT_COLUMNS: dict[str, OperandType | str] = {
    "f32": OperandType.TENSOR_FLOAT32,
    "relaxed": "relaxedTensor",
    "f16": OperandType.TENSOR_FLOAT16,
    "uint8": OperandType.TENSOR_QUANT8_ASYMM,
    "int8": OperandType.TENSOR_QUANT8_ASYMM_SIGNED,
    "int32": OperandType.TENSOR_INT32,
}


def _exec_time_key(row: OperandType | str) -> Callable[[Device], float]:
    return lambda device: (device.capabilities and device.capabilities.exec_time(row)) or np.inf


_SORT_KEYS: dict[str, Callable[[Device], Any]] = {
    "host": lambda device: (device.host is None, device.host or ""),
    "name": lambda device: device.name,
    "status": lambda device: device.shown_status,
    "driver": lambda device: device.driver_version or "",
    "uploaded": lambda device: -device.uploaded_at.timestamp() if device.uploaded_at else 0,
    **{key: _exec_time_key(row) for key, row in HEAT_COLUMNS.items()},
}


class FleetQuery(BaseModel):
    q: str = Field("", max_length=200)
    selector: str = ""
    sort: str = Field("host", pattern=f"^-?({'|'.join(_SORT_KEYS)})$")
    page: int = Field(1, ge=1, le=10**6)

    def slots(self, fleet: Fleet) -> Array:
        """The slots of the matching devices, in the order asked for."""
        shown = fleet.matching(self.selector)
        words = self.q.lower().split()

        def has_every_word(device: Device) -> bool:
            text = _search_text(device)
            return all(word in text for word in words)

        if words:
            shown = shown & fleet.column(("search", *words), has_every_word)
        key = self.sort.lstrip("-")
        order = fleet.order(key, _SORT_KEYS[key])
        ascending: Array = order[shown[order]]
        return ascending[::-1] if self.sort.startswith("-") else ascending


def _search_text(device: Device) -> str:
    words = (device.name, device.host, device.vendor, device.product, device.type, device.driver_version)
    return " ".join(word for word in words if word).lower()


@router.get("/")
def fleet_page(request: Request, services: ServicesDep, view: Annotated[FleetQuery, Query()]) -> Response:
    fleet = services.fleet_cache.fleet()
    slots = view.slots(fleet)
    devices = [fleet[slot] for slot in slots[(view.page - 1) * _ROWS : view.page * _ROWS]]
    down = fleet.column("down", lambda device: bool(device.quarantine) or device.status == "OFFLINE")
    totals = {"device": len(slots), "host": np.count_nonzero(np.bincount(fleet.hosts()[slots]))}
    return render(
        request,
        "fleet.html",
        view=view,
        rows=list(zip(devices, services.devices.describe(devices), strict=True)),
        totals=totals,
        down=int(down[slots].sum()),
        workers=len(services.pool.workers),
        pages=math.ceil(len(slots) / _ROWS),
        columns=HEAT_COLUMNS,
        precisions=Precision,
        regressions=services.revisions.open_regressions(5).items,
    )


@router.get("/fleet.csv")
def fleet_csv(services: ServicesDep, view: Annotated[FleetQuery, Query()]) -> Response:
    fleet = services.fleet_cache.fleet()
    devices = [fleet[slot] for slot in view.slots(fleet)]
    keys = (
        "name",
        "type",
        "host",
        "vendor",
        "product",
        "status",
        "quarantine",
        "revision",
        "driver_version",
        "uploaded_at",
    )
    rows = []
    for device, info in zip(devices, services.devices.describe(devices), strict=True):
        labels = ",".join(f"{key}={value}" for key, value in info.labels.items())
        ratios = (device.capabilities and device.capabilities.exec_time(row) for row in HEAT_COLUMNS.values())
        rows.append([*(getattr(info, key) for key in keys), labels, *ratios])
    text = csv_text([*keys, "labels", *(f"exec_time_{key}" for key in HEAT_COLUMNS)], rows)
    headers = {"Content-Disposition": 'attachment; filename="fleet.csv"'}
    return Response(text.encode("utf-8-sig"), headers=headers, media_type="text/csv")


@router.get("/coverage")
def coverage_page(request: Request, services: ServicesDep, selector: str = "") -> Response:
    total, shares = coverage.shares(services.fleet_cache.fleet(), selector)
    return render(request, "coverage.html", total=total, shares=shares, selector=selector)


@router.get("/coverage/{kind}")
def coverage_of(
    request: Request, services: ServicesDep, kind: Literal["operator", "type", "flag"], key: str, selector: str = ""
) -> Response:
    groups = coverage.split(services.fleet_cache.fleet(), selector, kind, key)
    firsts = coverage.first_drivers(services.revisions, groups[True], kind, key)
    return render(request, "coverage_of.html", kind=kind, key=key, groups=groups, firsts=firsts, listed=_LISTED)

"""The fleet page, its CSV export, and coverage."""

import csv
import io
from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from app.api.requests import ServicesDep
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


def _by_ratio(row: OperandType | str) -> Callable[[Device], float]:
    return lambda device: (device.capabilities and device.capabilities.exec_time(row)) or np.inf


_ORDERS: dict[str, Callable[[Device], Any]] = {
    "host": lambda device: (device.host is None, device.host or ""),
    "name": lambda device: device.name,
    "status": lambda device: device.shown_status,
    "driver": lambda device: device.driver_version or "",
    "uploaded": lambda device: -device.uploaded_at.timestamp() if device.uploaded_at else 0,
    **{key: _by_ratio(row) for key, row in HEAT_COLUMNS.items()},
}


class View(BaseModel):
    q: str = Field("", max_length=200)
    selector: str = ""
    sort: str = Field("host", pattern=f"^-?({'|'.join(_ORDERS)})$")
    page: int = Field(1, ge=1, le=10**6)

    def slots(self, fleet: Fleet) -> Array:
        key, shown = self.sort.lstrip("-"), fleet.matching(self.selector)
        if words := self.q.lower().split():
            shown = shown & fleet.column(
                ("search", *words), lambda device: all(map(_text_of(device).__contains__, words))
            )
        order = fleet.order(key, _ORDERS[key])
        return order[shown[order]][:: -1 if self.sort.startswith("-") else 1]


def _text_of(device: Device) -> str:
    words = (device.name, device.host, device.vendor, device.product, device.type, device.driver_version)
    return " ".join(word for word in words if word).lower()


@router.get("/")
def fleet_page(request: Request, services: ServicesDep, view: Annotated[View, Query()]) -> Response:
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
        pages=-(-len(slots) // _ROWS),
        columns=HEAT_COLUMNS,
        precisions=Precision,
        regressions=services.revisions.open_regressions(5),
    )


def _cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


@router.get("/fleet.csv")
def fleet_csv(services: ServicesDep, view: Annotated[View, Query()]) -> Response:
    fleet, text = services.fleet_cache.fleet(), io.StringIO()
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
    writer = csv.writer(text)
    writer.writerow([*keys, "labels", *(f"exec_time_{key}" for key in HEAT_COLUMNS)])
    for device, info in zip(devices, services.devices.describe(devices), strict=True):
        labels = ",".join(f"{key}={value}" for key, value in info.labels.items())
        ratios = (device.capabilities and device.capabilities.exec_time(row) for row in HEAT_COLUMNS.values())
        writer.writerow(map(_cell, [*(getattr(info, key) for key in keys), labels, *ratios]))
    headers = {"Content-Disposition": 'attachment; filename="fleet.csv"'}
    return Response(text.getvalue().encode("utf-8-sig"), headers=headers, media_type="text/csv")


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

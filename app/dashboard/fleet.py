"""The pages about the whole fleet: its table and CSV, its coverage of operators, and its agents and workers."""

from collections import Counter
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Query, Request, Response

from app.api.requests import Cursor, ServicesDep
from app.dashboard.filters import DeviceFilter, Filter, SortKey, troubles_within
from app.dashboard.pages import Start, Stretch, csv_download, render
from app.fleet import label_cells
from app.fleet.device import QUARANTINED, Device
from app.graph.types import OperandType, Precision
from app.schemas.devices import DeviceInfo
from app.services.devices import coverage

router = APIRouter()

_ROWS = 50
_HEAT_COLUMNS: dict[str, OperandType | str] = {
    "f32": OperandType.TENSOR_FLOAT32,
    "relaxed": "relaxedTensor",
    "f16": OperandType.TENSOR_FLOAT16,
    "uint8": OperandType.TENSOR_QUANT8_ASYMM,
    "int8": OperandType.TENSOR_QUANT8_ASYMM_SIGNED,
    "int32": OperandType.TENSOR_INT32,
}
_CSV_FIELDS = (
    *("name", "type", "host", "vendor", "product", "status", "quarantine"),
    *("revision", "driver_version", "uploaded_at", "labels"),
)
_DEVICES_SHOWN = 100
_PRODUCTS_SHOWN = 25
_AGENTS_SHOWN = 100


def _exec_time_key(row: OperandType | str) -> SortKey:
    return lambda device: device.capabilities.exec_time(row) if device.capabilities else None


_SORT_KEYS: dict[str, SortKey] = {
    "host": lambda device: device.host or None,
    "name": lambda device: device.name,
    "status": lambda device: device.shown_status,
    "driver": lambda device: device.driver_version or None,
    "uploaded": lambda device: -device.uploaded_at.timestamp() if device.uploaded_at else None,
    **{key: _exec_time_key(row) for key, row in _HEAT_COLUMNS.items()},
}
Sort = Annotated[str, Query(pattern=f"^-?({'|'.join(_SORT_KEYS)})$")]


def _sorted_slots(chosen: DeviceFilter, sort: str) -> list[int]:
    key = sort.lstrip("-")
    return chosen.slots(key, _SORT_KEYS[key], descending=sort.startswith("-")).tolist()


def _supports(device: Device, precision: Precision) -> bool | None:
    return device.capabilities.support.floating_point.of(precision).supported if device.capabilities else None


@router.get("/fleet")
def fleet_page(
    request: Request, services: ServicesDep, chosen: Filter, sort: Sort = "host", start: Start = 0
) -> Response:
    fleet = chosen.fleet
    slots = _sorted_slots(chosen, sort)
    shown = Stretch.of(slots, start, _ROWS)
    devices = [fleet[slot] for slot in shown.items]
    statuses = Counter(fleet.column("shown status", lambda device: device.shown_status, object)[slots].tolist())
    troubles = troubles_within(services, chosen)
    return render(
        request,
        "fleet.html",
        chosen.status,
        chosen=chosen,
        sort=sort,
        shown=shown,
        rows=list(zip(devices, services.devices.describe(devices), strict=True)),
        host_count=np.count_nonzero(np.bincount(fleet.hosts()[slots])),
        statuses=statuses,
        agents=services.agents.of_devices([device.name for device in devices]),
        troubles=troubles,
        troubles_by_device={x.name: [each for each in troubles if each.device == x.name] for x in devices},
        columns=_HEAT_COLUMNS,
        precisions=Precision,
        supports=_supports,
    )


@router.get("/fleet.csv")
def fleet_csv(services: ServicesDep, chosen: Filter, sort: Sort = "host") -> Response:
    chosen.require_valid()
    devices = [chosen.fleet[slot] for slot in _sorted_slots(chosen, sort)]
    headers = [*_CSV_FIELDS, *(f"exec_time_{key}" for key in _HEAT_COLUMNS), *Precision]
    return csv_download("fleet.csv", headers, map(_csv_row, devices, services.devices.describe(devices)))


def _csv_row(device: Device, info: DeviceInfo) -> list[object]:
    fields = dict(info)
    fields["status"] = QUARANTINED if info.quarantine else info.status
    fields["labels"] = label_cells.joined(info.labels)
    words = {True: "yes", False: "no", None: "unknown"}
    return [
        *(fields[key] for key in _CSV_FIELDS),
        *(_SORT_KEYS[key](device) for key in _HEAT_COLUMNS),
        *(words[_supports(device, precision)] for precision in Precision),
    ]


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
    traced = Stretch.of(coverage.by_product(groups, filter(None, chosen.fleet.devices)), products, _PRODUCTS_SHOWN)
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


@router.get("/agents")
def agents_page(request: Request, services: ServicesDep, agents: Cursor = None, workers: Cursor = None) -> Response:
    return render(
        request,
        "agents.html",
        agents=services.agents.list(_AGENTS_SHOWN, agents),
        workers=services.workers.list(_AGENTS_SHOWN, workers),
    )

"""The table of models by devices, its CSV, and two models side by side."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from fastapi import APIRouter, Request, Response

from app.api.requests import ServicesDep
from app.dashboard.filters import DeviceFilter, Filter, Search, model_names, troubles_within
from app.dashboard.pages import Start, Stretch, csv_download, render
from app.dashboard.progress import Followed
from app.errors import Invalid, NotFound, TooLarge
from app.fleet.device import Device
from app.reports.measurements import METRIC_HEADINGS, figures_of, shapes_text
from app.results.metrics import METRICS
from app.results.variants import variant_text
from app.schemas.models import ModelInfo
from app.services.container import Services
from app.services.placements.matrix import ENERGY, MEMORY, SUSTAINED, TIME, Cell, ModelRow

router = APIRouter()

MODELS_SHOWN = 15
_DEVICES_ACROSS = 10
_DEVICES_DOWN = 50
_MAX_CSV_ROWS = 100_000
_DEVICES_PER_QUERY = 1000
# The metrics that the table switches between, each with its name on the switch.
_VIEWS = {TIME.name: "Time", ENERGY.name: "Energy", MEMORY.name: "Memory", SUSTAINED.name: "Sustained time"}
_MEASURED_FIELDS = ("shapes", "accelerated", "operations", "outputs_agree")
_CSV_HEADERS = (
    "model",
    "version",
    "device",
    "driver",
    "runs",
    "time_us",
    "evidence",
    *_MEASURED_FIELDS,
    *METRIC_HEADINGS.values(),
    "measurement",
    "reason",
    "scenario",
    "energy_evidence",
    "meter",
    "meter_covers",
    "variant",
)


def _device_slots(services: Services, chosen: DeviceFilter) -> list[int]:
    """Those that have measured something, or could, come first."""
    slots = chosen.slots()
    with_evidence = [chosen.fleet.slots.get(name, -1) for name in services.matrix.devices_with_evidence()]
    comes_first = np.isin(slots, with_evidence)
    return np.r_[slots[comes_first], slots[~comes_first]].tolist()


@router.get("/models")
def matrix_page(
    request: Request,
    services: ServicesDep,
    chosen: Filter,
    followed: Followed,
    model: Search = "",
    metric: Search = TIME.name,
    models: Start = 0,
    devices: Start = 0,
) -> Response:
    if metric not in _VIEWS:
        raise Invalid(f"The table does not show '{metric}'. Give one of these as 'metric': {', '.join(_VIEWS)}.")
    shown_models = Stretch.of(model_names(services, model), models, MODELS_SHOWN)
    shown_devices = Stretch.of(_device_slots(services, chosen), devices, _DEVICES_ACROSS)
    columns = [chosen.fleet[slot] for slot in shown_devices.items]
    rows = [services.matrix.row(services.models.get(name), columns) for name in shown_models.items]
    return render(
        request,
        "matrix.html",
        chosen.status,
        chosen=chosen,
        search=model,
        models=shown_models,
        devices=shown_devices,
        columns=columns,
        rows=rows,
        is_filling=any(cell.pending for row in rows for cell in row.cells),
        metric=METRICS[metric],
        views=_VIEWS,
        followed=followed,
        troubles=troubles_within(services, chosen, model),
    )


@router.get("/models.csv")
def matrix_csv(services: ServicesDep, chosen: Filter, model: Search = "") -> Response:
    chosen.require_valid()
    names = model_names(services, model)
    devices = [chosen.fleet[slot] for slot in _device_slots(services, chosen)]
    if len(names) * len(devices) > _MAX_CSV_ROWS:
        raise TooLarge(f"{len(names)} models on {len(devices)} devices are over {_MAX_CSV_ROWS} rows. Filter them.")
    rows = (_csv_rows(services, services.models.get(name), devices) for name in names)
    return csv_download("models.csv", _CSV_HEADERS, itertools.chain.from_iterable(rows))


def _csv_rows(services: Services, model: ModelInfo, devices: Sequence[Device]) -> Iterator[list[object]]:
    for start in range(0, len(devices), _DEVICES_PER_QUERY):
        some = devices[start : start + _DEVICES_PER_QUERY]
        row = services.matrix.row(model, some)
        for device, cell in zip(some, row.cells, strict=True):
            fields = {"model": model.name, "version": model.version, "driver": device.driver_version}
            fields |= _csv_fields(row, cell)
            yield [fields.get(header) for header in _CSV_HEADERS]


def _csv_fields(row: ModelRow, cell: Cell) -> dict[str, object]:
    fields: dict[str, object] = {
        "device": cell.device,
        "runs": {True: "yes", False: "no", None: "unknown"}[cell.runs],
        "time_us": cell.us,
        "evidence": cell.evidence,
        "shapes": shapes_text(row.shapes),
        "variant": variant_text(cell.variant.settings) if cell.variant.key else None,
        "reason": cell.reasons[0].detail if cell.reasons else row.problem,
    }
    if found := cell.measurement:
        exact = figures_of(found, found.verdict)
        fields |= {key: exact[key] for key in _MEASURED_FIELDS}
        fields |= {"measurement": found.id, "scenario": found.scenario, "reason": exact["error"] or fields["reason"]}
    for name, heading in METRIC_HEADINGS.items():
        if speaking := cell.measurement_of(METRICS[name]):
            fields[heading] = speaking.metrics.get(name)
    if energy := cell.figure(ENERGY):
        fields |= {METRIC_HEADINGS[ENERGY.name]: energy.value, "energy_evidence": energy.evidence}
    if meter := cell.with_energy and cell.with_energy.meter:
        fields |= {"meter": meter.name, "meter_covers": meter.covers}
    return fields


@router.get("/compare/models")
def compare_models(
    request: Request,
    services: ServicesDep,
    chosen: Filter,
    followed: Followed,
    a: Search = "",
    b: Search = "",
    devices: Start = 0,
) -> Response:
    """Each of `a` and `b` is NAME or NAME@VERSION."""
    shown = Stretch.of(_device_slots(services, chosen), devices, _DEVICES_DOWN)
    listed = [chosen.fleet[slot] for slot in shown.items]
    problem = None
    rows = []
    try:
        if a and b:
            rows = [services.matrix.row(services.models.by_reference(x.strip()), listed) for x in (a, b)]
    except (Invalid, NotFound) as error:
        problem = error.detail
    return render(
        request,
        "compare_models.html",
        422 if problem else chosen.status,
        chosen=chosen,
        a=a,
        b=b,
        names=services.models.names(),
        problem=problem,
        devices=shown,
        listed=listed,
        metric=TIME,
        followed=followed,
        rows=rows,
    )

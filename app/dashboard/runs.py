"""Runs: starting one from a placement, its page, its outputs, and the list of all."""

import asyncio
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response

from app.api.requests import Cursor, PathName, QueryName, ServicesDep
from app.dashboard.forms import Form, FormWithFiles, once
from app.dashboard.pages import Start, Stretch, csv_download, download, redirect, render
from app.dashboard.viewers import Viewer
from app.errors import Invalid, NotFound, TooLarge
from app.formats.tensor_files import as_dtype, read_tensors, write_archive
from app.graph.ir import Array, Operand
from app.graph.tensors import to_values
from app.schemas.placements import PlacementRequest, RunStatus
from app.services.container import Services
from app.services.models.inputs import sample_inputs

router = APIRouter()

_ROWS = 40
_LARGEST_SHOWN = 5
_SLOWEST_SHOWN = 15
_MAX_CSV_VALUES = 10**6
_FILE_OVERHEAD_BYTES = 16 * 2**20


@router.post("/placements/{id}/run")
async def run_placement(
    request: Request, services: ServicesDep, actor: Viewer, id: PathName, posted: FormWithFiles
) -> Response:
    form, files = posted

    async def start() -> str:
        placement = await asyncio.to_thread(services.placements.get, id)
        asked = await asyncio.to_thread(_run_request, services, id, files)
        run = await services.submissions.run_placed(actor, placement, asked)
        return f"/runs/{run.id}"

    return redirect(await once(request, form, start))


def _run_request(services: Services, placement_id: str, files: Mapping[str, tuple[str, bytes]]) -> PlacementRequest:
    """An input without a file gets seeded random values."""
    asked = services.placements.request_of(placement_id)
    _, model = services.placements.with_graph(placement_id)
    if open_inputs := model.workload.dynamic_inputs:
        raise Invalid(f"The size of '{open_inputs[0]}' is open. Give it, and plan again.")
    inputs = sample_inputs(model, services.settings.max_run_bytes)
    # A file may hold them all, each as float64.
    limit_bytes = 8 * sum(array.size for array in inputs.values()) + _FILE_OVERHEAD_BYTES
    made_up = []
    for at, name in enumerate(model.graph.inputs):
        if file := files.get(f"input_{at}"):
            inputs[name] = _uploaded(model.graph.operands[name], *file, limit_bytes)
        else:
            made_up.append(name)
    checks = {"verify": not model.operators_without_kernel, "profile": True}
    return PlacementRequest.parse({**asked, **checks, "inputs": inputs, "randomInputs": made_up})


def _uploaded(operand: Operand, file_name: str, content: bytes, limit_bytes: int) -> Array:
    found = read_tensors(file_name, content, operand.dtype, limit_bytes)
    if isinstance(found, dict):
        if operand.name not in found and len(found) != 1:
            raise Invalid(f"{file_name} has no array named '{operand.name}'. Save it under that name, or alone.")
        found = found.get(operand.name, next(iter(found.values())))
    if found.ndim == 1 and found.size == operand.elements:
        found = found.reshape(operand.sizes)
    return as_dtype(operand.name, found, operand.dtype)


@router.get("/runs")
def runs_page(
    request: Request,
    services: ServicesDep,
    cursor: Cursor = None,
    status: RunStatus | None = None,
    device: QueryName = None,
    placement: QueryName = None,
) -> Response:
    runs = services.runs.list(_ROWS, cursor, status=status, device=device, placement_id=placement)
    return render(request, "runs.html", runs=runs, statuses=RunStatus, chosen=status)


@router.get("/runs/{id}")
def run_page(request: Request, services: ServicesDep, id: PathName, slowest: Start = 0) -> Response:
    stored = services.runs.stored(id)
    run, outputs = services.runs.outcome_of(stored)
    by_time = sorted(run.profile or (), key=lambda time: -time.us)
    return render(
        request,
        "run.html",
        run=run,
        asked=stored.options,
        placement=services.placements.get(run.placement),
        outputs=outputs,
        largest={name: _largest(array) for name, array in outputs.items()},
        slowest=Stretch.of(by_time, slowest, _SLOWEST_SHOWN),
        longest_us=by_time[0].us if by_time else 0,
    )


def _largest(array: Array) -> list[tuple[list[int], Any]]:
    """Each as its position and its value, largest first. A NaN comes before any number, so that it is seen."""
    values = array.ravel().astype(np.float64)
    count = min(_LARGEST_SHOWN, values.size)
    places = np.argpartition(values, -count)[-count:] if count else np.zeros(0, np.intp)
    places = places[np.lexsort((-places, values[places]))][::-1]
    positions = [list(map(int, np.unravel_index(place, array.shape))) for place in places]
    return list(zip(positions, to_values(array.ravel()[places]), strict=True))


@router.get("/runs/{id}/outputs.npz")
def outputs_archive(services: ServicesDep, id: PathName) -> Response:
    archive = io.BytesIO()
    write_archive(archive, _kept_outputs(services, id))
    return download(archive.getvalue(), f"outputs-{id}.npz")


@router.get("/runs/{id}/outputs.csv")
def outputs_table(services: ServicesDep, id: PathName) -> Response:
    outputs = _kept_outputs(services, id)
    if sum(array.size for array in outputs.values()) > _MAX_CSV_VALUES:
        raise TooLarge(f"A CSV holds up to {_MAX_CSV_VALUES} values. Download the .npz.")
    rows = ((name, at, value) for name, array in outputs.items() for at, value in enumerate(array.ravel().tolist()))
    return csv_download(f"outputs-{id}.csv", ("output", "index", "value"), rows)


def _kept_outputs(services: Services, run_id: str) -> Mapping[str, Array]:
    outputs = services.runs.outcome_of(services.runs.stored(run_id)).outputs
    if not outputs:
        raise NotFound("This run has no outputs, or they are no longer kept.")
    return outputs


@router.post("/runs/{id}/cancel")
async def cancel_run(services: ServicesDep, actor: Viewer, id: PathName, form: Form) -> Response:
    await services.run_driver.cancel(actor, id)
    return redirect(f"/runs/{id}")

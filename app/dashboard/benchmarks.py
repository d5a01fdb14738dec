"""Starts and cancels benchmarks. The table of models by devices shows them fill."""

import asyncio
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from app.api.requests import PathName, ServicesDep
from app.dashboard.device_filter import DeviceFilter
from app.dashboard.forms import Fields, Form, once
from app.dashboard.pages import previous_page, redirect
from app.dashboard.plan_form import shapes_in
from app.dashboard.viewers import Viewer
from app.errors import Invalid, NoDevice
from app.schemas.measurements import BenchmarkRequest, MeasuringRequest
from app.services.container import Services

router = APIRouter()

# What a form may say of the table that is to show its benchmark.
_TABLE_KEYS = ("model", "q", "selector", "models", "devices", "a", "b")


@router.post("/benchmarks")
async def start_benchmark(request: Request, services: ServicesDep, actor: Viewer, form: Form) -> Response:
    def start() -> str:
        benchmark = services.benchmarks.start(actor, _benchmark_request(services, form))
        kept = {key: form[key] for key in _TABLE_KEYS if key in form}
        table = "/compare/models" if "a" in kept else "/models"
        return f"{table}?{urlencode(kept | {'benchmark': benchmark.id})}"

    return redirect(await once(request, form, lambda: asyncio.to_thread(start)))


def _benchmark_request(services: Services, form: Fields) -> BenchmarkRequest:
    """With no model ticked it is for all that were shown, and with no device for all that match and can measure."""
    models = form.getlist("ticked_model") or form.getlist("shown_model")
    if not models:
        raise Invalid("These models have open sizes. Open a model, give its sizes, and measure it from there.")
    asked: dict[str, Any] = {"models": models, "devices": form.getlist("ticked_device") or _able(services, form)}
    if "shape_name" in form:
        asked["shapes"] = shapes_in(form)
    return BenchmarkRequest.parse(asked)


def _able(services: Services, form: Fields) -> list[str]:
    chosen = DeviceFilter(services, form.get("q", ""), form.get("selector", ""))
    chosen.require_valid()
    matching = {chosen.fleet[slot].name for slot in chosen.slots().tolist()}
    able = [name for name in services.benchmarks.chosen_devices(MeasuringRequest()) if name in matching]
    if not able:
        raise NoDevice("None of these devices has an agent or a worker. The Agents page shows how to attach one.")
    return able


@router.post("/benchmarks/{id}/cancel")
def cancel_benchmark(request: Request, services: ServicesDep, actor: Viewer, id: PathName, form: Form) -> Response:
    services.benchmarks.cancel(actor, id)
    return redirect(previous_page(request))

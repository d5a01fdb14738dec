"""Starts and cancels benchmarks.

A page's filter and its Measure button share one form, so that what is typed counts even before it is applied.
"""

import asyncio
import re
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from app.api.requests import PathName, ServicesDep
from app.dashboard.filters import DeviceFilter, model_names
from app.dashboard.forms import Fields, Form, once, scenario_in, shapes_in
from app.dashboard.matrix import MODELS_SHOWN
from app.dashboard.pages import Stretch, done, redirect
from app.dashboard.viewers import Viewer
from app.errors import Invalid, NoDevice
from app.schemas.measurements import BenchmarkRequest, MeasuringRequest
from app.services.container import Services
from app.services.models.graphs import known_shapes
from app.services.paging import number_in

router = APIRouter()

_PAGES = re.compile(r"/models(/[\w.-]+)?|/compare/models")
# The fields that go into a page's address, so that the view can be shared.
_CHOICES = re.compile(r"model|q|selector|metric|a|b|version|preference|relaxed|shape_\w+")
_FILTER = ("model", "q", "selector")


def _address(form: Fields, *more: tuple[str, str]) -> str:
    page = form.get("page", "")
    chosen = [(key, value) for key, value in form.multi_items() if _CHOICES.fullmatch(key)]
    return f"{page if _PAGES.fullmatch(page) else '/models'}?{urlencode([*chosen, *more])}"


@router.post("/show")
def apply_choices(form: Form) -> Response:
    return redirect(_address(form, *((key, x) for key, x in form.multi_items() if key.startswith("ticked_"))))


@router.post("/benchmarks")
async def start_benchmark(request: Request, services: ServicesDep, actor: Viewer, form: Form) -> Response:
    def start() -> str:
        asked = _benchmark_request(services, form)
        among = None if asked.devices else _able_devices(services, form)
        benchmark = services.benchmarks.start(actor, asked, among)
        return _address(form, *_paging(form).items(), ("benchmark", benchmark.id))

    return redirect(await once(request, form, lambda: asyncio.to_thread(start)))


def _paging(form: Fields) -> dict[str, str]:
    """Another filter starts at its first page."""
    is_applied = all(form.get(key) == form.get(f"applied_{key}") for key in _FILTER)
    return {key: form[key] for key in ("models", "devices") if key in form and is_applied}


def _benchmark_request(services: Services, form: Fields) -> BenchmarkRequest:
    named = [form[key].strip() for key in ("a", "b", "reference") if key in form]
    asked: dict[str, Any] = {
        "models": named or form.getlist("ticked_model") or _listed_models(services, form),
        "devices": form.getlist("ticked_device") or None,
    }
    if "shape_name" in form:
        asked["shapes"] = shapes_in(form)
    return BenchmarkRequest.parse(asked | scenario_in(form))


def _listed_models(services: Services, form: Fields) -> list[str]:
    matching = model_names(services, form.get("model", ""))
    if not matching:
        raise Invalid("No model matches the filter, so nothing was measured.")
    listed = Stretch.of(matching, number_in(_paging(form).get("models")) or 0, MODELS_SHOWN).items
    sized = [x for x in listed if known_shapes(services.models.default_shapes(services.models.get(x))) is not None]
    if not sized:
        raise Invalid("These models have open sizes. Open a model, give its sizes, and measure it from there.")
    return sized


def _able_devices(services: Services, form: Fields) -> set[str]:
    chosen = DeviceFilter(services, form.get("q", ""), form.get("selector", ""))
    chosen.require_valid()
    able = set(filter(chosen.includes, services.benchmarks.chosen_devices(MeasuringRequest())))
    if not able:
        raise NoDevice("None of these devices has an agent or a worker. The Agents page shows how to attach one.")
    return able


@router.post("/benchmarks/{id}/cancel")
def cancel_benchmark(request: Request, services: ServicesDep, actor: Viewer, id: PathName, form: Form) -> Response:
    services.benchmarks.cancel(actor, id)
    return done(request, "It is cancelled. What was measured stays.")

"""Starting and following a tuning, choosing a variant by hand, and what tuning gained across the fleet."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response

from app.api.requests import PathName, ServicesDep
from app.dashboard.charts.variants import variant_bars
from app.dashboard.forms import Fields, Form, number_of, once, shapes_in
from app.dashboard.in_use import InUse
from app.dashboard.pages import Start, Stretch, done, redirect, render
from app.dashboard.progress import follow
from app.dashboard.viewers import Viewer
from app.results.budgets import parse_budget
from app.results.metrics import METRICS
from app.schemas.tunings import TuningRequest
from app.schemas.variants import VariantChoice

router = APIRouter()

_SEARCHES_SHOWN = 10
_CHOICES_SHOWN = 100
_MOST_CHOICES = 100_000
# A form's field for a setting has this before the setting's name.
_SETTING = "setting_"


class Gain(NamedTuple):
    """Over the variants in use that were tuned for one metric."""

    metric: str
    variants: int
    mean: float
    largest: float


@router.get("/tunings")
def gains_page(request: Request, services: ServicesDep, start: Start = 0) -> Response:
    choices = sorted(services.variants.choices(_MOST_CHOICES).items, key=lambda each: -(_gain_of(each) or 0))
    return render(request, "tunings.html", choices=Stretch.of(choices, start, _CHOICES_SHOWN), gains=_gains(choices))


def _gain_of(choice: VariantChoice) -> float | None:
    return choice.speed_up if choice.is_offered else None


def _gains(choices: Sequence[VariantChoice]) -> list[Gain]:
    by_metric = defaultdict(list)
    for choice in choices:
        if choice.metric and (gain := _gain_of(choice)):
            by_metric[choice.metric].append(gain)
    return [Gain(metric, len(gains), geometric_mean(gains), max(gains)) for metric, gains in by_metric.items()]


@router.get("/tunings/{id}")
def tuning_page(request: Request, services: ServicesDep, id: PathName, searches: Start = 0) -> Response:
    shown = Stretch.of(range(services.tunings.count_searches(id)), searches, _SEARCHES_SHOWN)
    tuning = services.tunings.get(id, shown.start, shown.end)
    metric = METRICS[tuning.metric]
    budgets = {text: parse_budget(text) for text in tuning.budgets}
    return render(
        request,
        "tuning.html",
        tuning=tuning,
        metric=metric,
        followed=follow(services, id),
        results=shown,
        searches=[(x, InUse.of(services, x.model, x.device), variant_bars(x, metric, budgets)) for x in tuning.results],
    )


@router.post("/tunings")
async def start_tuning(request: Request, services: ServicesDep, actor: Viewer, form: Form) -> Response:
    def start() -> str:
        return f"/tunings/{services.tunings.start(actor, _tuning_request(form)).id}"

    return redirect(await once(request, form, lambda: asyncio.to_thread(start)))


def _tuning_request(form: Fields) -> TuningRequest:
    """Without a device, it is for all that can measure."""
    asked: dict[str, Any] = {
        "models": form.getlist("model"),
        "devices": form.getlist("device") or None,
        "shapes": shapes_in(form),
        "budgets": [text.strip() for text in form.get("budgets", "").split(",") if text.strip()],
    }
    if "metric" in form:
        asked["metric"] = form["metric"]
    if "minutes" in form:
        asked["limitSeconds"] = 60 * number_of("minutes", form["minutes"])
    return TuningRequest.parse(asked)


@router.post("/devices/{device}/variants/set")
def set_variant(request: Request, services: ServicesDep, actor: Viewer, device: PathName, form: Form) -> Response:
    variant = {key.removeprefix(_SETTING): value for key, value in form.items() if key.startswith(_SETTING)}
    services.variants.set(actor, form.get("model", ""), device, variant)
    return done(request, f"{form['model']} now uses that variant on {device}.")


@router.post("/devices/{device}/variants/clear")
def clear_variant(request: Request, services: ServicesDep, actor: Viewer, device: PathName, form: Form) -> Response:
    services.variants.clear(actor, form.get("model", ""), device)
    return done(request, f"{form['model']} is back on the defaults of {device}.")

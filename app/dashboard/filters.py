"""Chooses and orders the devices and the models of a page, from its query."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
from fastapi import Depends, Query

from app.api.requests import ServicesDep
from app.base.names import natural
from app.errors import Invalid
from app.fleet.device import Device
from app.graph.ir import Array
from app.services.container import Services
from app.store.results.troubles import Trouble

Search = Annotated[str, Query(max_length=200)]
# A device's place in an order, or None if it has no such value.
SortKey = Callable[[Device], str | float | None]


class DeviceFilter:
    """A mistyped selector matches nothing, and leaves a `problem` for the page to show beside the form."""

    def __init__(self, services: ServicesDep, q: Search = "", selector: str = "") -> None:
        self.fleet = services.fleet_cache.fleet()
        self.q = q
        self.selector = selector
        self.problem: str | None = None
        try:
            self._matches = self.fleet.matching(selector)
        except Invalid as error:
            self.problem = error.detail
            self._matches = np.zeros(len(self.fleet.devices), np.bool_)
        if words := q.lower().split():
            has_words = self.fleet.column(("search", *words), lambda device: _has_words(device, words))
            self._matches = self._matches & has_words

    @property
    def status(self) -> int:
        return 422 if self.problem else 200

    def require_valid(self) -> None:
        if self.problem:
            raise Invalid(self.problem)

    def includes(self, name: str) -> bool:
        slot = self.fleet.slots.get(name)
        return slot is not None and bool(self._matches[slot])

    def slots(self, name: str = "device", key: SortKey = lambda device: "", descending: bool = False) -> Array:
        """By `key`, which is cached under `name`, and then by the device's name. Blanks come last either way."""

        def place_of(device: Device) -> tuple[object, ...]:
            value = key(device)
            return value is None, natural(value) if isinstance(value, str) else value or 0, natural(device.name)

        order = self.fleet.order(f"naturally by {name}", place_of)
        ascending = order[self._matches[order]]
        if not descending:
            return ascending
        is_blank = self.fleet.column(("is blank", name), lambda device: key(device) is None)[ascending]
        return np.r_[ascending[~is_blank][::-1], ascending[is_blank]]


def _has_words(device: Device, words: list[str]) -> bool:
    texts = (device.name, device.host, device.vendor, device.product, device.type, device.driver_version)
    searched = " ".join(filter(None, texts)).lower()
    return all(word in searched for word in words)


Filter = Annotated[DeviceFilter, Depends()]


def model_names(services: Services, search: str) -> list[str]:
    """Those with any of its words."""
    words = search.lower().replace(",", " ").split()
    return [name for name in services.models.names() if not words or any(word in name.lower() for word in words)]


def troubles_within(services: Services, chosen: DeviceFilter, model_search: str = "") -> list[Trouble]:
    models = set(model_names(services, model_search)) if model_search.strip() else None
    return services.troubles.among(
        lambda each: chosen.includes(each.device) and (models is None or each.model in models)
    )

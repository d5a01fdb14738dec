"""An immutable snapshot of every device, with array columns over it."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from app.base.cache import Cache
from app.errors import NotFound, suggestion
from app.fleet.device import Device
from app.fleet.selector import parse_selector
from app.graph.ir import Array

_COLUMNS_KEPT = 96


class Fleet:
    """A device keeps its slot from one snapshot to the next, so what was computed for it can be kept too."""

    def __init__(self) -> None:
        self.version = 0
        # A removed device leaves None in its slot.
        self.devices: list[Device | None] = []
        self.slots: dict[str, int] = {}
        # The version at which each slot last changed.
        self.stamps = np.zeros(0, np.int64)
        self._columns: Cache[Hashable, tuple[Array, Array]] = Cache(_COLUMNS_KEPT)
        self._host_numbers: dict[str | None, int] = {}

    @classmethod
    def of(cls, *devices: Device) -> "Fleet":
        return cls().updated({device.name: device for device in devices}, 1)

    def updated(self, changes: Mapping[str, Device | None], version: int) -> "Fleet":
        new = Fleet()
        new.version, new._columns, new._host_numbers = version, self._columns, self._host_numbers
        added = [name for name in changes if name not in self.slots]
        new.slots = self.slots | {name: len(self.slots) + at for at, name in enumerate(added)} if added else self.slots
        new.devices = self.devices + [None] * len(added)
        new.stamps = np.concatenate([self.stamps, np.zeros(len(added), np.int64)])
        for name, device in changes.items():
            new.devices[new.slots[name]] = device
            new.stamps[new.slots[name]] = version
        return new

    def __getitem__(self, slot: Any) -> Device:
        device: Device | None = self.devices[slot]
        assert device is not None
        return device

    def find(self, name: str) -> Device | None:
        return self.devices[self.slots[name]] if name in self.slots else None

    def get(self, name: str) -> Device:
        device = self.find(name)
        if device is None:
            raise NotFound(f"There is no device '{name[:128]}'.{self.nearest(name) or ' `muster devices` lists them.'}")
        return device

    def nearest(self, name: str) -> str:
        return suggestion(name, (device.name for device in self.devices[:2000] if device))

    def changed_since(self, stamps: Array) -> Array:
        """The slots that differ from the snapshot which had these stamps."""
        shared = min(len(stamps), len(self.stamps))
        return np.r_[np.flatnonzero(stamps[:shared] != self.stamps[:shared]), shared : len(self.stamps)]

    def column(self, key: Hashable, value_of: Callable[[Device], Any], dtype: Any = np.bool_) -> Array:
        """`value_of` each slot, zero where it is empty. Only devices that changed since the last call are asked."""
        stamps, old = self._columns.get(key) or (self.stamps[:0], np.zeros(0, dtype))
        if stamps is self.stamps:
            return old
        values = np.zeros(len(self.devices), dtype)
        values[: len(old)] = old[: len(values)]
        for slot in self.changed_since(stamps).tolist():
            device = self.devices[slot]
            values[slot] = value_of(device) if device else 0
        return self._columns.put(key, (self.stamps, values))[1]

    def matching(self, selector: str | None) -> Array:
        matches = parse_selector(selector or "")
        return self.column(("selector", selector or ""), lambda device: matches(device.labels or {}))

    def by_name(self, selector: str | None) -> Array:
        """The slots that match, sorted by name."""
        order = self.order("name", lambda device: device.name)
        return order[self.matching(selector)[order]]

    def hosts(self) -> Array:
        """A number per host. Devices that name no host share one."""
        numbers = self._host_numbers
        return self.column("host", lambda device: numbers.setdefault(device.host, len(numbers)), np.int64)

    def order(self, key: str, value_of: Callable[[Device], Any]) -> Array:
        """The occupied slots, sorted by `value_of` and then by name."""
        kept = self._columns.get(("order", key))
        if kept is not None and kept[0] is self.stamps:
            return kept[1]
        values = self.column(("sort", key), lambda device: (value_of(device), device.name), object)
        slots = np.array(sorted(np.flatnonzero(self.matching(None)).tolist(), key=values.item), np.intp)
        return self._columns.put(("order", key), (self.stamps, slots))[1]

"""Turns a lab's model into the keys of its benchmarks or checks: one for each scenario and class of device."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from app.cli.gates.data_sets import data_set_keys
from app.cli.lab.files import latest, require_content
from app.client import Client
from app.lab.file import Choosing, LabModel, Terms
from app.schemas.devices import DeviceInfo
from app.schemas.measurements import Checkout, Scenario
from app.schemas.models import ModelSummary, devices_for


@dataclass(frozen=True)
class Requests:
    client: Client
    checkout: Checkout
    # What the command's flags say, which outranks the file.
    choosing: Choosing
    terms: Terms

    def of(self, model: LabModel, file: ModelSummary, is_check: bool) -> Iterator[dict[str, Any]]:
        # With overrides each request names its devices, so the server cannot tell whether the user chose them.
        of_check = {"pass_over_refusals": not self._choosing_for(model).chooses} if is_check else {}
        for choosing, stated in self._classes(model, file, is_check):
            terms = self.terms.within(stated)
            for argument in terms.inputs:
                require_content(argument.rpartition("=")[2])
            state = [f"{output}={fed}" for output, fed in terms.state.items()]
            data_set = data_set_keys(self.client, terms.inputs, file, terms.labels, state)
            for scenario in terms.scenarios:
                yield {
                    **dict(self.checkout),
                    **dict(choosing),
                    **data_set,
                    **of_check,
                    "shapes": terms.shapes or None,
                    "lengths": [x.to_json() for x in terms.lengths] if file.is_language_model else None,
                    "scenario": scenario.name,
                    "rate": scenario.rate,
                    "seconds": scenario.seconds or (terms.seconds if scenario.name is Scenario.BURST else None),
                    "budgets": terms.budgets_in(scenario) or None,
                    "threshold": terms.threshold,
                    "wait_seconds": terms.wait,
                }

    def _choosing_for(self, model: LabModel) -> Choosing:
        return self.choosing if self.choosing.chooses else model.choosing

    def _classes(self, model: LabModel, file: ModelSummary, is_check: bool) -> list[tuple[Choosing, Terms]]:
        choosing = self._choosing_for(model)
        plain = model.terms_on()
        assert plain is not None
        names = self._chosen(choosing, model, file, is_check) if model.has_overrides else []
        if not names:
            return [(choosing, plain)]
        classes: dict[str, tuple[list[str], Terms]] = {}
        for name in names:
            if (terms := model.terms_on(name, self._labels.get(name))) is not None:
                classes.setdefault(repr(terms), ([], terms))[0].append(name)
        return [(Choosing(devices=members), terms) for members, terms in classes.values()]

    def _chosen(self, choosing: Choosing, model: LabModel, file: ModelSummary, is_check: bool) -> list[str]:
        """As the server would choose. A name that it does not know is kept, for it to refuse."""
        if not choosing.chooses:
            stored = latest(self.client, model.name)
            formats = {name: device.formats for name, device in self._devices.items() if name in self._attached}
            return devices_for([file, stored or file], formats)
        waits_for_all = choosing.devices is not None or (is_check and choosing.selector)
        candidates = (choosing.devices or self._labels) if waits_for_all else self._attached
        return [x for x in candidates if x not in self._labels or choosing.includes(x, self._labels[x])]

    @cached_property
    def _devices(self) -> dict[str, DeviceInfo]:
        return {device.name: device for device in self.client.devices()}

    @cached_property
    def _labels(self) -> dict[str, dict[str, str]]:
        return {name: device.labels for name, device in self._devices.items()}

    @cached_property
    def _attached(self) -> list[str]:
        return sorted({x.device for x in self.client.agents()} | {x.device for x in self.client.workers()})

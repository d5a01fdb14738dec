"""Says why each step of a stored plan is on its device."""

from collections.abc import Iterator, Mapping
from typing import Any

from app.schemas.placements import Placement, SupportRequest
from app.schemas.plans import OperationSupport, PlanStep, Search
from app.services.fleet_cache import FleetCache
from app.services.placements.planner import Planner


class Explanation:
    """It asks the plan's other devices now, and so passes over any whose document has changed since."""

    def __init__(
        self, planner: Planner, fleet_cache: FleetCache, placement: Placement, asked: Mapping[str, Any]
    ) -> None:
        self._placement = placement
        request = SupportRequest.model_validate(asked, extra="ignore")
        fleet = fleet_cache.fleet()
        # By device and operation.
        self._support: dict[str, dict[str, OperationSupport]] = {}
        for name in placement.shares:
            device = fleet.find(name)
            if device and device.revision == placement.revisions.get(name):
                self._support[name] = {x.operation: x for x in planner.support(name, request).operations}

    def reasons_for(self, step: PlanStep, operators: Mapping[str, str]) -> list[str]:
        """`operators` is by the operation's name."""
        options = self._placement.options
        keys = {*step.operations, *(operators.get(name, name) for name in step.operations)}
        if pinned := sorted(keys.intersection(options.get("pin", ()))):
            return [f"The request pins {', '.join(pinned)} here."]
        if step.subgraphs:
            return ["It is partitioned inside."]
        others = [name for name in self._placement.shares if name != step.device]
        found = [reason for name in others for reason in self._against(name, step, keys)]
        if found:
            return found
        if self._placement.search is Search.RULE:
            return [f"The rule of {options['strategy']} puts it here."]
        return ["No other device of the plan was found to cost less for it, counting transfers and launches."]

    def _against(self, device: str, step: PlanStep, keys: set[str]) -> Iterator[str]:
        exclusions = self._placement.options.get("exclude", {})
        if excluded := sorted(key for key in keys if device in exclusions.get(key, ())):
            yield f"The request keeps {', '.join(excluded)} off {device}."
        if device not in self._support:
            yield f"{device} has changed since, so its reasons are no longer known."
            return
        verdicts = filter(None, map(self._support[device].get, step.operations))
        for detail in dict.fromkeys(verdict.reasons[0].detail for verdict in verdicts if verdict.reasons):
            yield f"Not on {device}: {detail}"

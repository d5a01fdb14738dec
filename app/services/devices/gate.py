"""Judges a new capability document against an earlier revision."""

from app.capability.changes import changes
from app.capability.document import Capabilities
from app.schemas.devices import AffectedModel, GateResult
from app.services.devices.impact import ModelImpact
from app.store.revisions import StoredDocument

NOTHING_TO_COMPARE = GateResult(compared_with=None, regression=False, changes=[], affected_models=[])


class Gate:
    def __init__(self, impact: ModelImpact, default_threshold: float) -> None:
        self._impact = impact
        self._default_threshold = default_threshold

    def judge(
        self,
        base: StoredDocument | None,
        document: Capabilities,
        threshold: float | None,
        affected_models: list[AffectedModel] | None = None,
    ) -> GateResult:
        """Plans every stored model if the changes could hurt one, unless the caller has `affected_models` already."""
        if base is None:
            return NOTHING_TO_COMPARE
        if threshold is None:
            threshold = self._default_threshold
        found = changes(base.document, document, threshold)
        if not any(change.regression or change.kind == "setting" for change in found):
            affected_models = []
        elif affected_models is None:
            affected_models = self._impact.affected_models(base.info.device, base.document, document, threshold)
        return GateResult(
            compared_with=base.info.revision,
            regression=bool(affected_models) or any(change.regression for change in found),
            changes=found,
            affected_models=affected_models,
        )

"""The variant that a model uses on a device, for pages that hold a measurement's against it."""

from typing import NamedTuple

from app.errors import NotFound
from app.results.standing import Answer, answer_of
from app.results.variants import Offer, Variant, changes_in, is_offered
from app.schemas.measurements import Measurement
from app.schemas.variants import VariantChoice
from app.services.container import Services


class InUse(NamedTuple):
    choice: VariantChoice | None
    offer: Offer

    @classmethod
    def of(cls, services: Services, model: str, device: str) -> "InUse | None":
        """None if the model or the device was removed."""
        try:
            services.models.get(model)
            offer = services.variants.offered(device).variants
        except NotFound:
            return None
        return cls(next(iter(services.variants.choices(1, model=model, device=device).items), None), offer)

    @property
    def variant(self) -> Variant:
        return self.choice.variant if self.choice and self.choice.is_offered else {}

    def is_that_of(self, measurement: Measurement) -> bool:
        return changes_in(measurement.variant, self.offer) == changes_in(self.variant, self.offer)

    def could_become_that_of(self, measurement: Measurement) -> bool:
        works = answer_of(measurement) is Answer.RUNS
        return works and is_offered(measurement.variant, self.offer) and not self.is_that_of(measurement)

"""Lists, sets and clears the variant that each model uses on each device."""

from dataclasses import dataclass

from app.errors import NotFound
from app.results.variants import Variant, defaults_of, require_offered, variant_text
from app.schemas.common import Page
from app.schemas.tokens import TokenInfo
from app.schemas.variants import Offered, VariantChoice
from app.services.access.rights import Right, require, require_on_model
from app.services.fleet_cache import FleetCache
from app.services.models.catalog import Models
from app.services.paging import page
from app.store.access import audit
from app.store.database import Database
from app.store.results import variants


@dataclass(eq=False)
class Variants:
    _database: Database
    _fleet_cache: FleetCache
    _models: Models

    def choices(
        self, limit: int, cursor: str | None = None, model: str | None = None, device: str | None = None
    ) -> Page[VariantChoice]:
        after_model, _, after_device = (cursor or "").partition("@")
        after = after_model, after_device
        found = self._database.fetch(variants.choices, limit + 1, after, model=model, device=device)
        return page(found, limit, lambda choice: f"{choice.model}@{choice.device}")

    def offered(self, device: str) -> Offered:
        self._fleet_cache.fleet().get(device)
        offer = self._database.fetch(variants.offers, [device])[device]
        return Offered(variants={setting: list(values) for setting, values in offer.items()})

    def set(self, actor: TokenInfo, model: str, device: str, variant: Variant) -> VariantChoice:
        _require_rights(actor, model, device)
        self._models.get(model)
        offer = self.offered(device).variants
        require_offered(variant, offer, device)
        with self._database.versioned_write() as connection:
            variants.choose(connection, model, device, {**defaults_of(offer), **variant}, actor.name)
            audit.add(connection, actor.name, "set variant", device, detail=f"{model}: {variant_text(variant)}")
            return variants.choices(connection, model=model, device=device)[0]

    def clear(self, actor: TokenInfo, model: str, device: str) -> None:
        _require_rights(actor, model, device)
        with self._database.versioned_write() as connection:
            if not variants.clear(connection, model=model, device=device):
                raise NotFound(f"'{model}' has no variant of its own on '{device}'. `muster variants` lists them.")
            audit.add(connection, actor.name, "clear variant", device, detail=model)


def _require_rights(actor: TokenInfo, model: str, device: str) -> None:
    require(actor, Right.BENCHMARK, device)
    require_on_model(actor, Right.STORE_MODELS, model)

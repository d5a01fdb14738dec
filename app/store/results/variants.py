"""What each device offers, and the variant that each model uses on it."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from app.results.variants import KeyedVariant, Offer, Variant, is_offered
from app.schemas.variants import VariantChoice
from app.store.database import Connection, now
from app.store.tables import devices, measurements, searches, variant_choices

_CHOICES = sa.select(variant_choices, devices.c.variants).join(devices, devices.c.name == variant_choices.c.device)
_CHOICES = _CHOICES.where(~devices.c.removed).order_by(*variant_choices.primary_key)


def offers(connection: Connection, names: Collection[str]) -> dict[str, Offer]:
    rows = connection.execute(sa.select(devices.c.name, devices.c.variants).where(devices.c.name.in_(names)))
    return {name: offer or {} for name, offer in rows}


def in_use(connection: Connection, model: str | None) -> dict[str, KeyedVariant]:
    """By device. Those that are left out use their defaults."""
    rows = connection.execute(_CHOICES.where(variant_choices.c.model == model))
    return {
        x.device: KeyedVariant.of(x.variant, x.variants or {}) for x in rows if is_offered(x.variant, x.variants or {})
    }


def _choice(row: sa.Row[*tuple[Any, ...]]) -> VariantChoice:
    stored = {column.name: getattr(row, column.name) for column in variant_choices.c}
    return VariantChoice(**stored, is_offered=is_offered(row.variant, row.variants or {}))


def choices(
    connection: Connection, /, limit: int | None = None, after: tuple[str, str] = ("", ""), **equal: str | None
) -> list[VariantChoice]:
    """By model and then device. `equal` narrows by either."""
    query = _CHOICES.where(*(variant_choices.c[key] == value for key, value in equal.items() if value))
    query = query.where(sa.tuple_(*variant_choices.primary_key) > after).limit(limit)
    return list(map(_choice, connection.execute(query)))


def gains_in_speed(connection: Connection, model: str) -> dict[str, float]:
    """By device: the default's median over the winner's, whatever the variant was tuned for."""
    default, best = measurements.alias(), measurements.alias()
    is_chosen_by_search = sa.and_(
        searches.c.benchmark_id == variant_choices.c.tuning,
        searches.c.device == variant_choices.c.device,
        searches.c.model == variant_choices.c.model,
    )
    query = (
        sa.select(variant_choices.c.device, default.c.median_us, best.c.median_us)
        .join(searches, is_chosen_by_search)
        .join(default, default.c.id == searches.c.conclusion["default"].as_string())
        .join(best, best.c.id == searches.c.conclusion["best"].as_string())
        .where(variant_choices.c.model == model)
    )
    return {device: default_us / us for device, default_us, us in connection.execute(query) if default_us and us}


def choose(connection: Connection, model: str, device: str, variant: Variant, by: str, **tuned: Any) -> None:
    """`tuned` has the columns that only a tuning fills."""
    clear(connection, model=model, device=device)
    row = {"model": model, "device": device, "variant": dict(variant), "chosen_at": now(), "chosen_by": by}
    connection.execute(variant_choices.insert().values(**row, **tuned))


def clear(connection: Connection, **equal: str) -> int:
    return connection.execute(variant_choices.delete().filter_by(**equal)).rowcount
